//! Answers in another language than their evidence, from paragraphs that translate each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use fastrand::Rng;

use super::draft::{Draft, Edit};
use super::material::is_json;
use super::passages::{ERROR_RATE, MAX_REPLY_BYTES, retell, shape};
use super::{Words, facts, sample, split_sentences};
use crate::lab::data::{Entry, entries};
use crate::text::Language;

/// Each paragraph in all of its versions, of which there are at least two.
#[derive(Default)]
pub struct Parallel(Vec<Vec<Version>>);

struct Version {
    /// With the language, it tells which versions of other paragraphs go with this one.
    file: usize,
    language: String,
    text: String,
    /// By their ids, and each with its answer.
    questions: BTreeMap<String, (String, String)>,
}

impl Parallel {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut paragraphs = BTreeMap::<_, Vec<_>>::new();
        for (file, path) in files.iter().enumerate().filter(|(_, path)| is_json(path)) {
            for entry in entries(path)?.into_iter().filter(|entry| entry.has("para_id")) {
                let (id, title, version) = entry.read(|entry| {
                    Ok((entry.id("para_id")?, entry.text("title")?, Version::read(entry, file)?))
                })?;
                // Unrelated data sets number their paragraphs alike, so the id is not enough.
                let questions = Vec::from_iter(version.questions.keys().cloned());
                paragraphs.entry((id, title, questions)).or_default().push(version);
            }
        }
        Ok(Self(paragraphs.into_values().filter(|versions| versions.len() > 1).collect()))
    }

    /// With the language of its answers.
    pub fn draft(&self, words: &Words, rng: &mut Rng) -> Option<(Draft, &str)> {
        let versions = rng.choice(&self.0)?;
        let [stated, said] = sample(rng, versions, 2)[..] else { return None };
        let asked = rng.choice(&said.questions);
        let mut sentences = Vec::from_iter(split_sentences(&said.text).map(String::from));
        let mut answers = vec![retell(&sentences, &[], rng)];
        if let Some((_, (_, reply))) = asked {
            sentences.retain(|sentence| sentence.contains(reply));
        }
        answers.push(retell(&sentences, &[], rng));
        answers.retain(|answer| !answer.text.is_empty());
        let prompt = asked.map(|(_, (question, _))| question.clone()).unwrap_or_default();
        let mut draft =
            Draft { context: vec![stated.text.clone()], prompt: String::new(), answers };

        if let Some([stated, said]) = asked.and_then(|(id, _)| self.edits([stated, said], id, rng))
        {
            draft.edit_fact(&stated, &said, ERROR_RATE, rng);
        }
        // Names are spelled and inflected differently, and a question could repeat an edited fact.
        let mut edits = draft.edits_of_shared_facts(&[], words, rng);
        edits.retain(|edit| !prompt.contains(&edit.old));
        draft.edit(&edits, ERROR_RATE, rng);
        (!draft.answers.is_empty()).then_some((Draft { prompt, ..draft }, &said.language))
    }

    /// In each version, swaps the answer to a question for one from another paragraph.
    fn edits(&self, versions: [&Version; 2], id: &str, rng: &mut Rng) -> Option<[Edit; 2]> {
        let others = rng.choice(&self.0)?;
        let ids = others.first()?.questions.keys();
        let edit = |version: &Version, other_id: &str| {
            let other = others.iter().find(|other| other.goes_with(version))?;
            let ((question, old), (_, new)) =
                (version.questions.get(id)?, other.questions.get(other_id)?);
            // A phrase that stands twice in one language may be worded in two ways in the other.
            let is_usable = facts::occurrences(&version.text, old).len() == 1
                && !question.contains(old)
                && !version.text.contains(new)
                && !new.contains(old)
                && old.len() <= MAX_REPLY_BYTES
                && shape(old) == shape(new);
            is_usable.then(|| Edit { old: old.clone(), new: new.clone() })
        };
        let pairs = ids.filter_map(|id| Some([edit(versions[0], id)?, edit(versions[1], id)?]));
        rng.choice(Vec::from_iter(pairs))
    }
}

impl Version {
    fn read(entry: &mut Entry, file: usize) -> Result<Self> {
        Ok(Self {
            file,
            language: Language::from(entry.text("language")?).to_string(),
            text: entry.text("text")?,
            questions: entry.take("qas")?.unwrap_or_default(),
        })
    }

    fn goes_with(&self, other: &Self) -> bool {
        self.file == other.file && self.language == other.language
    }
}
