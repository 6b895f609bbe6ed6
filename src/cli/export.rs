//! `spanwatch data export`: captures as rows.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::json;
use crate::capture::{self, Store};

#[derive(Args)]
#[group(skip)]
pub struct Export {
    /// The capture_file of each replica. Its server may be running
    #[arg(required = true, value_name = "FILE")]
    stores: Vec<PathBuf>,
    #[command(flatten)]
    options: capture::Export,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let open = |path: &PathBuf| {
            Store::open_snapshot(path).with_context(|| format!("cannot open {}", path.display()))
        };
        let stores = self.stores.iter().map(open).collect::<Result<Vec<_>>>()?;
        // One store may be a copy of another.
        let (mut seen, mut output) = (HashSet::new(), BufWriter::new(io::stdout()));
        for (path, store) in self.stores.iter().zip(stores) {
            let (mut cursor, before) = (self.options.clone().begin(&store)?, seen.len());
            while let rows @ [_, ..] = &cursor.next_page(&store)?[..] {
                let mut new = rows.iter().filter(|row| seen.insert(row.id.clone()));
                new.try_for_each(|row| json::write(&mut output, row))?;
            }
            if seen.len() > before && cursor.is_skewed() {
                tracing::warn!(
                    store = %path.display(),
                    "rates on these rows are skewed; label flagged and unflagged answers of each route"
                );
            }
        }
        ensure!(!seen.is_empty(), "no capture matches; without --all, only labelled ones do");
        Ok(output.flush()?)
    }
}
