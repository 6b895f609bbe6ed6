//! Where sentences end, by a rule that more text can never revise.

use std::ops::{Range, RangeInclusive};
use std::{iter, mem};

const WHITESPACE: &str = " \t\r\n";
/// These end a sentence when whitespace follows.
const STOPS: &str = ".!?…؟।۔";
/// These may stand between a stop and that whitespace.
const CLOSERS: &str = "\"')]”’»*";
/// These end a sentence at once.
const FULL_WIDTH_STOPS: &str = "。！？";

const MIN_BYTES: usize = 16;
/// From this size on, any whitespace ends a sentence.
const SOFT_MAX_BYTES: usize = 320;
/// From this size on, any character ends a sentence.
const HARD_MAX_BYTES: usize = 400;

/// Thai, and Chinese and Japanese with their punctuation and half-width forms.
const UNSPACED_SCRIPTS: [RangeInclusive<char>; 3] =
    ['\u{0e00}'..='\u{0e7f}', '\u{3000}'..='\u{9fff}', '\u{ff5b}'..='\u{ffef}'];

/// Finds the cuts between sentences, one character at a time.
#[derive(Debug, Default)]
pub struct Cutter {
    sentence_bytes: usize,
    after_stop: bool,
    after_full_width_stop: bool,
}

impl Cutter {
    /// Takes the next character, and says whether a sentence ends just before it.
    pub fn cuts_before(&mut self, next: char) -> bool {
        let size = self.sentence_bytes;
        let at_space = WHITESPACE.contains(next)
            && (self.after_stop || next == '\n' || size >= SOFT_MAX_BYTES);
        let cuts =
            size >= MIN_BYTES && (at_space || self.after_full_width_stop || size >= HARD_MAX_BYTES);

        self.sentence_bytes = next.len_utf8() + if cuts { 0 } else { size };
        self.after_stop = STOPS.contains(next) || (self.after_stop && CLOSERS.contains(next));
        self.after_full_width_stop = FULL_WIDTH_STOPS.contains(next);
        cuts
    }
}

/// The bytes of each sentence of a whole text.
pub fn sentences(text: &str) -> Vec<Range<usize>> {
    let mut cutter = Cutter::default();
    let cuts = text.char_indices().filter(|&(_, next)| cutter.cuts_before(next));
    let ends = cuts.map(|(byte, _)| byte).chain([text.len()]);
    ends.scan(0, |start, end| Some(mem::replace(start, end)..end)).collect()
}

/// The part of an open sentence that is worth scoring: all but its last word, since `1,` may yet
/// become `1,000`. A character of a script without spaces counts as a finished word.
pub fn stable_prefix(sentence: &str) -> &str {
    sentence.trim_end_matches(|c| !ends_word(c)).trim_end_matches(|c| WHITESPACE.contains(c))
}

/// Pieces that spell `text`: each word by that rule, with the whitespace after it.
pub fn words(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let word = text.split_inclusive(ends_word).next()?;
        let rest = text[word.len()..].trim_start_matches(|c| WHITESPACE.contains(c));
        let whole = mem::replace(&mut text, rest);
        Some(&whole[..whole.len() - rest.len()])
    })
}

/// Whether a text can be cut at this byte without parting a word or a number.
pub fn is_word_boundary(text: &str, byte: usize) -> bool {
    let is_in_word = |character: char| character.is_alphanumeric() && !ends_word(character);
    !(text[..byte].ends_with(is_in_word) && text[byte..].starts_with(is_in_word))
}

fn ends_word(character: char) -> bool {
    WHITESPACE.contains(character) || UNSPACED_SCRIPTS.iter().any(|it| it.contains(&character))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sentences(text: &str) -> Vec<String> {
        super::sentences(text).into_iter().map(|bytes| text[bytes].to_owned()).collect()
    }

    #[test]
    fn a_stop_ends_a_sentence_only_before_whitespace() {
        assert_eq!(
            sentences("The ticket costs 5.50 euros. She said \"it is sold out!\" Then she left"),
            ["The ticket costs 5.50 euros.", " She said \"it is sold out!\"", " Then she left"]
        );
    }

    #[test]
    fn short_pieces_join_the_next() {
        assert_eq!(sentences("1. Yes.\n2. Book ahead\n3."), ["1. Yes.\n2. Book ahead", "\n3."]);
    }

    #[test]
    fn a_full_width_stop_needs_no_whitespace() {
        assert_eq!(sentences("大桥全长1500米。它已通车。"), ["大桥全长1500米。", "它已通车。"]);
    }

    #[test]
    fn endless_text_is_cut_by_size() {
        let sizes = |text: String| sentences(&text).iter().map(String::len).collect::<Vec<_>>();
        assert_eq!(sizes("word ".repeat(100)), [324, 176]);
        assert_eq!(sizes("x".repeat(900)), [400, 400, 100]);
        assert_eq!(sizes("桥".repeat(200)), [402, 198]);
    }

    #[test]
    fn the_stable_prefix_leaves_out_what_may_grow() {
        for (sentence, stable) in [
            ("It costs 1,", "It costs"),
            ("It costs 1,000 ", "It costs 1,000"),
            (" Amster", ""),
            ("大桥全长", "大桥全长"),
            ("大桥全长1,", "大桥全长"),
            ("大桥全长１５", "大桥全长"),
            ("型号 是Mk", "型号 是"),
            ("ในปี25", "ในปี"),
        ] {
            assert_eq!(stable_prefix(sentence), stable);
        }
    }
}
