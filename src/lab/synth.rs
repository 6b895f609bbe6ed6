//! Rows that are labelled by rule, from documents, records and generated tool results.
//!
//! Answers restate their evidence, and then facts are edited. An edit on one side makes an answer
//! wrong there; on both, it leaves it right. So whether a sentence sounds natural says nothing of
//! its label, and a model has to read the prompt.

mod answer;
mod draft;
mod facts;
mod kind;
mod listings;
mod material;
mod parallel;
mod passages;
mod records;
mod snippets;
mod tools;
mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use config::{Config, File, FileFormat};
use fastrand::Rng;
use serde::de::DeserializeOwned;

pub use kind::Kind;
pub use words::Words;

use super::data::Row;
use crate::text::sentences;
use draft::Draft;
use listings::Listings;
use material::{Collection, Material};
use parallel::Parallel;
use snippets::Snippets;
use tools::Catalog;

/// The chance that an answer of a labelled row gets an edited fact wrong.
const LABELLED_ERROR_RATE: f64 = 0.15;
const ATTEMPTS: usize = 100;
/// A single kind has no other to fall back on, and may fit only a small share of its material.
const KIND_ATTEMPTS: usize = 1000;

pub struct Synthesizer {
    kinds: Vec<Kind>,
    collections: Vec<Collection>,
    parallel: Parallel,
    snippets: Snippets,
    listings: Listings,
    catalog: Catalog,
    words: Words,
}

impl Synthesizer {
    /// Without `kinds`, it mixes passages, near misses and records by what the files hold.
    pub fn read(files: &[PathBuf], words: Words, kinds: &[Kind]) -> Result<Self> {
        match kinds.iter().find(|kind| kind.material().is_some()) {
            Some(kind) => ensure!(!files.is_empty(), kind.lacks_material()),
            None => ensure!(kinds.is_empty() || files.is_empty(), "these kinds read no files"),
        }
        let is_wanted = |kind| kinds.contains(&kind);
        let (mut labelled, mut material) = (Vec::new(), Vec::new());
        for file in files {
            let is_labelled = is_wanted(Kind::Snippet) && Snippets::can_read(file)?;
            if is_labelled { &mut labelled } else { &mut material }.push(file.clone());
        }
        let files_for = |kind| if is_wanted(kind) { &material[..] } else { &[] };
        let needs_collections = kinds.is_empty()
            || [Kind::Passage, Kind::NearMiss, Kind::Misplaced, Kind::Record]
                .into_iter()
                .any(is_wanted);
        Ok(Self {
            kinds: kinds.to_vec(),
            collections: if needs_collections {
                Collection::read_all(&material)?
            } else {
                Vec::new()
            },
            parallel: Parallel::read(files_for(Kind::Translation))?,
            snippets: Snippets::read(labelled)?,
            listings: Listings::read(files_for(Kind::Listing))?,
            catalog: Catalog::built_in()?,
            words,
        })
    }

    /// Rows that share one prompt. They have no ids.
    pub fn make(&self, rng: &mut Rng) -> Result<Vec<Row>> {
        // An empty list draws no random number, which the fingerprints of saved runs rely on.
        let Some(&kind) = rng.choice(&self.kinds) else {
            let rows = (0..ATTEMPTS).find_map(|_| self.mixed(rng));
            return rows.context("the files have no sentences or values to make answers of");
        };
        let rows = (0..KIND_ATTEMPTS).find_map(|_| self.of_kind(kind, rng));
        rows.with_context(|| kind.lacks_material())
    }

    fn mixed(&self, rng: &mut Rng) -> Option<Vec<Row>> {
        let collection = self.pick_collection(|_| true, rng)?;
        let kind = match collection.material {
            Material::Records(_) => Kind::Record,
            Material::Passages(_) if rng.bool() => Kind::NearMiss,
            Material::Passages(_) => Kind::Passage,
        };
        let draft = collection.draft(kind, &self.words, rng)?;
        Some(self.rows(draft, kind, &collection.language, rng))
    }

    fn of_kind(&self, kind: Kind, rng: &mut Rng) -> Option<Vec<Row>> {
        let (draft, language) = match kind {
            Kind::Passage | Kind::NearMiss | Kind::Misplaced | Kind::Record => {
                let fits = |material: &Material| {
                    matches!(material, Material::Records(_)) == (kind == Kind::Record)
                };
                let collection = self.pick_collection(fits, rng)?;
                (collection.draft(kind, &self.words, rng)?, collection.language.as_str())
            }
            Kind::Translation => self.parallel.draft(&self.words, rng)?,
            Kind::Snippet => self.snippets.draft(&self.words, rng)?,
            Kind::Listing => (self.listings.draft(rng)?, "en"),
            Kind::Reworded => (tools::reworded(&self.catalog, rng)?, "en"),
            Kind::Arithmetic => (tools::arithmetic(&self.catalog, rng)?, "en"),
            Kind::Table => (tools::table(&self.catalog, rng)?, "en"),
            Kind::Code => (tools::code(&self.catalog, rng)?, "en"),
        };
        Some(self.rows(draft, kind, language, rng))
    }

    fn rows(&self, draft: Draft, kind: Kind, language: &str, rng: &mut Rng) -> Vec<Row> {
        let like = Row { language: language.into(), task: kind.to_string(), ..Row::default() };
        draft.framed(&self.words, rng).into_rows(&like)
    }

    /// A small collection gets more than its share, so that no language is drowned out.
    fn pick_collection(
        &self,
        fits: impl Fn(&Material) -> bool,
        rng: &mut Rng,
    ) -> Option<&Collection> {
        let weight = |collection: &Collection| (collection.material.len() as f64).sqrt();
        let mut fitting = self.collections.iter().filter(|collection| fits(&collection.material));
        let mut left = rng.f64() * fitting.clone().map(weight).sum::<f64>();
        fitting.find(|collection| {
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

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    let read = Config::builder().add_source(File::from_str(text, FileFormat::Toml)).build();
    read.and_then(Config::try_deserialize).context("bad built-in patterns")
}

/// Trimmed, and without those that have no letter or digit.
fn split_sentences(text: &str) -> impl Iterator<Item = &str> {
    let all = sentences(text).into_iter().map(|bytes| text[bytes].trim());
    all.filter(|sentence| sentence.chars().any(char::is_alphanumeric))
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
