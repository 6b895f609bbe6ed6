//! A PEFT LoRA adapter, merged into its base's weights as they load.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use tch::Tensor;

use super::hub::Repository;
use super::shards::Shards;
use super::tensors::Tensors;
use super::{File, Source};

pub const CONFIG: &str = "adapter_config.json";
/// What PEFT puts before the base's tensor names.
pub const PREFIX: &str = "base_model.model.";

/// Options that change how an adapter is applied. Ignoring one would give wrong scores.
const UNSUPPORTED_OPTIONS: [&str; 8] = [
    "fan_in_fan_out",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "lora_bias",
    "trainable_token_indices",
    "target_parameters",
    "alora_invocation_tokens",
];
/// The values of `init_lora_weights` that leave the base's weights as they are.
const PLAIN_INITIALISATIONS: [&str; 3] = ["gaussian", "orthogonal", "eva"];

#[derive(Deserialize)]
struct Config {
    task_type: Option<String>,
    base_model_name_or_path: String,
    revision: Option<String>,
    r: NonZeroU32,
    lora_alpha: f64,
    #[serde(flatten)]
    options: Map<String, Value>,
}

/// Whether this option, with this value, asks for more than plain LoRA.
fn is_unsupported(option: &str, value: &Value) -> bool {
    match (option, value) {
        (_, Value::Null | Value::Bool(false)) | ("eva_config", _) => false,
        (_, Value::Object(entries)) if entries.is_empty() => false,
        ("init_lora_weights", Value::String(kind)) => {
            !PLAIN_INITIALISATIONS.contains(&kind.as_str())
        }
        // PEFT names its variants so, and keeps adding them.
        _ if option.starts_with("use_") || option.ends_with("_config") => true,
        _ => UNSUPPORTED_OPTIONS.contains(&option),
    }
}

pub struct AdapterFiles {
    config: Config,
    config_file: File,
    shards: Shards,
}

impl AdapterFiles {
    /// `None` if the source is not an adapter.
    pub fn find(source: &Source) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Method {
            peft_type: String,
        }

        let Some(file) = source.find(CONFIG)? else { return Ok(None) };
        // This comes first, since other methods lack LoRA's fields.
        let Method { peft_type } = file.json()?;
        ensure!(peft_type == "LORA", "{file}: peft_type must be LORA, not {peft_type:?}");
        let config: Config = file.json()?;
        if let Some(task) = config.task_type.as_ref().filter(|task| *task != "TOKEN_CLS") {
            bail!("{file}: task_type must be TOKEN_CLS, not {task:?}");
        }
        if let Some((option, _)) =
            config.options.iter().find(|(key, value)| is_unsupported(key, value))
        {
            bail!("{file}: the option {} is not supported", option.escape_debug());
        }
        Ok(Some(Self { config, config_file: file, shards: Shards::open(source, "adapter_model")? }))
    }

    /// `revision` overrides the adapter's own.
    pub fn base(&self, revision: Option<&str>) -> Result<Source> {
        let name = &self.config.base_model_name_or_path;
        let base =
            name.parse().or_else(|error| Repository::parse_any(name).map(Source::Hub).ok_or(error));
        let base =
            base.with_context(|| format!("{}: base_model_name_or_path", self.config_file))?;
        base.pinned(revision.or(self.config.revision.as_deref()))
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        [&self.config_file].into_iter().chain(self.shards.files())
    }

    pub fn load(&self) -> Result<Adapter<'_>> {
        let rank = self.config.r.get();
        let scale = self.config.lora_alpha / f64::from(rank);
        Ok(Adapter { tensors: self.shards.tensors()?, rank, scale })
    }
}

pub struct Adapter<'a> {
    tensors: Tensors<'a>,
    pub rank: u32,
    pub scale: f64,
}

impl Adapter<'_> {
    /// The tensor `name` as the adapter has it: its own copy, or the base's with any update added.
    pub fn read(&self, base: &Tensors, name: &str, shape: &[u32]) -> Result<Tensor> {
        if self.has(name) {
            return self.take(name, shape);
        }
        let tensor = base.read(name, shape)?;
        let (Some(module), &[outputs, inputs]) = (name.strip_suffix(".weight"), shape) else {
            return Ok(tensor);
        };
        let (down, up) = (format!("{module}.lora_A.weight"), format!("{module}.lora_B.weight"));
        if !self.has(&down) {
            return Ok(tensor);
        }
        let down = self.take(&down, &[self.rank, inputs])?;
        let up = self.take(&up, &[outputs, self.rank])?;
        Ok(tensor.f_add(&up.f_matmul(&down)?.f_mul_scalar(self.scale)?)?)
    }

    /// A tensor that nothing asked for means that the adapter was made for another model.
    pub fn ensure_used(&self) -> Result<()> {
        match self.tensors.unread().first().map(|name| name.escape_debug()) {
            Some(name) => bail!("the adapter's tensor {name} fits nothing in the base model"),
            None => Ok(()),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains(&format!("{PREFIX}{name}"))
    }

    pub fn take(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        self.tensors.read(&format!("{PREFIX}{name}"), shape)
    }
}
