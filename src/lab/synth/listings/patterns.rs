//! The sentence patterns of overviews, which are data: `patterns.toml`.

use anyhow::Result;
use serde::Deserialize;

use crate::lab::synth::{facts, from_toml};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patterns {
    pub days: Vec<String>,
    pub addresses: Vec<String>,
    pub ratings: Vec<String>,
    pub hours: Vec<String>,
    pub has: Vec<String>,
    pub lacks: Vec<String>,
    pub quotes: Vec<String>,
    pub gists: Vec<String>,
    pub features: Vec<Feature>,
    pub topics: Vec<Topic>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub name: String,
    /// A JSON pointer into the attributes.
    pub path: String,
    /// A review that has this text may speak of the feature.
    pub cue: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub praise: Remark,
    pub complaint: Remark,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remark {
    cues: String,
    pub wordings: Vec<String>,
}

impl Patterns {
    pub fn built_in() -> Result<Self> {
        from_toml(include_str!("patterns.toml"))
    }
}

impl Remark {
    pub fn is_in(&self, reviews: &str) -> bool {
        facts::terms(reviews).any(|word| self.cues.split(' ').any(|cue| cue == word))
    }
}
