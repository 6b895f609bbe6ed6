//! A recipe's rows: those that are held out, and each epoch's.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::Recipe;
use super::recipe::DataSet;
use crate::lab::data::{Conversation, Row, Selection};
use crate::lab::synth::{Editor, Synthesizer, Words};

/// Rows with the same evidence.
pub type Group = Vec<Row>;

pub struct Corpus {
    pub validation: Vec<Row>,
    sets: Vec<Set>,
    editor: Editor,
    /// Each with its prompts for an epoch.
    synthesizers: Vec<(Synthesizer, usize)>,
}

/// What a `[[data]]` table leaves to train on.
struct Set {
    documents: Vec<Document>,
    weight: f64,
    edit_facts: f64,
}

/// Evidence with its answers, which are held out or trained on together.
enum Document {
    Rows(Group),
    Conversation(Conversation),
}

impl Corpus {
    pub fn read(recipe: &Recipe, folder: &Path, rng: &mut Rng) -> Result<Self> {
        let mut validation = Vec::new();
        let sets = recipe.data.iter().map(|table| Set::read(table, folder, &mut validation, rng));
        let mut sets = sets.collect::<Result<Vec<_>>>()?;
        ensure!(!validation.is_empty(), "validation is so small a share that it holds out no row");
        // Another set may have the same row, with other evidence.
        let held_out: BTreeSet<_> = validation.iter().map(|row| (&row.id, &row.answer)).collect();
        let is_held_out = |row: &Row| held_out.contains(&(&row.id, &row.answer));
        for set in &mut sets {
            set.documents.retain(|document| !document.rows().iter().any(is_held_out));
        }

        let synthesizers = recipe.synthetic.iter().map(|set| {
            let words = Words::read(set.words.as_ref().map(|file| folder.join(file)).as_deref())?;
            Ok((Synthesizer::read(&find(folder, &set.files)?, words, &set.kinds)?, set.prompts))
        });
        let edited = sets.iter().filter(|set| set.edit_facts > 0.0).flat_map(|set| &set.documents);
        let edited = Vec::from_iter(edited.filter_map(|it| it.rows().first().cloned()));
        let editor = Editor::new(edited.iter(), Words::read(None)?);
        Ok(Self { validation, sets, editor, synthesizers: synthesizers.collect::<Result<_>>()? })
    }

    /// Each set's share of documents, drawn and edited afresh, and new synthetic ones. An epoch goes
    /// on in each set where the one before stopped.
    pub fn epoch(&self, number: usize, rng: &mut Rng) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for Set { documents, weight, edit_facts } in &self.sets {
            let count = (documents.len() as f64 * weight).ceil() as usize;
            for index in number * count..(number + 1) * count {
                let group = match &documents[index % documents.len()] {
                    Document::Rows(rows) => rows.clone(),
                    Document::Conversation(conversation) => conversation.twins(rng),
                };
                groups.push(if rng.f64() < *edit_facts {
                    self.editor.edit(&group, rng)
                } else {
                    group
                });
            }
        }
        for (synthesizer, prompts) in &self.synthesizers {
            for _ in 0..*prompts {
                groups.push(synthesizer.make(rng)?);
            }
        }
        Ok(groups)
    }
}

impl Set {
    /// Adds the rows that it holds out to `validation`.
    fn read(
        table: &DataSet,
        folder: &Path,
        validation: &mut Vec<Row>,
        rng: &mut Rng,
    ) -> Result<Self> {
        let evidence = table.evidence.as_ref().map(|file| folder.join(file));
        let files = find(folder, &table.files)?;
        let (rows, conversations) =
            Selection { files, split: table.split.clone(), evidence, allows_unlabelled: false }
                .read_apart()?;
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for group in grouped(rows) {
            by_kind.entry(group[0].group()).or_default().push(Document::Rows(group));
        }
        for conversation in conversations {
            let kind = conversation.language.clone();
            by_kind.entry(kind).or_default().push(Document::Conversation(conversation));
        }
        let mut documents = Vec::new();
        for mut alike in by_kind.into_values() {
            rng.shuffle(&mut alike);
            let held_out = (alike.len() as f64 * table.validation.0).round() as usize;
            validation.extend(alike.drain(..held_out).flat_map(|it| it.rows().into_owned()));
            documents.extend(alike);
        }
        // A part of the set must have all of its languages and tasks.
        if table.weight.fract() != 0.0 {
            rng.shuffle(&mut documents);
        }
        Ok(Self { documents, weight: table.weight, edit_facts: table.edit_facts.0 })
    }
}

impl Document {
    fn rows(&self) -> Cow<'_, [Row]> {
        match self {
            Self::Rows(rows) => rows.into(),
            Self::Conversation(conversation) => conversation.rows().into(),
        }
    }
}

fn grouped(mut rows: Vec<Row>) -> Vec<Group> {
    rows.sort_by(|a, b| (&a.prompt, &a.context).cmp(&(&b.prompt, &b.context)));
    rows.chunk_by(Row::shares_evidence).map(<[Row]>::to_vec).collect()
}

fn find(folder: &Path, patterns: &[String]) -> Result<Vec<PathBuf>> {
    let (mut files, literal) = (Vec::new(), glob::Pattern::escape(&folder.to_string_lossy()));
    for pattern in patterns {
        let found = glob::glob(&Path::new(&literal).join(pattern).to_string_lossy());
        let found = found.with_context(|| format!("bad pattern {pattern:?}"))?;
        let found = found.collect::<Result<Vec<_>, _>>()?;
        let path = folder.join(pattern);
        ensure!(!found.is_empty(), "no file matches {}; --data names the folder", path.display());
        files.extend(found);
    }
    Ok(files)
}
