//! A checkpoint's tokenizer, set up to neither cut nor pad.

use std::ops::Range;
use std::str::FromStr;

use super::{Frame, Legibility};

/// The tokenizer refused a text. Its own message may quote that text, so it is not kept.
#[derive(Debug, thiserror::Error)]
#[error("the model's tokenizer could not read the text")]
pub struct TokenizeError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub id: u32,
    /// Where the token stands in the text that was encoded.
    pub bytes: Range<usize>,
}

impl Token {
    pub fn ids(tokens: &[Self]) -> Vec<u32> {
        tokens.iter().map(|token| token.id).collect()
    }

    /// The indices of those that touch `bytes`.
    pub fn touching(tokens: &[Self], bytes: &Range<usize>) -> Range<usize> {
        let first = tokens.partition_point(|token| token.bytes.end <= bytes.start);
        first..first + tokens[first..].partition_point(|token| token.bytes.start < bytes.end)
    }

    /// The tokens that touch `bytes`, cut to them and counted from their start. A token of a pair
    /// model may lie across the end of a sentence.
    pub fn within(scored: &[(Self, f32)], bytes: &Range<usize>) -> Vec<(Self, f32)> {
        let first = scored.partition_point(|(token, _)| token.bytes.end <= bytes.start);
        let touching =
            scored[first..].iter().take_while(|(token, _)| token.bytes.start < bytes.end);
        let inside = |byte: usize| byte.clamp(bytes.start, bytes.end) - bytes.start;
        let cut = |token: &Self| Self {
            id: token.id,
            bytes: inside(token.bytes.start)..inside(token.bytes.end),
        };
        touching.map(|(token, probability)| (cut(token), *probability)).collect()
    }
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    unknown_id: Option<u32>,
}

impl FromStr for Tokenizer {
    type Err = tokenizers::Error;

    /// Reads the contents of a `tokenizer.json`.
    fn from_str(json: &str) -> Result<Self, Self::Err> {
        let mut inner = tokenizers::Tokenizer::from_str(json)?;
        inner.with_padding(None).with_truncation(None)?;
        let unknown_id = ["<unk>", "[UNK]"].iter().find_map(|name| inner.token_to_id(name));
        Ok(Self { inner, unknown_id })
    }
}

impl Tokenizer {
    /// The tokens of `text`, with no special tokens added.
    pub fn encode(&self, text: &str) -> Result<Vec<Token>, TokenizeError> {
        let encoding = self.inner.encode(text, false).map_err(|_| TokenizeError)?;
        let tokens = encoding.get_ids().iter().zip(encoding.get_offsets());
        Ok(tokens.map(|(&id, &(start, end))| Token { id, bytes: start..end }).collect())
    }

    /// The tokens of `part` alone, with their bytes counted in the whole of `text`.
    pub fn encode_part(&self, text: &str, part: Range<usize>) -> Result<Vec<Token>, TokenizeError> {
        let mut tokens = self.encode(&text[part.clone()])?;
        for Token { bytes, .. } in &mut tokens {
            *bytes = part.start + bytes.start..part.start + bytes.end;
        }
        Ok(tokens)
    }

    /// What the checkpoint's own post-processor puts around two texts. `None` if it does not keep
    /// both, in order.
    pub fn pair_frame(&self) -> Option<Frame> {
        let pair = self.inner.encode(("a", "b"), true).ok()?;
        let (ids, texts) = (pair.get_ids(), pair.get_sequence_ids());
        let tokens_of = |text| {
            let first = texts.iter().position(|&id| id == Some(text))?;
            Some(first..texts.iter().rposition(|&id| id == Some(text))? + 1)
        };
        let (prompt, answer) = (tokens_of(0)?, tokens_of(1)?);
        let separator = ids.get(prompt.end..answer.start)?;
        Some([&ids[..prompt.start], separator, &ids[answer.end..]].map(<[u32]>::to_vec))
    }

    /// Counts the characters of `text` that became the unknown token.
    pub fn legibility<'a>(
        &self,
        text: &str,
        tokens: impl IntoIterator<Item = &'a Token>,
    ) -> Legibility {
        let unknown = tokens.into_iter().filter(|token| Some(token.id) == self.unknown_id);
        Legibility::new(text, unknown.filter_map(|token| text.get(token.bytes.clone())))
    }

    pub fn has_vocabulary_of(&self, other: &Self) -> bool {
        self.inner.get_vocab(true) == other.inner.get_vocab(true)
    }

    pub fn highest_id(&self) -> u32 {
        self.inner.get_vocab(true).into_values().max().unwrap_or(0)
    }
}
