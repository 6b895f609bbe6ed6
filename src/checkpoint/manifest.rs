//! `spanwatch.json`: how a checkpoint is to be served.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::File;
use crate::text::IncrementalLayout;

const FORMAT: u32 = 1;
pub const DEFAULT_THRESHOLD: f32 = 0.5;

pub struct Manifest {
    pub threshold: f32,
    pub base_revision: Option<String>,
    /// `None` for a pair model.
    pub incremental: Option<IncrementalLayout>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self { threshold: DEFAULT_THRESHOLD, base_revision: None, incremental: None }
    }
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Format1 {
    #[serde(rename = "format")]
    _format: u32,
    threshold: Option<f32>,
    base_revision: Option<String>,
    incremental: Option<IncrementalLayout>,
}

impl Manifest {
    pub fn read(file: &File) -> Result<Self> {
        // The version comes first, since a later format may have fields that this one refuses.
        let Version { format } = file.json()?;
        ensure!(format == FORMAT, "{file} has format {format}, but this release reads {FORMAT}");
        let Format1 { threshold, base_revision, incremental, .. } = file.json()?;
        let threshold = threshold.unwrap_or(DEFAULT_THRESHOLD);
        ensure!((0.0..=1.0).contains(&threshold), "{file}: threshold must be from 0 to 1");
        Ok(Self { threshold, base_revision, incremental })
    }

    pub fn to_json(&self) -> Value {
        let Self { threshold, base_revision, incremental } = self;
        json!({
            "format": FORMAT, "threshold": threshold, "base_revision": base_revision,
            "incremental": incremental,
        })
    }
}
