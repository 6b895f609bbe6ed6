//! A stretch of an answer that its evidence does not support.

use std::ops::Range;

use serde::Serialize;

use crate::text::{SpanKind, is_word_boundary};

/// A shorter word, such as "no", stands in nearly any evidence by chance.
const MIN_TRUTH_BYTES: usize = 4;

/// Offsets are in code points.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Label {
    pub start: usize,
    pub end: usize,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SpanKind>,
    /// What a faithful answer says in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truth: Option<String>,
}

impl From<Range<usize>> for Label {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end, ..Self::default() }
    }
}

impl Label {
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The bytes of each place where `text` has the truth word for word, in any ASCII letter case.
    pub fn truth_in(&self, text: &str) -> Vec<Range<usize>> {
        let truth = self.truth.as_deref().unwrap_or_default();
        let truth = truth.trim_matches(|it: char| !it.is_alphanumeric()).to_ascii_lowercase();
        if truth.len() < MIN_TRUTH_BYTES && !truth.contains(char::is_numeric) {
            return Vec::new();
        }
        let text = text.to_ascii_lowercase();
        let found = text.match_indices(&truth).map(|(start, _)| start..start + truth.len());
        found
            .filter(|it| is_word_boundary(&text, it.start) && is_word_boundary(&text, it.end))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truth_is_found_as_whole_words_without_its_marks() {
        let text = "Über: no fee of 42 or 420 in LISBON. 全长42米";
        let found = |truth: &str| {
            let label = Label { truth: Some(truth.into()), ..Label::default() };
            Vec::from_iter(label.truth_in(text).into_iter().map(|bytes| &text[bytes]))
        };
        assert_eq!(found("**$42**"), ["42", "42"]);
        assert_eq!(found("Lisbon,"), ["LISBON"]);
        assert!(found("no").is_empty() && found("").is_empty());
    }
}
