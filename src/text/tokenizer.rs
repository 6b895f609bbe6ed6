//! A checkpoint's tokenizer, set up to neither cut nor pad.

use std::ops::Range;
use std::str::FromStr;

use super::Legibility;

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

    /// How much of `text` its `tokens` could stand for.
    pub fn legibility<'a>(
        &self,
        text: &str,
        tokens: impl IntoIterator<Item = &'a Token>,
    ) -> Legibility {
        let unknown = tokens.into_iter().filter(|token| Some(token.id) == self.unknown_id);
        Legibility::new(text, unknown.filter_map(|token| text.get(token.bytes.clone())))
    }

    pub fn highest_id(&self) -> u32 {
        self.inner.get_vocab(true).into_values().max().unwrap_or(0)
    }
}
