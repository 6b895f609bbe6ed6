//! Labelled rows from unlabelled documents and records.
//!
//! Answers restate their evidence, and then facts are edited. An edit on one side makes an answer
//! wrong there; on both, it leaves it right. So whether a sentence sounds natural says nothing of
//! its label, and a model has to read the prompt.

mod draft;
mod facts;
mod material;
mod passages;
mod records;
mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fastrand::Rng;

pub use words::Words;

use super::data::Row;
use draft::Draft;
use material::{Collection, Material};

/// The chance that an answer of a labelled row gets an edited fact wrong.
const LABELLED_ERROR_RATE: f64 = 0.15;
const ATTEMPTS: usize = 100;

pub struct Synthesizer {
    collections: Vec<Collection>,
    words: Words,
}

impl Synthesizer {
    pub fn read(files: &[PathBuf], words: Words) -> Result<Self> {
        Ok(Self { collections: Collection::read_all(files)?, words })
    }

    /// Rows that share one prompt. They have no ids.
    pub fn make(&self, rng: &mut Rng) -> Result<Vec<Row>> {
        let rows = (0..ATTEMPTS).find_map(|_| {
            let collection = self.pick_shelf(rng)?;
            let (task, draft) = match &collection.material {
                Material::Records(records) => {
                    ("record", records::draft(records, &self.words, rng)?)
                }
                Material::Passages(passages) if rng.bool() => {
                    ("near_miss", passages::near_miss(rng.choice(passages)?, rng)?)
                }
                Material::Passages(all) => {
                    ("passage", passages::draft(all, &collection.names, &self.words, rng)?)
                }
            };
            let like =
                Row { language: collection.language.clone(), task: task.into(), ..Row::default() };
            Some(draft.framed(&self.words, rng).into_rows(&like))
        });
        rows.context("the files have no sentences or values to make answers of")
    }

    /// A small collection gets more than its share, so that no language is drowned out.
    fn pick_shelf(&self, rng: &mut Rng) -> Option<&Collection> {
        let weight = |collection: &Collection| (collection.material.len() as f64).sqrt();
        let mut left = rng.f64() * self.collections.iter().map(weight).sum::<f64>();
        self.collections.iter().find(|collection| {
            left -= weight(collection);
            left < 0.0
        })
    }
}

/// Makes variants of labelled rows, by editing their facts.
pub struct Editor {
    names: Vec<String>,
    words: Words,
}

impl Editor {
    /// Names for its edits come from the evidence of `rows`.
    pub fn new<'a>(rows: impl Iterator<Item = &'a Row>, words: Words) -> Self {
        let texts = rows.flat_map(|row| row.context.iter().chain([&row.prompt]));
        let names: BTreeSet<_> = texts.flat_map(|text| facts::names(text)).collect();
        Self { names: names.into_iter().map(String::from).collect(), words }
    }

    /// `rows` must share their evidence. Soft labels are not kept.
    pub fn edit(&self, rows: &[Row], rng: &mut Rng) -> Vec<Row> {
        let mut draft = Draft::of_rows(rows);
        let edits = draft.edits_of_shared_facts(&self.names, &self.words, rng);
        draft.edit(&edits, LABELLED_ERROR_RATE, rng);
        draft.confuse_numbers(rng);
        rows.first().map_or(Vec::new(), |like| draft.into_rows(like))
    }
}

fn chance(rng: &mut Rng, share: f64) -> bool {
    rng.f64() < share
}

/// In random order.
fn sample<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>, count: usize) -> Vec<T> {
    let mut chosen = rng.choose_multiple(items, count);
    rng.shuffle(&mut chosen);
    chosen
}
