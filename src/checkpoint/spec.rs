//! What to load under a name.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{AllowedSources, Checkpoint, Source};
use crate::text::Language;

/// An entry of `models` in the settings, or a `LoadModel` request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSpec {
    pub name: String,
    pub source: String,
    pub base_model: Option<String>,
    pub digest: Option<String>,
    pub templates: Option<PathBuf>,
    pub template_language: Option<Language>,
    pub window: Option<NonZeroU32>,
    /// Stands for seeded random weights instead of `source`. Only `doctor` asks for them.
    #[serde(skip)]
    pub has_random_weights: bool,
}

impl ModelSpec {
    /// Opens the model's files, and downloads those that are missing.
    pub fn checkpoint(&self, allowed: &AllowedSources) -> Result<Checkpoint> {
        let base = self.base_model.as_deref().map(Source::from_str).transpose();
        Checkpoint::open(self.source.parse()?, base.context("bad base_model")?, allowed)
    }
}

/// Names end up in logs, metric labels and terminals.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if (1..=128).contains(&name.len()) && name.chars().all(is_plain) {
        Ok(())
    } else {
        Err("a model's name must be 1 to 128 letters, digits or any of -_./".into())
    }
}
