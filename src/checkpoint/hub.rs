//! Files from the Hugging Face Hub, through its usual cache.

mod cache;
mod download;
mod environment;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, panic, thread};

use anyhow::{Context, Result, ensure};

use cache::{Cache, Entry};
use download::Lookup;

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
        ensure!(
            Path::new(file).file_name() == Some(file.as_ref()),
            "{file:?} is not a file's name"
        );
        let cache = Cache::of(self);
        let cached = cache.find(&self.revision, file);
        if is_offline() || (cached.is_some() && is_commit(&self.revision)) {
            return Ok(cached.and_then(Entry::into_path));
        }
        // The caller may be on a runtime's thread, where a blocking client cannot start.
        let downloaded = thread::scope(|scope| scope.spawn(|| self.download(&cache, file)).join());
        match (downloaded.unwrap_or_else(|panic| panic::resume_unwind(panic)), cached) {
            (Err(error), Some(entry)) if download::is_transient(&error) => {
                tracing::warn!("using the cached {file} of {self}: {error:#}");
                Ok(entry.into_path())
            }
            (result, _) => result.with_context(|| {
                format!(
                    "{self} is no folder, and fetching its {file} from the Hugging Face Hub failed"
                )
            }),
        }
    }

    /// The commit that the revision stands for now, found through a small `file`. `None` if there
    /// is no such file.
    pub fn commit_of(&self, file: &str) -> Result<Option<String>> {
        if is_commit(&self.revision) {
            return Ok(Some(self.revision.clone()));
        }
        // The cache keeps each commit's files in a folder of that name.
        Ok(self.fetch(file)?.and_then(|path| Some(path.parent()?.file_name()?.to_str()?.into())))
    }

    fn download(&self, cache: &Cache, file: &str) -> Result<Option<PathBuf>> {
        let metadata = match download::look_up(self, file)? {
            Lookup::Present(metadata) => metadata,
            Lookup::Absent { commit } => {
                if let Some(commit) = commit {
                    cache.note_absent(&commit, file);
                }
                return Ok(None);
            }
        };
        let complete = |content: &File| download::complete(self, file, &metadata, content);
        let path = cache.store(&metadata.commit, file, &metadata.etag, complete)?;
        cache.note_commit(&self.revision, &metadata.commit)?;
        Ok(Some(path))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.id(), self.revision)
    }
}

/// From now on, this process reads only the cache, as with `HF_HUB_OFFLINE`.
pub fn stay_offline() {
    STAYS_OFFLINE.store(true, Ordering::Relaxed);
}

pub fn is_offline() -> bool {
    STAYS_OFFLINE.load(Ordering::Relaxed) || environment::is_true("HF_HUB_OFFLINE")
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit())
}
