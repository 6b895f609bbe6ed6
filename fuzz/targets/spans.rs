//! The span builder gives well-formed spans for any tokens and probabilities.

#![no_main]

mod text;

use std::ops::Range;

use arbitrary::Arbitrary;
use spanwatch::fuzzing::{CharacterScores, Flag, Offset, Offsets};
use text::Text;

/// What no span starts or ends with.
const TRIMMED: [char; 8] = [' ', '\t', '\r', '\n', '.', ',', '!', '。'];

#[derive(Arbitrary, Debug)]
struct Input {
    thresholds: [u8; 2],
    sentence: Text,
    /// Repeated until they pass the end of the sentence.
    tokens: Vec<Token>,
}

/// A tokenizer's ranges may overlap, leave gaps, be empty, or split a character.
#[derive(Arbitrary, Debug)]
struct Token {
    step: u8,
    bytes: u8,
    probability: u8,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let sentence = &input.sentence.0;
    let (offsets, tokens) = (Offsets::new(sentence), lay_out(&input.tokens, sentence.len()));
    let likeliest = tokens.iter().map(|&(_, probability)| probability).fold(0.0, f32::max);
    let scores = CharacterScores::new(sentence, &offsets, tokens);
    assert!((0.0..=likeliest).contains(&scores.highest()), "the risk passes every token's");

    let [one, other] = input.thresholds.map(fraction);
    let [loose, strict] = [one.min(other), one.max(other)].map(|threshold| {
        let flags = scores.flags(threshold);
        assert!(flags.is_sorted_by(|a, b| a.range.end.bytes < b.range.start.bytes), "{flags:?}");
        for flag in &flags {
            assert!(threshold < flag.score && flag.score <= scores.highest(), "{flag:?}");
            assert_well_placed(flag, sentence);
        }
        flags
    });
    for flag in &strict {
        let is_kept = loose.iter().any(|wider| holds(wider, bytes(flag)));
        assert!(is_kept, "a lower threshold drops {flag:?}");
    }

    let certain = CharacterScores::new(sentence, &offsets, [(0..sentence.len(), 1.0)]).flags(0.5);
    for (byte, _) in sentence.match_indices(|c: char| c.is_ascii_alphanumeric()) {
        let is_flagged = matches!(&certain[..], [flag] if holds(flag, byte..byte + 1));
        assert!(is_flagged, "a wholly unsupported sentence is not one span: {certain:?}");
    }
});

fn lay_out(tokens: &[Token], sentence_bytes: usize) -> Vec<(Range<usize>, f32)> {
    let laid = tokens.iter().cycle().scan(0, |next, token| {
        let start = *next;
        *next += 1 + usize::from(token.step % 8);
        let bytes = start..start + usize::from(token.bytes % 12);
        (start < sentence_bytes + 8).then_some((bytes, fraction(token.probability)))
    });
    laid.collect()
}

fn assert_well_placed(flag: &Flag, sentence: &str) {
    for Offset { chars, bytes } in [flag.range.start, flag.range.end] {
        let (before, after) = sentence.split_at_checked(bytes).expect("a character starts here");
        assert_eq!(chars, before.chars().count(), "the units disagree in {flag:?}");
        let is_letter = |c: char| c.is_ascii_alphabetic();
        let is_in_word = before.ends_with(is_letter) && after.starts_with(is_letter);
        assert!(!is_in_word, "{flag:?} splits a word");
    }
    let text = &sentence[bytes(flag)];
    assert!(text.contains(char::is_alphanumeric), "{text:?} has no letter or digit");
    assert_eq!(text, text.trim_matches(TRIMMED));
}

fn holds(flag: &Flag, inner: Range<usize>) -> bool {
    bytes(flag).start <= inner.start && inner.end <= bytes(flag).end
}

fn bytes(flag: &Flag) -> Range<usize> {
    flag.range.start.bytes..flag.range.end.bytes
}

fn fraction(byte: u8) -> f32 {
    f32::from(byte) / 255.0
}
