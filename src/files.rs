//! Writes files so that a crash, or a reader, never meets half of one.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

/// `write` is given the path of a draft, which then takes the place of `path`.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = path.with_added_extension("part");
    let written = write(&draft).and_then(|()| {
        File::open(&draft)?.sync_all()?;
        Ok(fs::rename(&draft, path)?)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft))).with_context(|| cannot_write(path))
}

pub fn replace_text(path: &Path, text: &str) -> Result<()> {
    replace(path, |draft| Ok(fs::write(draft, text)?))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
