//! What a model reads as evidence, and which part of that is the passages.

use std::ops::Range;

use super::{Layout, Token, TokenizeError, Tokenizer};

const SEPARATOR: &str = "\n\n";

pub struct PromptText {
    pub text: String,
    /// The bytes of the passages, or of the whole text if there are none.
    pub evidence: Range<usize>,
    /// The bytes of each passage and of the prompt. A template's text has none.
    pub parts: Vec<Range<usize>>,
}

#[derive(Clone, Default)]
pub struct Prompt {
    pub ids: Vec<u32>,
    /// The tokens of the passages.
    pub evidence: Range<usize>,
    /// The tokens, in order, at which a new window must start.
    pub cuts: Vec<usize>,
}

impl Prompt {
    /// The runs of tokens between the cuts.
    pub fn parts(&self) -> impl Iterator<Item = &[u32]> {
        let cuts = || self.cuts.iter().copied();
        let bounds = [0].into_iter().chain(cuts()).zip(cuts().chain([self.ids.len()]));
        bounds.map(|(start, end)| &self.ids[start..end])
    }
}

impl PromptText {
    /// The passages, then the prompt, with a blank line between any two that are not empty.
    pub fn plain(context: &[String], prompt: &str) -> Self {
        let (mut text, mut parts) = (String::new(), Vec::new());
        for part in context.iter().map(String::as_str).chain([prompt]).filter(|it| !it.is_empty()) {
            text.push_str(if text.is_empty() { "" } else { SEPARATOR });
            parts.push(text.len()..text.len() + part.len());
            text.push_str(part);
        }
        let passages = text.len() - prompt.len();
        Self { evidence: 0..if passages == 0 { text.len() } else { passages }, text, parts }
    }

    /// The prompt as `layout` reads it, and its tokens with their bytes in the text.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        layout: &Layout,
    ) -> Result<(Prompt, Vec<Token>), TokenizeError> {
        let (mut tokens, mut cuts) = (Vec::new(), Vec::new());
        if layout.is_aligned() {
            for part in &self.parts {
                cuts.push(tokens.len());
                tokens.extend(tokenizer.encode_part(&self.text, part.clone())?);
            }
        } else {
            tokens = tokenizer.encode(&self.text)?;
        }
        let evidence = Token::touching(&tokens, &self.evidence);
        Ok((Prompt { ids: Token::ids(&tokens), evidence, cuts }, tokens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_come_first_and_empty_parts_are_left_out() {
        let context = ["one".to_owned(), String::new(), "two".to_owned()];
        let PromptText { text, evidence, parts } = PromptText::plain(&context, "why?");
        assert_eq!((&text[..], &text[evidence]), ("one\n\ntwo\n\nwhy?", "one\n\ntwo\n\n"));
        assert_eq!(parts, [0..3, 5..8, 10..14]);
        assert_eq!(PromptText::plain(&context, "").text, "one\n\ntwo");
        assert_eq!(PromptText::plain(&[], "why?").evidence, 0..4);
    }
}
