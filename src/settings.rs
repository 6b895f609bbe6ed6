//! Settings: defaults, then a TOML file, then `SPANWATCH_*` variables, then flags.

use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;
use std::str::FromStr;
use std::{env, thread};

use anyhow::{Context, Result};
use config::builder::DefaultState;
use config::{Config, ConfigBuilder, Environment, File, FileFormat};
use serde::{Deserialize, Deserializer, de};
use tracing::level_filters::LevelFilter;

use crate::decode;
use crate::model::{Checkpoint, DEFAULT_MODEL, DeviceChoice, Precision, Source};

const PREFIX: &str = "SPANWATCH";

/// Which model to run, where, and within which limits. `docs/settings.md` lists the keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) listen: String,
    pub(crate) http_listen: String,
    #[serde(deserialize_with = "parsed")]
    pub(crate) log_level: LevelFilter,

    pub(crate) model: String,
    base_model: Option<String>,
    #[serde(deserialize_with = "parsed")]
    pub(crate) device: DeviceChoice,
    #[serde(deserialize_with = "parsed")]
    pub(crate) dtype: Precision,
    threads: Option<NonZeroU16>,

    pub(crate) max_prompt_bytes: NonZeroU32,
    pub(crate) max_prompt_tokens: NonZeroU32,
    pub(crate) max_answer_bytes: NonZeroU32,
    pub(crate) closed_book_bytes: u32,

    pub(crate) cache_mib: NonZeroU32,
    pub(crate) evict_after_seconds: NonZeroU32,
    pub(crate) step_tokens: Option<NonZeroU32>,
    pub(crate) max_backlog_steps: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).expect("the default is positive");
        Self {
            listen: "127.0.0.1:50051".into(),
            http_listen: "127.0.0.1:9090".into(),
            log_level: LevelFilter::INFO,
            model: DEFAULT_MODEL.into(),
            base_model: None,
            device: DeviceChoice::Auto,
            dtype: Precision::Auto,
            threads: None,
            max_prompt_bytes: positive(512 << 10),
            max_prompt_tokens: positive(32_768),
            max_answer_bytes: positive(256 << 10),
            closed_book_bytes: 300,
            // The longest prompt takes 2,341 MiB in the default model, in f32.
            cache_mib: positive(2560),
            evict_after_seconds: positive(10),
            step_tokens: None,
            max_backlog_steps: positive(32),
        }
    }
}

impl Settings {
    /// The defaults, changed by the keys of this TOML text. The environment is not read.
    pub fn from_toml(toml: &str) -> Result<Self> {
        Self::build(&Config::builder().add_source(File::from_str(toml, FileFormat::Toml)))
    }

    /// Reads every layer. Each is checked as it is added, so that an error can name it.
    pub(crate) fn load(file: Option<&Path>, flags: &[(&str, Option<&str>)]) -> Result<Self> {
        let mut layers = Config::builder();
        if let Some(path) = file {
            let toml = decode::read_file(path)?;
            layers = layers.add_source(File::from_str(&toml, FileFormat::Toml));
            Self::build(&layers).with_context(|| format!("bad setting in {}", path.display()))?;
        }
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with(PREFIX) {
                let variable = [(name.to_string(), value.to_string_lossy().into_owned())].into();
                let source = Environment::with_prefix(PREFIX).ignore_empty(true);
                layers = layers.add_source(source.source(Some(variable)));
                Self::build(&layers).with_context(|| format!("bad setting in {name}"))?;
            }
        }
        for &(key, value) in flags {
            layers = layers.set_override_option(key, value)?;
        }
        Self::build(&layers).context("bad flag")
    }

    pub(crate) fn threads(&self) -> u16 {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or_else(|| cores().try_into().unwrap_or(u16::MAX), u16::from)
    }

    /// Opens the model's files, and downloads those that are missing.
    pub(crate) fn checkpoint(&self) -> Result<Checkpoint> {
        let source = self.model.parse().context("bad model")?;
        let base = self.base_model.as_deref().map(Source::from_str).transpose();
        Checkpoint::open(&source, base.context("bad base_model")?.as_ref())
            .with_context(|| format!("cannot open the model {}", self.model))
    }

    fn build(layers: &ConfigBuilder<DefaultState>) -> Result<Self> {
        Ok(layers.build_cloned()?.try_deserialize()?)
    }
}

fn parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}
