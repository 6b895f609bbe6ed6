//! The subjects, fields and phrasings of tool results, which are data: `catalog.toml`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::value::Type;
use crate::lab::synth::from_toml;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub(super) phrases: Phrases,
    pub(super) types: BTreeMap<String, Type>,
    pub(super) fields: BTreeMap<String, Field>,
    pub(super) subjects: Vec<Subject>,
    pub(super) variables: BTreeMap<String, Vec<String>>,
    pub(super) programs: Vec<Program>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phrases {
    pub openings: Vec<String>,
    pub closings: Vec<String>,
    pub refusals: Vec<String>,
    pub name_keys: Vec<String>,
    pub questions: Vec<String>,
    pub list_questions: Vec<String>,
    pub table_questions: Vec<String>,
    pub statements: Vec<String>,
    pub bullets: Vec<String>,
    pub counts: Vec<String>,
    pub shares: Vec<String>,
    pub sums: Vec<String>,
    pub differences: Vec<String>,
    pub maxima: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub r#type: String,
    pub keys: Vec<String>,
    pub says: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub noun: String,
    pub plural: String,
    pub names: Vec<String>,
    pub fields: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub evidence: String,
    pub question: String,
    pub answers: Vec<String>,
}

impl Catalog {
    pub fn built_in() -> Result<Self> {
        from_toml(include_str!("catalog.toml"))
    }
}
