//! The limits on one call's input.

use super::Error;
use crate::Settings;
use crate::proto::Start;
use crate::text::Layout;

/// Every report repeats the id, and so does the log.
pub const MAX_REQUEST_ID_BYTES: usize = 256;
const PROMPT_BYTES_UNIT: &str = "bytes (max_prompt_bytes)";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    prompt_bytes: usize,
    prompt_tokens: usize,
    passages: usize,
    answer_bytes: usize,
    message_bytes: usize,
    closed_book_bytes: usize,
    pub(super) pair_passes: usize,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            prompt_bytes: settings.max_prompt_bytes.get() as usize,
            prompt_tokens: settings.max_prompt_tokens.get() as usize,
            answer_bytes: settings.max_answer_bytes.get() as usize,
            passages: settings.max_passages.get() as usize,
            message_bytes: settings.max_message_bytes(),
            closed_book_bytes: settings.closed_book_bytes as usize,
            pair_passes: settings.max_pair_passes.get() as usize,
        }
    }

    pub fn check_answer(&self, bytes: usize) -> Result<(), Error> {
        within(bytes, self.answer_bytes, "answer", "bytes (max_answer_bytes)")
    }

    pub fn message_too_long(&self) -> Error {
        let (what, unit) = ("message is too large: it", "bytes (max_message_bytes)");
        Error::TooLong { what, limit: self.message_bytes, unit }
    }

    pub fn check_request_id(id: &str) -> Result<(), Error> {
        within(id.len(), MAX_REQUEST_ID_BYTES, "request_id", "bytes")
    }

    /// The checks that need no tokenizing. Returns the bytes of the prompt with its context.
    pub fn check_start(&self, start: &Start, history: &[String]) -> Result<usize, Error> {
        if let Some(threshold) = start.threshold.filter(|value| !(0.0..=1.0).contains(value)) {
            return Err(Error::Threshold(threshold));
        }
        within(start.context.len(), self.passages, "context", "passages (max_passages)")?;
        let bytes =
            prompt_bytes(start, history) + start.context.iter().map(String::len).sum::<usize>();
        within(bytes, self.prompt_bytes, "prompt with its context", PROMPT_BYTES_UNIT)?;
        Ok(bytes)
    }

    pub fn check_templated(&self, bytes: usize) -> Result<(), Error> {
        within(bytes, self.prompt_bytes, "prompt in its template", PROMPT_BYTES_UNIT)
    }

    pub fn check_prompt_tokens(&self, tokens: usize, layout: &Layout) -> Result<(), Error> {
        let what = "prompt with its context";
        within(tokens, self.prompt_tokens, what, "tokens (max_prompt_tokens)")?;
        if let Layout::Incremental(layout) = layout
            && let Some(window) = layout.max_prompt_tokens()
        {
            within(tokens, window, what, "tokens (the model's window)")?;
        }
        Ok(())
    }

    /// Whether there is too little evidence to check anything against.
    pub fn is_closed_book(&self, start: &Start, history: &[String]) -> bool {
        start.context.iter().all(|passage| passage.trim().is_empty())
            && prompt_bytes(start, history) < self.closed_book_bytes
    }
}

/// With the blank line after each earlier turn.
fn prompt_bytes(start: &Start, history: &[String]) -> usize {
    start.prompt.len() + history.iter().map(|turn| turn.len() + 2).sum::<usize>()
}

fn within(size: usize, limit: usize, what: &'static str, unit: &'static str) -> Result<(), Error> {
    if size <= limit { Ok(()) } else { Err(Error::TooLong { what, limit, unit }) }
}
