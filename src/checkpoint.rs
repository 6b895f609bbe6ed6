//! A model's files: finding them, and reading them. Nothing in them is ever executed.

mod adapter;
mod allowed;
mod built_in;
mod calibration;
mod file;
mod hub;
mod identity;
mod manifest;
mod shards;
mod source;
mod spec;
mod stored;
mod tensors;

use std::fmt::Write;
use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use adapter::PREFIX as ADAPTER_PREFIX;
pub use allowed::{AllowedSources, NotAllowed};
pub use built_in::{BuiltIn, DEFAULT_MODEL};
pub use calibration::Calibration;
pub use file::File;
pub use hub::stay_offline;
pub use identity::Family;
pub use manifest::{Manifest, Thresholds};
pub use shards::Shards;
pub use source::Source;
pub use spec::{ModelSpec, check_name};
pub use stored::{Store, Stored};
pub use tensors::Tensors;

use crate::device::Backend;
use crate::text::Tokenizer;
use adapter::AdapterFiles;

/// XLM-R's tokenizer takes about this many times the size of its file, and others less.
const TOKENIZER_GROWTH: u64 = 32;

/// The open files of one model: a whole token classifier, or an adapter and its base.
pub struct Checkpoint {
    source: Source,
    /// Where the base model is. Without an adapter, that is `source`.
    base: Source,
    manifest: Manifest,
    manifest_file: Option<File>,
    adapter: Option<AdapterFiles>,
    family: Family,
    config: File,
    tokenizer: File,
    shards: Shards,
}

impl Checkpoint {
    /// Opens the files, and downloads those that the Hub's cache lacks. `base` stands in for the
    /// base model that an adapter names.
    pub fn open(source: Source, base: Option<Source>, allowed: &AllowedSources) -> Result<Self> {
        Self::open_if(source, base, allowed, identity::ensure_token_classifier)
    }

    /// Like `open`, but it also takes a pretrained encoder that has no classifier yet.
    pub fn open_to_train(source: Source) -> Result<Self> {
        Self::open_if(source, None, &AllowedSources::default(), |_| Ok(()))
    }

    fn open_if(
        source: Source,
        base: Option<Source>,
        allowed: &AllowedSources,
        check_config: fn(&File) -> Result<()>,
    ) -> Result<Self> {
        allowed.check(&source)?;
        let source = source.at_one_commit(&[adapter::CONFIG, "config.json"])?;
        let manifest_file = source.find("spanwatch.json")?;
        let manifest = manifest_file.as_ref().map(Manifest::read).transpose()?.unwrap_or_default();
        let adapter = AdapterFiles::find(&source)?;
        let base = match &adapter {
            None => source.clone(),
            Some(adapter) => {
                let is_built_in = matches!(source, Source::BuiltIn(_)) && base.is_none();
                let base =
                    base.map_or_else(|| adapter.base(manifest.base_revision.as_deref()), Ok)?;
                if !is_built_in {
                    allowed.check(&base).context("its base model")?;
                }
                base.at_one_commit(&["config.json"])?
            }
        };
        // Another kind of model is refused before its weights are downloaded.
        let config = base.open("config.json")?;
        let family = Family::of(&config)?;
        if adapter.is_none() && manifest.incremental.is_none() {
            check_config(&config)?;
        }
        Ok(Self {
            tokenizer: base.open("tokenizer.json")?,
            shards: Shards::open(&base, "model")?,
            source,
            base,
            manifest,
            manifest_file,
            adapter,
            family,
            config,
        })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn base(&self) -> &Source {
        &self.base
    }

    pub fn family(&self) -> Family {
        self.family
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn config(&self) -> &File {
        &self.config
    }

    /// On CUDA, an id past the model's table would ruin the device for every stream.
    pub fn tokenizer_within(&self, vocabulary: usize) -> Result<Tokenizer> {
        let tokenizer = self.tokenizer.tokenizer()?;
        ensure!(
            (tokenizer.highest_id() as usize) < vocabulary,
            "tokenizer.json has ids past the model's vocabulary of {vocabulary}"
        );
        Ok(tokenizer)
    }

    pub fn stored(&self) -> Result<Stored<'_>> {
        let adapter = self.adapter.as_ref().map(AdapterFiles::load).transpose()?;
        Ok(Stored { base: self.shards.tensors()?, adapter })
    }

    /// About the most host memory that loading takes.
    pub fn host_bytes(&self, backends: &[Backend]) -> Result<u64> {
        let tensors = self.shards.tensors()?;
        let on_host = backends.iter().filter(|backend| !backend.is_gpu());
        let kept: u64 = on_host
            .map(|backend| tensors.elements() * backend.kind().elt_size_in_bytes() as u64)
            .sum();
        let passing = backends.iter().map(|&backend| tensors.conversion_bytes(backend)).max();
        Ok(kept + passing.unwrap_or(0) + TOKENIZER_GROWTH * self.tokenizer.size())
    }

    /// The SHA-256 of the files one after another, so `cat` and `sha256sum` can reproduce it.
    pub fn digest(&self, expected: Option<&str>) -> Result<String> {
        let mut hasher = Sha256::new();
        for file in self.files() {
            hash(file, &mut hasher).with_context(|| format!("cannot read {file}"))?;
        }
        let mut hex = String::new();
        hasher.finalize().iter().try_for_each(|byte| write!(hex, "{byte:02x}"))?;
        if let Some(expected) = expected {
            ensure!(
                expected.trim().to_lowercase().trim_start_matches("sha256:") == hex,
                "its digest is sha256:{hex}, not the expected {}",
                expected.escape_debug()
            );
        }
        Ok(format!("sha256:{hex}"))
    }

    /// Fails if a file has changed since it was opened, since the digest would then not match the
    /// weights.
    pub fn ensure_unchanged(&self) -> Result<()> {
        self.files().try_for_each(File::ensure_unchanged)
    }

    fn files(&self) -> impl Iterator<Item = &File> {
        (self.manifest_file.iter())
            .chain(self.adapter.iter().flat_map(AdapterFiles::files))
            .chain([&self.config, &self.tokenizer])
            .chain(self.shards.files())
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
