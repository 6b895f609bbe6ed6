//! Short examples: one sentence of a faithful answer, against the few sentences that support it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;

use super::answer::Answer;
use super::draft::Draft;
use super::material::is_json;
use super::{Words, facts, split_sentences};
use crate::lab::data::{Row, Selection, entries};

const ERROR_RATE: f64 = 0.35;
const CLAIM_BYTES: RangeInclusive<usize> = 25..=200;
const MAX_SUPPORT_SENTENCES: usize = 3;
const MAX_SENTENCE_BYTES: usize = 400;
/// The share of a claim's words that its support may lack.
const MAX_UNMATCHED: f64 = 0.15;
const MIN_WORD_CHARS: usize = 4;
const STEM_CHARS: usize = 5;

/// Rows in which nothing is labelled.
#[derive(Default)]
pub struct Snippets(Vec<Row>);

impl Snippets {
    /// Whether a file holds labelled rows, and not documents or records.
    pub fn can_read(file: &Path) -> Result<bool> {
        Ok(is_json(file) && entries(file)?.first().is_some_and(|entry| entry.has("answer")))
    }

    /// Rows of any split but `train` are left out, since they are there to be measured on.
    pub fn read(files: Vec<PathBuf>) -> Result<Self> {
        if files.is_empty() {
            return Ok(Self::default());
        }
        let mut rows = Selection { files, ..Selection::default() }.read()?;
        rows.retain(|row| row.split.is_empty() || row.split.eq_ignore_ascii_case("train"));
        rows.retain(|row| row.spans.is_empty());
        Ok(Self(rows))
    }

    /// With its language.
    pub fn draft(&self, words: &Words, rng: &mut Rng) -> Option<(Draft, &str)> {
        let (row, other) = (rng.choice(&self.0)?, rng.choice(&self.0)?);
        let claims = split_sentences(&row.answer).filter(|it| CLAIM_BYTES.contains(&it.len()));
        let claim = rng.choice(Vec::from_iter(claims))?;
        let known = row.context.iter().chain([&row.prompt]).flat_map(|it| split_sentences(it));
        let known = Vec::from_iter(known.filter(|it| it.len() <= MAX_SENTENCE_BYTES));
        let mut draft = Draft {
            context: vec![support(claim, &known)?],
            prompt: String::new(),
            answers: vec![Answer::faithful(claim), Answer::faithful(claim)],
        };
        let names = Vec::from_iter(facts::names(&other.answer).map(String::from));
        let edits = draft.edits_of_shared_facts(&names, words, rng);
        draft.edit(&edits, ERROR_RATE, rng);
        draft.answers.dedup_by(|next, kept| next.text == kept.text);
        Some((draft, &row.language))
    }
}

/// `None` unless a few sentences have most of the claim's words, and all its numbers and names.
fn support(claim: &str, known: &[&str]) -> Option<String> {
    let (mut needed, mut chosen) = (stems(claim), BTreeSet::new());
    let most_unmatched = MAX_UNMATCHED * needed.len() as f64;
    let offered = Vec::from_iter(known.iter().map(|sentence| stems(sentence)));
    for _ in 0..MAX_SUPPORT_SENTENCES {
        let useful = offered.iter().enumerate().filter(|(_, it)| !it.is_disjoint(&needed));
        if let Some((at, best)) = useful.max_by_key(|(_, it)| it.intersection(&needed).count()) {
            needed.retain(|stem| !best.contains(stem));
            chosen.insert(at);
        }
    }
    let text = Vec::from_iter(chosen.into_iter().map(|at| known[at])).join(" ");
    let mut facts = facts::numbers(claim).chain(facts::names(claim));
    let has_facts = facts.all(|fact| !facts::occurrences(&text, fact).is_empty());
    (has_facts && !text.is_empty() && needed.len() as f64 <= most_unmatched).then_some(text)
}

fn stems(text: &str) -> BTreeSet<String> {
    let words = text.split(|it: char| !it.is_alphanumeric());
    let words =
        words.filter(|it| it.chars().count() >= MIN_WORD_CHARS || it.contains(char::is_numeric));
    words.map(|word| word.to_lowercase().chars().take(STEM_CHARS).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn support_is_only_the_sentences_that_a_claim_needs() {
        let known = ["The bridge opened in 1931.", "Tickets are cheap.", "It crosses the Aare."];
        let found = support("Crossing the Aare, the bridge opened in 1931.", &known);
        assert_eq!(found.unwrap(), "The bridge opened in 1931. It crosses the Aare.");
        assert_eq!(support("Crossing the Aare, the bridge opened in 1932.", &known), None);
        assert_eq!(support("The bridge was painted green later.", &known), None);
    }
}
