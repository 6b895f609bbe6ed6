//! Whether the model could read what it judged, so that unread text never looks clean.

use crate::proto::Coverage;
use crate::text::Legibility;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    prompt: Legibility,
    answer: Legibility,
    read_a_sentence: bool,
    /// The byte at which the first sentence of unknown words starts.
    first_unread: Option<usize>,
}

impl Reading {
    pub fn new(prompt: Legibility) -> Self {
        Self { prompt, ..Self::default() }
    }

    pub fn with_sentence(mut self, start_byte: usize, sentence: Legibility) -> Self {
        self.answer += sentence;
        self.read_a_sentence |= !sentence.is_blank() && !sentence.is_mostly_unknown();
        if sentence.hides_words() {
            self.first_unread.get_or_insert(start_byte);
        }
        self
    }

    /// The coverage, and why it is not full.
    pub fn coverage(&self) -> (Coverage, String) {
        let (coverage, what) = if self.answer.is_mostly_unknown() && !self.read_a_sentence {
            (Coverage::None, "the answer".into())
        } else if self.answer.is_mostly_unknown() {
            (Coverage::Partial, "the answer".into())
        } else if let Some(byte) = self.first_unread {
            (Coverage::Partial, format!("the sentence at byte {byte}"))
        } else if self.prompt.is_mostly_unknown() {
            (Coverage::Partial, "the prompt".into())
        } else {
            return (Coverage::Full, String::new());
        };
        (coverage, format!("{what} is mostly unknown to the model's tokenizer"))
    }
}
