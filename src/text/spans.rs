//! From the probabilities of a sentence's tokens to its flagged spans.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Offset, Offsets};

/// The characters that are trimmed from both ends of a span.
const TRIMMED: &str = " \t\r\n.,;:!?。，；：！？、،؟।";
/// These bind two words into one span, as in `Haute-Loire`.
const JOINERS: &str = "-–'’/";

// The character classes are Python's, in which the detectors were evaluated: its whitespace
// includes U+001C to U+001F, and its letters exclude every combining mark.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\d+(?:[.,:]\d+)+|",
        r"[^\s\x1c-\x1f\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef[:punct:]«»“”„‘’…،؟।]+",
    ))
});
static GAP: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\s\x1c-\x1f]+"));
static ALPHANUMERIC: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{L}\p{N}]"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// A run of words that score above the threshold.
#[derive(Debug, PartialEq)]
pub struct Flag {
    pub range: Range<Offset>,
    pub score: f32,
}

/// A score for each character of one sentence.
#[derive(Debug)]
pub struct CharacterScores<'a> {
    sentence: &'a str,
    offsets: &'a Offsets,
    scores: Vec<f32>,
}

impl<'a> CharacterScores<'a> {
    /// Spreads each token's probability over its characters. A word then takes the mean of its
    /// characters, and a gap or joining mark the lower of its neighbours.
    pub fn new(
        sentence: &'a str,
        offsets: &'a Offsets,
        tokens: impl IntoIterator<Item = (Range<usize>, f32)>,
    ) -> Self {
        let mut scores = vec![0.0; offsets.char_count()];
        for (bytes, probability) in tokens {
            scores[offsets.chars(bytes)].fill(probability);
        }
        for word in WORD.find_iter(sentence) {
            let word = &mut scores[offsets.chars(word.range())];
            let sum: f64 = word.iter().copied().map(f64::from).sum();
            word.fill((sum / word.len() as f64) as f32);
        }
        let gaps = GAP.find_iter(sentence).map(|gap| gap.range());
        for link in gaps.chain(joints(sentence)) {
            let link = offsets.chars(link);
            let before = scores[..link.start].last().copied().unwrap_or(0.0);
            let after = scores.get(link.end).copied().unwrap_or(0.0);
            scores[link].fill(before.min(after));
        }
        Self { sentence, offsets, scores }
    }

    pub fn into_vec(self) -> Vec<f32> {
        self.scores
    }

    pub fn highest(&self) -> f32 {
        highest(&self.scores)
    }

    /// The runs above `threshold` that hold a letter or digit, without outer whitespace or stops.
    pub fn flags(&self, threshold: f32) -> Vec<Flag> {
        let mut flags = Vec::new();
        let mut start = 0;
        for run in self.scores.chunk_by(|a, b| (*a > threshold) == (*b > threshold)) {
            if run[0] > threshold {
                flags.extend(self.trimmed(start..start + run.len()));
            }
            start += run.len();
        }
        flags
    }

    fn trimmed(&self, run: Range<usize>) -> Option<Flag> {
        let is_trimmed = |c| TRIMMED.contains(c);
        let (start, end) = (self.offsets.at(run.start).bytes, self.offsets.at(run.end).bytes);
        let text = self.sentence[start..end].trim_start_matches(is_trimmed);
        let start = end - text.len();
        let text = text.trim_end_matches(is_trimmed);
        let chars = self.offsets.chars(start..start + text.len());
        ALPHANUMERIC.is_match(text).then(|| Flag {
            range: self.offsets.at(chars.start)..self.offsets.at(chars.end),
            score: highest(&self.scores[chars]),
        })
    }
}

/// The bytes of each joining mark that has a word on both sides.
fn joints(sentence: &str) -> impl Iterator<Item = Range<usize>> {
    let is_word = |c: char| c == '_' || ALPHANUMERIC.is_match(c.encode_utf8(&mut [0; 4]));
    sentence
        .match_indices(|c| JOINERS.contains(c))
        .map(|(start, mark)| start..start + mark.len())
        .filter(move |mark| {
            sentence[..mark.start].ends_with(is_word) && sentence[mark.end..].starts_with(is_word)
        })
}

fn highest(scores: &[f32]) -> f32 {
    scores.iter().copied().fold(0.0, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flagged texts and scores of the sentence that `tokens` spell.
    fn flagged(tokens: &[(&str, f32)]) -> Vec<(String, f32)> {
        let mut sentence = String::new();
        let mut ranges = Vec::new();
        for &(text, probability) in tokens {
            ranges.push((sentence.len()..sentence.len() + text.len(), probability));
            sentence.push_str(text);
        }
        CharacterScores::new(&sentence, &Offsets::new(&sentence), ranges)
            .flags(0.5)
            .iter()
            .map(|flag| (sentence[flag.range.start.bytes..flag.range.end.bytes].into(), flag.score))
            .collect()
    }

    #[test]
    fn a_word_takes_the_mean_of_its_characters() {
        assert_eq!(flagged(&[("Amster", 1.0), ("da", 0.0)]), [("Amsterda".into(), 0.75)]);
        assert_eq!(flagged(&[("Amster", 0.25), ("da", 1.0)]), []);
    }

    #[test]
    fn a_number_with_separators_is_one_word() {
        assert_eq!(flagged(&[("1,", 0.25), ("000.50", 0.75)]), [("1,000.50".into(), 0.625)]);
    }

    #[test]
    fn gaps_and_joining_marks_link_flagged_neighbours() {
        let tokens = [("la", 0.75), (" ", 0.0), ("Haute", 1.0), ("-", 0.0), ("Loire", 0.75)];
        assert_eq!(flagged(&tokens), [("la Haute-Loire".into(), 1.0)]);
    }

    #[test]
    fn a_combining_mark_is_no_letter_to_join() {
        assert_eq!(flagged(&[("की", 1.0), ("-", 0.0), ("क", 1.0)]).len(), 2);
    }

    #[test]
    fn outer_stops_and_bare_symbols_are_not_flagged() {
        assert_eq!(flagged(&[(", ", 1.0), ("1947", 0.75), (".", 1.0)]), [("1947".into(), 0.75)]);
        assert_eq!(flagged(&[("fine", 0.0), (" → !", 1.0)]), []);
    }

    #[test]
    fn scripts_without_spaces_go_token_by_token() {
        assert_eq!(flagged(&[("全长", 0.0), ("千米", 1.0), ("多", 0.0)]), [("千米".into(), 1.0)]);
    }

    #[test]
    fn a_score_at_the_threshold_is_not_flagged() {
        assert_eq!(flagged(&[("edge", 0.5)]), []);
    }
}
