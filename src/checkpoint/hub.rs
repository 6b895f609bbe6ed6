//! Files from the Hugging Face Hub, through its usual cache.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use anyhow::{Context, Result};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressStyle};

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
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (id, revision) = source.split_once('@').unwrap_or((source, "main"));
        let (owner, name) = id.split_once('/')?;
        (is_name(owner) && is_name(name) && revision.split('/').all(is_name)).then(|| Self {
            owner: owner.into(),
            name: name.into(),
            revision: revision.into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn is_owned_by(&self, owner: &str) -> bool {
        self.owner.eq_ignore_ascii_case(owner)
    }

    /// A revision becomes part of a URL, where `..` could lead to another owner.
    pub fn at(&self, revision: &str) -> Result<Self> {
        Self::parse(&format!("{}@{revision}", self.id()))
            .with_context(|| format!("{revision:?} is not a revision"))
    }

    /// The file's path in the cache, or `None` if the repository has no such file (offline: if
    /// the cache has none). A cached file of a pinned commit needs no network.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        match self.download(file, false) {
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            result => result.map(Some).with_context(|| {
                format!(
                    "{self} is no folder, and fetching its {file} from the Hugging Face Hub failed"
                )
            }),
        }
    }

    /// The commit that the revision stands for now, found through a small `file`. `None` if there
    /// is no such file.
    pub fn commit_of(&self, file: &str) -> Result<Option<String>> {
        if self.revision.len() == 40 && self.revision.chars().all(|c| c.is_ascii_hexdigit()) {
            return Ok(Some(self.revision.clone()));
        }
        // For a file that has not changed, hf-hub gives the commit that it saw last, so the branch
        // would never seem to move. Only an unforced download can fall back on the cache.
        let path = self.download(file, true).map(Some).or_else(|_| self.fetch(file))?;
        // The cache keeps each commit's files in a folder of that name.
        Ok(path.and_then(|path| Some(path.parent()?.file_name()?.to_str()?.into())))
    }

    fn download(&self, file: &str, force: bool) -> Result<PathBuf, HFError> {
        HFClientSync::new()?
            .model(&self.owner, &self.name)
            .download_file()
            .filename(file)
            .revision(&self.revision)
            .force_download(force)
            .local_files_only(is_offline())
            .progress(Progress::new(DownloadBar::new(format!("{}/{file}", self.name))))
            .send()
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}@{}", self.owner, self.name, self.revision)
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

struct DownloadBar(ProgressBar);

impl DownloadBar {
    fn new(file: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let style = style.expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_message(file))
    }
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::info!(file = self.0.message(), bytes = total_bytes, "downloading");
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                self.0.set_position(files.iter().map(|file| file.bytes_completed).sum());
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
