//! Moves each span to the stretch of a translation that means most nearly the same.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task;

use crate::encoder::Embedder;
use crate::lab::data::{Row, merged};
use crate::text::{Offsets, is_word_boundary};

/// How far a candidate's length may differ from its span's, in code points.
const SLACK: usize = 5;

pub struct Aligner {
    embedder: Arc<Mutex<Embedder>>,
    whole_words: bool,
}

impl Aligner {
    pub fn new(embedder: Embedder, whole_words: bool) -> Self {
        Self { embedder: Arc::new(Mutex::new(embedder)), whole_words }
    }

    /// The translated answer with its spans. `None` if a span has no candidate.
    pub async fn align(
        &self,
        source: &Row,
        answer: String,
    ) -> Result<Option<(String, Vec<Range<usize>>)>> {
        let (embedder, whole_words, source) =
            (Arc::clone(&self.embedder), self.whole_words, source.clone());
        task::spawn_blocking(move || {
            let (old, new, mut spans) =
                (Offsets::new(&source.answer), Offsets::new(&answer), Vec::new());
            for span in source.ranges() {
                let candidates = candidates(&answer, span.len(), whole_words);
                let texts: Vec<_> = candidates.iter().map(|bytes| &answer[bytes.clone()]).collect();
                let wanted = &source.answer[old.at(span.start).bytes..old.at(span.end).bytes];
                let cosines = embedder.lock().similarities(wanted, &texts)?;
                let best = candidates.into_iter().zip(cosines).max_by(|a, b| a.1.total_cmp(&b.1));
                let Some((bytes, _)) = best else { return Ok(None) };
                spans.push(new.chars(bytes));
            }
            Ok(Some((answer, merged(spans))))
        })
        .await?
    }
}

/// The bytes of each stretch of about `length` code points, trimmed. Of equal texts, the first.
fn candidates(text: &str, length: usize, whole_words: bool) -> Vec<Range<usize>> {
    let (offsets, mut seen, mut candidates) = (Offsets::new(text), HashSet::new(), Vec::new());
    let count = offsets.char_count();
    for first in 0..count {
        for last in
            first + length.saturating_sub(SLACK).clamp(1, count)..=count.min(first + length + SLACK)
        {
            let end = offsets.at(last).bytes;
            let stretch = text[offsets.at(first).bytes..end].trim_start();
            let bytes = end - stretch.len()..end - stretch.len() + stretch.trim_end().len();
            let fits = !whole_words
                || [bytes.start, bytes.end].iter().all(|&it| is_word_boundary(text, it));
            if fits && !bytes.is_empty() && seen.insert(&text[bytes.clone()]) {
                candidates.push(bytes);
            }
        }
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(text: &str, length: usize, whole_words: bool) -> Vec<&str> {
        candidates(text, length, whole_words).into_iter().map(|bytes| &text[bytes]).collect()
    }

    #[test]
    fn candidates_are_within_five_code_points_of_the_length_and_trimmed() {
        let lengths =
            texts("αβγδεζηθικλμνξοπρστυ", 8, false).into_iter().map(|it| it.chars().count());
        assert_eq!(lengths.collect::<HashSet<_>>(), (3..=13).collect());
        assert_eq!(texts("ab a", 1, false), ["a", "ab", "ab a", "b", "b a"]);
        assert_eq!(texts("ab 长12米", 1, true)[..3], ["ab", "ab 长", "ab 长12"]);
        assert_eq!(texts("short", 50, false), ["short"]);
    }
}
