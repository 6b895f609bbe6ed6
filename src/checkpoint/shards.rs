//! The files that hold a model's tensors: one, or several and their index.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::tensors::Tensors;
use super::{File, Source};

pub struct Shards {
    index: Option<File>,
    /// In the order of their names. There is at least one.
    files: Vec<File>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Shards {
    /// Opens `STEM.safetensors`, or else the shards that `STEM.safetensors.index.json` lists.
    pub fn open(source: &Source, stem: &str) -> Result<Self> {
        let whole = format!("{stem}.safetensors");
        if let Some(file) = source.find(&whole)? {
            return Ok(Self { index: None, files: vec![file] });
        }
        let index = source.find(&format!("{whole}.index.json"))?.with_context(|| {
            format!(
                "{}; pickle files such as pytorch_model.bin are not read, since they can run \
                 code, so save the model again as safetensors",
                source.lacks(&whole)
            )
        })?;
        let names: BTreeSet<_> = index.json::<Index>()?.weight_map.into_values().collect();
        ensure!(!names.is_empty(), "{index} lists no shards");
        let files = names.iter().map(|name| {
            // A path could lead outside allowed_sources.
            let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            ensure!(is_plain, "{index}: the shard {name:?} is not a plain file name");
            source.open(name)
        });
        Ok(Self { files: files.collect::<Result<_>>()?, index: Some(index) })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.index.iter().chain(&self.files)
    }

    pub fn tensors(&self) -> Result<Tensors<'_>> {
        Tensors::new(self.index.as_ref().unwrap_or(&self.files[0]), &self.files)
    }
}
