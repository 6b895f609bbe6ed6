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

/// What the cap on a pair model's passes left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unread {
    pub prompt_end: bool,
    /// The byte from which the answer has no scores.
    pub answer_from: Option<usize>,
}

impl Unread {
    fn reason(self) -> Option<String> {
        let what = match (self.answer_from, self.prompt_end) {
            (None, false) => return None,
            (None, true) => "the end of the prompt's evidence".into(),
            (Some(byte), false) => format!("the answer from byte {byte}"),
            (Some(byte), true) => {
                format!("the answer from byte {byte}, and the end of the prompt's evidence")
            }
        };
        Some(format!("max_pair_passes leaves out {what}"))
    }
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
    pub fn coverage(&self, unread: Unread) -> (Coverage, String) {
        match (self.legible_coverage(), unread.reason()) {
            (legible, None) => legible,
            ((Coverage::Full, _), Some(cut)) => (Coverage::Partial, cut),
            ((coverage, unknown), Some(cut)) => (coverage, format!("{cut}; {unknown}")),
        }
    }

    fn legible_coverage(&self) -> (Coverage, String) {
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
