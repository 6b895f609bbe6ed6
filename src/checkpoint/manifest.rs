//! `spanwatch.json`: how a checkpoint is to be served.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::File;
use crate::text::{IncrementalLayout, Windows};

const LATEST_FORMAT: u32 = 2;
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
struct Fields {
    #[serde(rename = "format")]
    _format: u32,
    threshold: Option<f32>,
    base_revision: Option<String>,
    incremental: Option<IncrementalLayout>,
    /// From format 2 on.
    windows: Option<Windows>,
}

impl Manifest {
    pub fn read(file: &File) -> Result<Self> {
        // The version comes first, since a later format may have fields that this one refuses.
        let Version { format } = file.json()?;
        ensure!(
            (1..=LATEST_FORMAT).contains(&format),
            "{file} has format {format}, but this release reads 1 and {LATEST_FORMAT}"
        );
        let Fields { threshold, base_revision, incremental, windows, .. } = file.json()?;
        ensure!(windows.is_none() || format >= 2, "{file}: windows needs format 2");
        ensure!(windows.is_none() || incremental.is_some(), "{file}: windows needs incremental");
        let incremental = incremental.map(|it| it.with_windows(windows.unwrap_or_default()));
        let threshold = threshold.unwrap_or(DEFAULT_THRESHOLD);
        ensure!((0.0..=1.0).contains(&threshold), "{file}: threshold must be from 0 to 1");
        Ok(Self { threshold, base_revision, incremental })
    }

    /// In the oldest format that can hold it, so that older releases read what they can serve.
    pub fn to_json(&self) -> Value {
        let Self { threshold, base_revision, incremental } = self;
        let mut json = json!({
            "format": 1, "threshold": threshold, "base_revision": base_revision,
            "incremental": incremental,
        });
        if incremental.is_some_and(|layout| layout.is_aligned()) {
            (json["format"], json["windows"]) = (json!(2), json!(Windows::Aligned));
        }
        json
    }
}
