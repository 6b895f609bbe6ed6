//! Every setting, and its default.

mod capture;
mod layers;
mod log_format;
mod models;
mod route;
mod seconds;
mod share;
mod upstream;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use config::builder::DefaultState;
use config::{Config, ConfigBuilder, File, FileFormat};
use serde::{Deserialize, Deserializer, de};
use tracing::level_filters::LevelFilter;

pub(crate) use capture::CaptureRates;
pub(crate) use layers::{Flag, Layers};
pub(crate) use log_format::LogFormat;
pub(crate) use models::{ModelSet, Shadow};
pub(crate) use route::{Policy, Route, Target};
pub(crate) use seconds::Seconds;
pub(crate) use share::Share;
pub(crate) use upstream::Upstream;

use crate::checkpoint::{AllowedSources, ModelSpec};
use crate::device::{DeviceChoice, Devices, Precision};
use crate::text::Language;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
pub(crate) const DEFAULT_ADMIN_ADDRESS: &str = "127.0.0.1:50052";
/// Room in a message beyond its limits, so that most long input is refused by their names.
const MESSAGE_SLACK_BYTES: usize = 4 << 20;

/// Which models to run, where, and within which limits. `docs/reference.md` lists the keys.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) listen: String,
    pub(crate) http_listen: String,
    #[serde(deserialize_with = "parsed")]
    pub(crate) log_level: LevelFilter,
    #[serde(deserialize_with = "parsed")]
    pub(crate) log_format: LogFormat,
    pub(crate) http_api: bool,
    pub(crate) playground: bool,
    pub(crate) routes: Vec<Route>,
    pub(crate) default_policy: Policy,
    pub(crate) upstream: Option<Upstream>,
    pub(crate) proxy_listen: String,

    pub(crate) capture_file: Option<PathBuf>,
    capture_rate: Share,
    capture_flagged_rate: Share,
    capture_disagreement_rate: Share,
    capture_mib: NonZeroU32,
    capture_days: NonZeroU32,

    pub(crate) token_file: Option<PathBuf>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) client_ca: Option<PathBuf>,

    pub(crate) admin_listen: Option<String>,
    pub(crate) admin_token_file: Option<PathBuf>,
    pub(crate) admin_tls_cert: Option<PathBuf>,
    pub(crate) admin_tls_key: Option<PathBuf>,
    pub(crate) admin_client_ca: Option<PathBuf>,
    pub(crate) allowed_sources: AllowedSources,

    model: Option<String>,
    base_model: Option<String>,
    templates: Option<PathBuf>,
    template_language: Option<Language>,
    window: Option<NonZeroU32>,
    models: Vec<ModelSpec>,
    languages: BTreeMap<Language, String>,
    shadow: Option<Shadow>,

    #[serde(deserialize_with = "parsed")]
    pub(crate) device: Devices,
    #[serde(deserialize_with = "parsed")]
    pub(crate) dtype: Precision,
    threads: Option<NonZeroU16>,
    pub(crate) cuda_graphs: bool,
    /// These two are for `doctor`, and are no keys.
    #[serde(skip)]
    pub(crate) plain_kernels: bool,
    #[serde(skip)]
    pub(crate) random_weights: bool,

    pub(crate) max_prompt_bytes: NonZeroU32,
    pub(crate) max_prompt_tokens: NonZeroU32,
    pub(crate) max_passages: NonZeroU32,
    pub(crate) max_answer_bytes: NonZeroU32,
    max_message_bytes: Option<NonZeroU32>,
    pub(crate) max_pair_passes: NonZeroU32,
    pub(crate) closed_book_bytes: u32,

    pub(crate) cache_mib: Option<NonZeroU32>,
    pub(crate) prefix_caching: bool,
    pub(crate) evict_after_seconds: NonZeroU32,
    pub(crate) step_tokens: Option<NonZeroU32>,
    pub(crate) max_queue_seconds: Seconds,
    pub(crate) max_backlog_steps: NonZeroU32,
    pub(crate) max_streams: NonZeroU32,

    pub(crate) idle_timeout_seconds: NonZeroU32,
    pub(crate) max_stream_seconds: NonZeroU32,
    pub(crate) max_connection_seconds: Option<NonZeroU32>,
    pub(crate) keepalive_seconds: NonZeroU32,
    pub(crate) max_step_seconds: NonZeroU32,
    pub(crate) drain_delay_seconds: u32,
    pub(crate) drain_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).expect("the default is positive");
        Self {
            listen: DEFAULT_ADDRESS.into(),
            http_listen: "127.0.0.1:9090".into(),
            log_level: LevelFilter::INFO,
            log_format: LogFormat::Text,
            http_api: true,
            playground: true,
            routes: Vec::new(),
            default_policy: Policy::Observe,
            upstream: None,
            proxy_listen: "127.0.0.1:8787".into(),
            capture_file: None,
            capture_rate: Share(0.0),
            capture_flagged_rate: Share(0.0),
            capture_disagreement_rate: Share(0.0),
            capture_mib: positive(1024),
            capture_days: positive(30),
            token_file: None,
            tls_cert: None,
            tls_key: None,
            client_ca: None,
            admin_listen: None,
            admin_token_file: None,
            admin_tls_cert: None,
            admin_tls_key: None,
            admin_client_ca: None,
            allowed_sources: AllowedSources::default(),
            model: None,
            base_model: None,
            templates: None,
            template_language: None,
            window: None,
            models: Vec::new(),
            languages: BTreeMap::new(),
            shadow: None,
            device: Devices(vec![DeviceChoice::Auto]),
            dtype: Precision::Auto,
            threads: None,
            cuda_graphs: true,
            plain_kernels: false,
            random_weights: false,
            max_prompt_bytes: positive(512 << 10),
            max_prompt_tokens: positive(32_768),
            max_passages: positive(10_000),
            max_answer_bytes: positive(256 << 10),
            max_message_bytes: None,
            max_pair_passes: positive(64),
            closed_book_bytes: 300,
            cache_mib: None,
            prefix_caching: true,
            evict_after_seconds: positive(10),
            step_tokens: None,
            max_queue_seconds: Seconds(Duration::from_secs(5)),
            max_backlog_steps: positive(32),
            max_streams: positive(4096),
            // A model may reason for minutes before its first word.
            idle_timeout_seconds: positive(600),
            max_stream_seconds: positive(3600),
            max_connection_seconds: None,
            keepalive_seconds: positive(30),
            max_step_seconds: positive(300),
            drain_delay_seconds: 0,
            // Within the 30 seconds that Kubernetes grants by default.
            drain_seconds: 25,
        }
    }
}

impl Settings {
    /// The defaults, changed by the keys of this TOML text. The environment is not read.
    pub fn from_toml(toml: &str) -> Result<Self> {
        Self::build(&Config::builder().add_source(File::from_str(toml, FileFormat::Toml)))
    }

    pub(crate) fn threads(&self) -> u16 {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or_else(|| cores().try_into().unwrap_or(u16::MAX), u16::from)
    }

    pub(crate) fn max_message_bytes(&self) -> usize {
        let text = self.max_prompt_bytes.get() as usize + self.max_answer_bytes.get() as usize;
        self.max_message_bytes.map_or(text + MESSAGE_SLACK_BYTES, |bytes| bytes.get() as usize)
    }

    /// Whether the two differ in a key that a running server does not follow.
    pub(crate) fn needs_restart_from(&self, started: &Self) -> bool {
        let fixed = |settings: &Self| Self {
            model: None,
            base_model: None,
            templates: None,
            template_language: None,
            window: None,
            models: Vec::new(),
            languages: BTreeMap::new(),
            shadow: None,
            routes: Vec::new(),
            default_policy: Policy::Observe,
            capture_rate: Share(0.0),
            capture_flagged_rate: Share(0.0),
            capture_disagreement_rate: Share(0.0),
            ..settings.clone()
        };
        fixed(self) != fixed(started)
    }

    fn build(layers: &ConfigBuilder<DefaultState>) -> Result<Self> {
        Ok(layers.build_cloned()?.try_deserialize()?)
    }
}

pub(crate) fn seconds(setting: impl Into<u32>) -> Duration {
    Duration::from_secs(setting.into().into())
}

fn parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}
