//! Checks a call's `Start`, and reads its prompt.

use std::time::Instant;

use super::Error;
use crate::model::Detector;
use crate::proto::Start;
use crate::text::{Language, Layout, Legibility, Prompt};
use crate::{Settings, telemetry};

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

/// How one answer is to be judged and reported.
#[derive(Debug)]
pub struct Options {
    pub threshold: f32,
    pub request_id: String,
    pub token_scores: bool,
    pub settled_only: bool,
    pub closed_book: bool,
    pub prompt_legibility: Legibility,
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

    /// The checks that need no tokenizing.
    pub fn check_start(&self, start: &Start) -> Result<(), Error> {
        if let Some(threshold) = start.threshold.filter(|value| !(0.0..=1.0).contains(value)) {
            return Err(Error::Threshold(threshold));
        }
        within(start.context.len(), self.passages, "context", "passages (max_passages)")?;
        let bytes = start.prompt.len() + start.context.iter().map(String::len).sum::<usize>();
        within(bytes, self.prompt_bytes, "prompt with its context", PROMPT_BYTES_UNIT)
    }

    /// The prompt's tokens, and the options. A long prompt is too slow for an async thread.
    pub fn read_start(
        &self,
        start: Start,
        detector: &Detector,
    ) -> Result<(Prompt, Options), Error> {
        let language = Language::from(&start.language);
        let prompt = detector.prompt_text(&language, &start.context, &start.prompt);
        // A template numbers even empty passages, so it can make much text of none.
        if detector.has_templates() {
            within(
                prompt.text.len(),
                self.prompt_bytes,
                "prompt in its template",
                PROMPT_BYTES_UNIT,
            )?;
        }
        let began = Instant::now();
        let tokens = detector.tokenizer.encode(&prompt.text)?;
        telemetry::record_tokenize("prompt", began.elapsed());
        let what = "prompt with its context";
        within(tokens.len(), self.prompt_tokens, what, "tokens (max_prompt_tokens)")?;
        if let Layout::Incremental(layout) = &detector.layout
            && let Some(window) = layout.max_prompt_tokens()
        {
            within(tokens.len(), window, what, "tokens (the model's window)")?;
        }
        let has_context = start.context.iter().any(|passage| !passage.trim().is_empty());
        let options = Options {
            threshold: start.threshold.unwrap_or(detector.threshold),
            request_id: start.request_id,
            token_scores: start.token_scores,
            settled_only: start.settled_only,
            closed_book: !has_context && start.prompt.len() < self.closed_book_bytes,
            prompt_legibility: detector.tokenizer.legibility(&prompt.text, &tokens),
        };
        Ok((prompt.to_prompt(&tokens), options))
    }
}

fn within(size: usize, limit: usize, what: &'static str, unit: &'static str) -> Result<(), Error> {
    if size <= limit { Ok(()) } else { Err(Error::TooLong { what, limit, unit }) }
}
