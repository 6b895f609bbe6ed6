//! The word lists and sentence patterns, which are data: `words.toml`.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use config::{Config, File, FileFormat};
use serde::Deserialize;

use super::facts;
use crate::decode;

const BUILT_IN: &str = include_str!("words.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Words {
    kinds: Vec<String>,
    question_words: Vec<String>,
    pub(super) passage_frames: Vec<String>,
    pub(super) prompt_frames: Vec<String>,
    pub(super) record_questions: Vec<String>,
    pub(super) states: Vec<String>,
    pub(super) one_of: Vec<String>,
    pub(super) quotes: Vec<String>,
    pub(super) has: Vec<String>,
    pub(super) lacks: Vec<String>,
}

impl Words {
    /// Each list in `file` replaces the built-in one.
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let own = file.map(decode::read_file).transpose()?.unwrap_or_default();
        let layers = [BUILT_IN, &own].map(|text| File::from_str(text, FileFormat::Toml));
        let read = || {
            Config::builder()
                .add_source(layers.to_vec())
                .build()?
                .try_deserialize::<Self>()?
                .checked()
        };
        read().with_context(|| {
            format!("bad word lists in {}", file.unwrap_or(Path::new("")).display())
        })
    }

    /// Evidence that a pattern drops would make every label wrong.
    fn checked(self) -> Result<Self> {
        let claims = [&self.states, &self.one_of, &self.quotes, &self.has, &self.lacks];
        let frames = [(&self.passage_frames, "{passage}"), (&self.prompt_frames, "{context}")];
        for (patterns, slot) in
            claims.map(|patterns| (patterns, "{value}")).into_iter().chain(frames)
        {
            for pattern in patterns {
                ensure!(pattern.matches(slot).count() == 1, "{pattern:?} must have {slot} once");
            }
        }
        Ok(self)
    }

    /// The other words of its kind.
    pub(super) fn rivals(&self, word: &str) -> Vec<&str> {
        let kind = self.kinds.iter().find(|kind| kind.split_whitespace().any(|it| it == word));
        kind.iter().flat_map(|kind| kind.split_whitespace()).filter(|&it| it != word).collect()
    }

    pub(super) fn question_word(&self, question: &str) -> Option<Range<usize>> {
        let lower = Some(question.to_lowercase()).filter(|lower| lower.len() == question.len())?;
        let found = self.question_words.iter().flat_map(|word| facts::occurrences(&lower, word));
        found.min_by_key(|word| word.start).filter(|word| question.get(word.clone()).is_some())
    }
}
