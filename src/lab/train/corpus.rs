//! A recipe's rows: those that are held out, and each epoch's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::Recipe;
use crate::lab::data::{Row, Selection};
use crate::lab::synth::{Editor, Synthesizer, Words};

/// Rows with the same evidence.
pub type Group = Vec<Row>;

pub struct Corpus {
    pub validation: Vec<Row>,
    /// Each with the share of epochs in which its facts are edited.
    labelled: Vec<(Group, f64)>,
    editor: Editor,
    /// Each with its prompts for an epoch.
    synthesizers: Vec<(Synthesizer, usize)>,
}

impl Corpus {
    pub fn read(recipe: &Recipe, folder: &Path, rng: &mut Rng) -> Result<Self> {
        let (mut validation, mut labelled) = (Vec::new(), Vec::new());
        for set in &recipe.data {
            let evidence = set.evidence.as_ref().map(|file| folder.join(file));
            let files = find(folder, &set.files)?;
            let mut by_kind = BTreeMap::<_, Vec<_>>::new();
            for group in grouped(Selection { files, split: set.split.clone(), evidence }.read()?) {
                by_kind.entry(group[0].group()).or_default().push(group);
            }
            for mut groups in by_kind.into_values() {
                rng.shuffle(&mut groups);
                let held_out = (groups.len() as f64 * set.validation.0).round() as usize;
                validation.extend(groups.drain(..held_out).flatten());
                labelled.extend(groups.into_iter().map(|group| (group, set.edit_facts.0)));
            }
        }
        ensure!(!validation.is_empty(), "validation is so small a share that it holds out no row");
        // Another set may have the same row, with other evidence.
        let held_out: BTreeSet<_> = validation.iter().map(|row| (&row.id, &row.answer)).collect();
        labelled.retain(|(group, _)| {
            group.iter().all(|row| !held_out.contains(&(&row.id, &row.answer)))
        });

        let synthesizers = recipe.synthetic.iter().map(|set| {
            let words = Words::read(set.words.as_ref().map(|file| folder.join(file)).as_deref())?;
            Ok((Synthesizer::read(&find(folder, &set.files)?, words, &[])?, set.prompts))
        });
        let edited = labelled.iter().filter(|(_, share)| *share > 0.0).map(|(group, _)| &group[0]);
        let editor = Editor::new(edited, Words::read(None)?);
        Ok(Self {
            validation,
            labelled,
            editor,
            synthesizers: synthesizers.collect::<Result<_>>()?,
        })
    }

    /// Every labelled row once, edited afresh, and new synthetic ones.
    pub fn epoch(&self, rng: &mut Rng) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for (group, share) in &self.labelled {
            groups.push(if rng.f64() < *share {
                self.editor.edit(group, rng)
            } else {
                group.clone()
            });
        }
        for (synthesizer, prompts) in &self.synthesizers {
            for _ in 0..*prompts {
                groups.push(synthesizer.make(rng)?);
            }
        }
        Ok(groups)
    }
}

fn grouped(mut rows: Vec<Row>) -> Vec<Group> {
    rows.sort_by(|a, b| (&a.prompt, &a.context).cmp(&(&b.prompt, &b.context)));
    rows.chunk_by(Row::shares_evidence).map(<[Row]>::to_vec).collect()
}

fn find(folder: &Path, patterns: &[String]) -> Result<Vec<PathBuf>> {
    ensure!(!patterns.is_empty(), "a table's files must not be empty");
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
