//! A model's files: finding them, and reading them. Nothing in them is ever executed.

mod adapter;
mod file;
mod hub;
mod manifest;
mod source;
mod tensors;
mod weights;

use std::fmt::Write;
use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result, anyhow};
use sha2::{Digest, Sha256};

pub use file::File;
pub use source::{DEFAULT_MODEL, Source};
pub use weights::Weights;

use super::Backend;
use crate::text::Tokenizer;
use adapter::AdapterFiles;
use manifest::Manifest;
use tensors::Tensors;

/// The open files of one model: a whole token classifier, or an adapter and its base.
pub struct Checkpoint {
    name: String,
    manifest: Manifest,
    manifest_file: File,
    adapter: Option<AdapterFiles>,
    config: File,
    tokenizer: File,
    tensors: File,
}

impl Checkpoint {
    /// Opens the files, and downloads those that the Hub's cache lacks. `base` stands in for the
    /// base model that an adapter names.
    pub fn open(source: &Source, base: Option<&Source>) -> Result<Self> {
        let manifest_file = source.find("spanwatch.json")?.context(manifest::NOT_INCREMENTAL)?;
        let manifest = Manifest::read(&manifest_file)?;
        let adapter = AdapterFiles::find(source)?;
        let base = match (&adapter, base) {
            (None, _) => source.clone(),
            (Some(_), Some(base)) => base.clone(),
            (Some(adapter), None) => adapter.base()?.pinned(manifest.base_revision.as_deref()),
        };
        Ok(Self {
            name: source.name(),
            config: base.open("config.json")?,
            tokenizer: base.open("tokenizer.json")?,
            tensors: base.open("model.safetensors")?,
            manifest,
            manifest_file,
            adapter,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub(super) fn config(&self) -> &File {
        &self.config
    }

    pub(super) fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer.text()?.parse().map_err(|error| anyhow!("{}: {error}", self.tokenizer))
    }

    pub(super) fn weights(&self, backend: Backend) -> Result<Weights<'_>> {
        let adapter = self.adapter.as_ref().map(AdapterFiles::load).transpose()?;
        Ok(Weights::new(Tensors::new(&self.tensors)?, adapter, backend))
    }

    /// The SHA-256 of the files one after another, so `cat` and `sha256sum` can reproduce it.
    pub(super) fn digest(&self) -> Result<String> {
        let files = [&self.manifest_file]
            .into_iter()
            .chain(self.adapter.iter().flat_map(AdapterFiles::files))
            .chain([&self.config, &self.tokenizer, &self.tensors]);
        let mut hasher = Sha256::new();
        for file in files {
            hash(file, &mut hasher).with_context(|| format!("cannot read {file}"))?;
        }
        let mut digest = String::from("sha256:");
        hasher.finalize().iter().try_for_each(|byte| write!(digest, "{byte:02x}"))?;
        Ok(digest)
    }
}

fn hash(file: &File, hasher: &mut Sha256) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, file.reader(0));
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(())
}
