//! One repository in Hugging Face's cache, laid out and locked as its Python client does it, so that
//! the two can share it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Repository, environment, is_commit};

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

pub enum Entry {
    Present(PathBuf),
    /// The Hub has said that the commit has no such file.
    Absent,
}

impl Entry {
    pub fn into_path(self) -> Option<PathBuf> {
        match self {
            Self::Present(path) => Some(path),
            Self::Absent => None,
        }
    }
}

impl Cache {
    pub fn of(repository: &Repository) -> Self {
        let root = environment::cache();
        let name = format!("models--{}", repository.id().replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// For a branch, this is of the commit that it stood for when the Hub was last asked.
    pub fn find(&self, revision: &str, file: &str) -> Option<Entry> {
        let commit = self.commit(revision)?;
        let path = self.path("snapshots", &commit, file);
        if path.is_file() {
            return Some(Entry::Present(path));
        }
        self.path(".no_exist", &commit, file).exists().then_some(Entry::Absent)
    }

    /// `complete` appends to what an earlier download has left. It is not called if another commit
    /// has the same content.
    pub fn store(
        &self,
        commit: &str,
        file: &str,
        etag: &str,
        complete: impl FnOnce(&File) -> Result<()>,
    ) -> Result<PathBuf> {
        let link = self.path("snapshots", commit, file);
        if link.is_file() {
            return Ok(link);
        }
        let lock = open(&self.locks.join(format!("{etag}.lock")))?;
        lock.lock().context("cannot lock the Hub's cache")?;
        let blob = self.folder.join("blobs").join(etag);
        if !blob.is_file() {
            let incomplete = blob.with_extension("incomplete");
            let content = open(&incomplete)?;
            complete(&content)?;
            content.sync_all()?;
            fs::rename(incomplete, blob)?;
        }
        if !link.is_file() {
            // A link may be left whose blob has been deleted.
            let _ = fs::remove_file(&link);
            create_parent(&link)?;
            symlink(Path::new("../../blobs").join(etag), &link)?;
        }
        Ok(link)
    }

    /// A cache that is read-only goes without this note, and the Hub is asked again.
    pub fn note_absent(&self, commit: &str, file: &str) {
        let _ = open(&self.path(".no_exist", commit, file));
    }

    pub fn note_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        let written = create_parent(&path).and_then(|()| fs::write(&path, commit));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    fn path(&self, kind: &str, commit: &str, file: &str) -> PathBuf {
        self.folder.join(kind).join(commit).join(file)
    }
}

fn open(path: &Path) -> Result<File> {
    let open = |()| File::options().create(true).read(true).append(true).open(path);
    create_parent(path).and_then(open).with_context(|| format!("cannot write {}", path.display()))
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
