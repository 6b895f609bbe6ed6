//! From the probabilities of a text's tokens to the flags of each of its sentences.

use std::ops::Range;

use super::{CharacterScores, Flag, Offset, Offsets, Token};

pub struct JudgedSentence {
    pub bytes: Range<usize>,
    /// With their bytes counted from the sentence's start.
    pub tokens: Vec<Token>,
    /// With their offsets counted from the text's start.
    pub flags: Vec<Flag>,
    /// The highest score of any character.
    pub risk: f32,
}

/// `sentences` must tile the start of `text`, and `scored` are its tokens with their probabilities.
pub fn judge_sentences(
    text: &str,
    sentences: Vec<Range<usize>>,
    scored: &[(Token, f32)],
    threshold: f32,
) -> impl Iterator<Item = JudgedSentence> {
    let mut start = Offset::default();
    sentences.into_iter().map(move |bytes| {
        let (sentence, own) = (&text[bytes.clone()], Token::within(scored, &bytes));
        let offsets = Offsets::new(sentence);
        let ranges = own.iter().map(|(token, probability)| (token.bytes.clone(), *probability));
        let scores = CharacterScores::new(sentence, &offsets, ranges);
        let moved =
            |Flag { range, score }| Flag { range: start + range.start..start + range.end, score };
        let flags = scores.flags(threshold).into_iter().map(moved).collect();
        start = start + Offset::end_of(sentence);
        let tokens = own.into_iter().map(|(token, _)| token).collect();
        JudgedSentence { bytes, tokens, flags, risk: scores.highest() }
    })
}
