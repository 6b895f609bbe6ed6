//! Files from the Hugging Face Hub, through its usual cache.

mod download;
mod environment;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use anyhow::{Context, Result};

use download::{Freshness, Silence, download};

static STAYS_OFFLINE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    owner: String,
    name: String,
    revision: String,
}

impl Repository {
    /// Reads `owner/name[@revision]`.
    pub fn parse(source: &str) -> Option<Self> {
        Self::parse_any(source).filter(|repository| !repository.owner.is_empty())
    }

    /// Also reads a name with no owner, as the Hub's oldest models have, and adapters still use.
    pub fn parse_any(source: &str) -> Option<Self> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (id, revision) = source.split_once('@').unwrap_or((source, "main"));
        let (owner, name) = id.split_once('/').unwrap_or(("", id));
        (id.split('/').all(is_name) && is_name(name) && revision.split('/').all(is_name))
            .then(|| Self { owner: owner.into(), name: name.into(), revision: revision.into() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.owner, self.name).trim_start_matches('/').into()
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn is_owned_by(&self, owner: &str) -> bool {
        self.owner.eq_ignore_ascii_case(owner)
    }

    /// A revision becomes part of a URL, where `..` could lead to another owner.
    pub fn at(&self, revision: &str) -> Result<Self> {
        Self::parse_any(&format!("{}@{revision}", self.id()))
            .with_context(|| format!("{revision:?} is not a revision"))
    }

    /// The file's path in the cache, or `None` if the repository has no such file (offline: if
    /// the cache has none). A cached file of a pinned commit needs no network.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        download(self, file, Freshness::Checked).with_context(|| self.failure(file))
    }

    /// The commit that the revision stands for now, found through a small `file`. `None` if there
    /// is no such file.
    pub fn commit_of(&self, file: &str) -> Result<Option<String>> {
        if self.revision.len() == 40 && self.revision.chars().all(|c| c.is_ascii_hexdigit()) {
            return Ok(Some(self.revision.clone()));
        }
        // For a file that has not changed, hf-hub gives the commit that it saw last, so the branch
        // would never seem to move. Only an unforced download can fall back on the cache.
        let path = match download(self, file, Freshness::Forced) {
            Err(error) if !error.is::<Silence>() => self.fetch(file),
            result => result.with_context(|| self.failure(file)),
        }?;
        // The cache keeps each commit's files in a folder of that name.
        Ok(path.and_then(|path| Some(path.parent()?.file_name()?.to_str()?.into())))
    }

    fn failure(&self, file: &str) -> String {
        format!("{self} is no folder, and fetching its {file} from the Hugging Face Hub failed")
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.id(), self.revision)
    }
}

/// hf-hub reads Hugging Face's other variables, but not this one. From now on, this process reads
/// only the cache, as with `HF_HUB_OFFLINE`.
pub fn stay_offline() {
    STAYS_OFFLINE.store(true, Ordering::Relaxed);
}

pub fn is_offline() -> bool {
    STAYS_OFFLINE.load(Ordering::Relaxed)
        || env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}
