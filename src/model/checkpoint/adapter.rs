//! A PEFT LoRA adapter, merged into its base's weights as they load.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use tch::Tensor;

use super::tensors::Tensors;
use super::{File, Source};

/// What PEFT puts before the base's tensor names.
const PREFIX: &str = "base_model.model.";

/// Options that change how an adapter is merged. Ignoring one would give wrong scores.
const UNSUPPORTED_OPTIONS: [&str; 6] = [
    "use_dora",
    "use_rslora",
    "fan_in_fan_out",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
];

#[derive(Deserialize)]
struct Config {
    peft_type: String,
    base_model_name_or_path: String,
    r: NonZeroU32,
    lora_alpha: f64,
    #[serde(flatten)]
    options: Map<String, Value>,
}

pub struct AdapterFiles {
    config: Config,
    config_file: File,
    tensors: File,
}

impl AdapterFiles {
    /// `None` if the source is not an adapter.
    pub fn find(source: &Source) -> Result<Option<Self>> {
        let Some(config_file) = source.find("adapter_config.json")? else { return Ok(None) };
        let config: Config = config_file.json()?;
        ensure!(config.peft_type == "LORA", "{config_file}: peft_type must be LORA");
        let is_set = |option: &&str| match config.options.get(*option) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Object(entries)) => !entries.is_empty(),
            Some(_) => true,
        };
        if let Some(option) = UNSUPPORTED_OPTIONS.into_iter().find(is_set) {
            bail!("{config_file}: the option {option} is not supported");
        }
        Ok(Some(Self { config, config_file, tensors: source.open("adapter_model.safetensors")? }))
    }

    pub fn base(&self) -> Result<Source> {
        let base = self.config.base_model_name_or_path.parse();
        base.with_context(|| format!("{}: base_model_name_or_path", self.config_file))
    }

    pub fn files(&self) -> [&File; 2] {
        [&self.config_file, &self.tensors]
    }

    pub fn load(&self) -> Result<Adapter<'_>> {
        let tensors = Tensors::new(&self.tensors)?;
        let rank = self.config.r.get();
        Ok(Adapter {
            unused: RefCell::new(tensors.names().into_iter().collect()),
            tensors,
            rank,
            scale: self.config.lora_alpha / f64::from(rank),
        })
    }
}

pub struct Adapter<'a> {
    tensors: Tensors<'a>,
    rank: u32,
    scale: f64,
    unused: RefCell<BTreeSet<String>>,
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
        match self.unused.borrow().first() {
            Some(name) => bail!("the adapter's tensor {name} fits nothing in the base model"),
            None => Ok(()),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.contains(&format!("{PREFIX}{name}"))
    }

    fn take(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let name = format!("{PREFIX}{name}");
        self.unused.borrow_mut().remove(&name);
        self.tensors.read(&name, shape)
    }
}
