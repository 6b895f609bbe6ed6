//! Checks a call's `Start`, and reads its prompt.

use super::Error;
use crate::Settings;
use crate::model::Detector;
use crate::proto::Start;
use crate::text::{Legibility, prompt_text};

/// Every report repeats the id.
const MAX_REQUEST_ID_BYTES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    prompt_bytes: usize,
    prompt_tokens: usize,
    answer_bytes: usize,
    closed_book_bytes: usize,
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
            closed_book_bytes: settings.closed_book_bytes as usize,
        }
    }

    pub fn check_answer(&self, bytes: usize) -> Result<(), Error> {
        within(bytes, self.answer_bytes, "answer", "bytes (max_answer_bytes)")
    }

    /// The checks that need no tokenizing.
    pub fn check_start(&self, start: &Start, detector: &Detector) -> Result<(), Error> {
        if let Some(threshold) = start.threshold.filter(|value| !(0.0..=1.0).contains(value)) {
            return Err(Error::Threshold(threshold));
        }
        if !start.model.is_empty() && start.model != detector.name {
            return Err(Error::UnknownModel { loaded: detector.name.clone() });
        }
        within(start.request_id.len(), MAX_REQUEST_ID_BYTES, "request_id", "bytes")?;
        let bytes = start.prompt.len() + start.context.iter().map(String::len).sum::<usize>();
        within(bytes, self.prompt_bytes, "prompt with its context", "bytes (max_prompt_bytes)")
    }

    /// The prompt's token ids, and the options. A long prompt is too slow for an async thread.
    pub fn read_start(
        &self,
        start: Start,
        detector: &Detector,
    ) -> Result<(Vec<u32>, Options), Error> {
        let text = prompt_text(&start.context, &start.prompt);
        let tokens = detector.tokenizer.encode(&text)?;
        let what = "prompt with its context";
        within(tokens.len(), self.prompt_tokens, what, "tokens (max_prompt_tokens)")?;
        if let Some(window) = detector.layout.max_prompt_tokens() {
            within(tokens.len(), window, what, "tokens (the model's window)")?;
        }
        let has_context = start.context.iter().any(|passage| !passage.trim().is_empty());
        let options = Options {
            threshold: start.threshold.unwrap_or(detector.threshold),
            request_id: start.request_id,
            token_scores: start.token_scores,
            settled_only: start.settled_only,
            closed_book: !has_context && start.prompt.len() < self.closed_book_bytes,
            prompt_legibility: detector.tokenizer.legibility(&text, &tokens),
        };
        Ok((tokens.iter().map(|token| token.id).collect(), options))
    }
}

fn within(size: usize, limit: usize, what: &'static str, unit: &'static str) -> Result<(), Error> {
    if size <= limit { Ok(()) } else { Err(Error::TooLong { what, limit, unit }) }
}
