//! The models that the settings ask for.

use std::collections::BTreeMap;

use crate::model::ModelSpec;
use crate::text::Language;

/// `default` and `languages` name only entries of `models`.
#[derive(Clone, Debug)]
pub struct Lineup {
    pub models: BTreeMap<String, ModelSpec>,
    pub default: String,
    pub languages: BTreeMap<Language, String>,
}
