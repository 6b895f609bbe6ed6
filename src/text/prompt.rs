//! What a model reads as evidence, and which part of that is the passages.

use std::ops::Range;

use super::Token;

pub struct PromptText {
    pub text: String,
    /// The bytes of the passages, or of the whole text if there are none.
    pub evidence: Range<usize>,
}

pub struct Prompt {
    pub ids: Vec<u32>,
    /// The tokens of the passages.
    pub evidence: Range<usize>,
}

impl PromptText {
    /// The passages, then the prompt, with a blank line between any two that are not empty.
    pub fn plain(context: &[String], prompt: &str) -> Self {
        let parts = context.iter().map(String::as_str).chain([prompt]);
        let text = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
        let passages = text.len() - prompt.len();
        Self { evidence: 0..if passages == 0 { text.len() } else { passages }, text }
    }

    /// `tokens` are those of the text.
    pub fn to_prompt(&self, tokens: &[Token]) -> Prompt {
        let start = tokens.partition_point(|token| token.bytes.end <= self.evidence.start);
        let end = tokens.partition_point(|token| token.bytes.start < self.evidence.end);
        Prompt { ids: Token::ids(tokens), evidence: start..end.max(start) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_come_first_and_empty_parts_are_left_out() {
        let context = ["one".to_owned(), String::new(), "two".to_owned()];
        let PromptText { text, evidence } = PromptText::plain(&context, "why?");
        assert_eq!((&text[..], &text[evidence]), ("one\n\ntwo\n\nwhy?", "one\n\ntwo\n\n"));
        assert_eq!(PromptText::plain(&context, "").text, "one\n\ntwo");
        assert_eq!(PromptText::plain(&[], "why?").evidence, 0..4);
    }
}
