//! Reads the documents and records that examples are made of.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use super::draft::Draft;
use super::{Kind, Words, facts, passages, records, split_sentences};
use crate::lab::data::{Entry, entries, read_text};
use crate::text::Language;

/// A longer paragraph becomes several passages.
const MAX_SENTENCES: usize = 12;

/// Passages and records that are alike, so that a fact of one is a plausible error in another.
pub struct Collection {
    pub language: String,
    pub material: Material,
    pub names: Vec<String>,
}

pub enum Material {
    Passages(Vec<Passage>),
    Records(Vec<Value>),
}

pub struct Passage {
    /// Passages of one document may support each other.
    pub document: String,
    pub sentences: Vec<String>,
    /// Each with its answer.
    pub questions: Vec<(String, String)>,
}

enum Piece {
    Passages(Vec<Passage>),
    Record(Value),
}

impl Material {
    pub fn len(&self) -> usize {
        match self {
            Self::Passages(passages) => passages.len(),
            Self::Records(records) => records.len(),
        }
    }
}

impl Collection {
    /// All plain texts share a collection. A JSON file has its own, for each language in it.
    pub fn read_all(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut passages = BTreeMap::<_, Vec<_>>::new();
        let mut records = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            if !is_json(file) {
                let read = split(&read_text(file)?, &file.to_string_lossy(), &[]);
                passages.entry((Path::new(""), String::new())).or_default().extend(read);
                continue;
            }
            for entry in entries(file)? {
                match entry.read(piece)? {
                    (language, Piece::Passages(read)) => {
                        passages.entry((file, language)).or_default().extend(read)
                    }
                    (language, Piece::Record(read)) => {
                        records.entry((file, language)).or_default().push(read)
                    }
                }
            }
        }
        let passages = passages.into_iter().map(|((_, language), passages)| {
            let sentences = passages.iter().flat_map(|passage| &passage.sentences);
            let names: BTreeSet<_> =
                sentences.flat_map(|sentence| facts::names(sentence)).collect();
            let names = names.into_iter().map(String::from).collect();
            Self { language, material: Material::Passages(passages), names }
        });
        let records = records.into_iter().map(|((_, language), records)| Self {
            language,
            material: Material::Records(records),
            names: Vec::new(),
        });
        let collections: Vec<_> =
            passages.chain(records).filter(|it| it.material.len() > 0).collect();
        ensure!(!collections.is_empty(), "the files have no text and no records");
        Ok(collections)
    }

    pub fn draft(&self, kind: Kind, words: &Words, rng: &mut Rng) -> Option<Draft> {
        match &self.material {
            Material::Records(all) => records::draft(all, words, rng),
            Material::Passages(all) if kind == Kind::NearMiss => {
                passages::near_miss(rng.choice(all)?, rng)
            }
            Material::Passages(all) if kind == Kind::Misplaced => {
                passages::misplaced(rng.choice(all)?, rng)
            }
            Material::Passages(all) => passages::draft(all, &self.names, words, rng),
        }
    }
}

pub fn is_json(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split('.').skip(1).any(|part| ["json", "jsonl", "ndjson"].contains(&part))
}

/// With its language.
fn piece(entry: &mut Entry) -> Result<(String, Piece)> {
    if !entry.has("text") && !entry.has("record") {
        return Ok((String::new(), Piece::Record(mem::take(&mut entry.fields).into())));
    }
    let language = Language::from(entry.text("language")?).to_string();
    if let Some(record) = entry.take("record")? {
        return Ok((language, Piece::Record(record)));
    }
    let document = entry.take("title")?.unwrap_or_else(|| entry.line.to_string());
    let questions: BTreeMap<String, _> = entry.take("qas")?.unwrap_or_default();
    let questions: Vec<_> = questions.into_values().collect();
    Ok((language, Piece::Passages(split(&entry.text("text")?, &document, &questions))))
}

/// Blank lines part paragraphs, and other line ends are only wrapping.
fn split(text: &str, document: &str, questions: &[(String, String)]) -> Vec<Passage> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim).collect();
    let mut passages = Vec::new();
    for paragraph in lines.split(|line| line.is_empty()).map(|lines| lines.join(" ")) {
        let all = Vec::from_iter(split_sentences(&paragraph).map(String::from));
        passages.extend(all.chunks(MAX_SENTENCES).map(|sentences| Passage {
            document: document.into(),
            sentences: sentences.to_vec(),
            questions: questions.to_vec(),
        }));
    }
    passages
}
