//! The output, written row by row so that a run can go on where it stopped.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::files::cannot_write;
use crate::lab::data::{Entry, Row, entries};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropped {
    BrokenTags,
    CutReply,
    NoCandidate,
    NoTranslation,
}

#[derive(Default, Serialize)]
pub struct Tally {
    translated: usize,
    dropped: BTreeMap<Dropped, usize>,
}

pub struct Journal {
    rows: File,
    dropped: File,
    ids: HashSet<String>,
    pub tally: Tally,
}

impl Journal {
    pub fn open(out: &Path, language: &str) -> Result<Self> {
        let mut ids = HashSet::new();
        let mut tally = Tally::default();
        let rows = reopen(out, |entry| {
            ensure!(
                entry.text("language")? == language,
                "this output is not in {language}; name a new file"
            );
            tally.translated += usize::from(ids.insert(entry.require("id")?));
            Ok(())
        })?;
        let dropped = reopen(&out.with_added_extension("dropped"), |entry| {
            ids.insert(entry.require("id")?);
            *tally.dropped.entry(entry.require("cause")?).or_default() += 1;
            Ok(())
        })?;
        Ok(Self { rows, dropped, ids, tally })
    }

    pub fn has(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    pub fn add(&mut self, id: &str, result: Result<Row, Dropped>) -> Result<()> {
        let (file, line, count) = match result {
            Ok(row) => (&mut self.rows, serde_json::to_string(&row)?, &mut self.tally.translated),
            Err(cause) => {
                let line = json!({ "id": id, "cause": cause }).to_string();
                (&mut self.dropped, line, self.tally.dropped.entry(cause).or_default())
            }
        };
        *count += 1;
        file.write_all((line + "\n").as_bytes()).context("cannot write the output")
    }
}

/// Reads what the file has, and opens it for more.
fn reopen(path: &Path, mut read: impl FnMut(&mut Entry) -> Result<()>) -> Result<File> {
    let mut file =
        OpenOptions::new().append(true).create(true).open(path).context(cannot_write(path))?;
    let bytes = fs::read(path)?;
    let last_line = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    // A run that was killed may have left half of a line.
    let is_half =
        serde_json::from_slice::<serde_json::Value>(last_line).is_err_and(|it| it.is_eof());
    if is_half && last_line.starts_with(b"{") {
        file.set_len((bytes.len() - last_line.len()) as u64)?;
    }
    entries(path)?.into_iter().try_for_each(|entry| entry.read(&mut read))?;
    if !is_half {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
