//! Batches of a fixed sentence, with which a model is checked and warmed up.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Detector;
use crate::device::{Batch, Placement, Region, Segment};
use crate::text::{Layout, Token};

const SENTENCE: &str = "The bridge opened in 1931.";
/// Few enough for the smallest CUDA graph, even twice over.
const SHORT_TOKENS: usize = 12;

pub struct Probe<'a> {
    detector: &'a Detector,
    ids: Vec<u32>,
}

impl<'a> Probe<'a> {
    pub fn new(detector: &'a Detector) -> Result<Self> {
        let ids = Token::ids(&detector.tokenizer.encode(SENTENCE)?);
        ensure!(!ids.is_empty(), "its tokenizer gives no tokens for a sentence");
        Ok(Self { detector, ids })
    }

    /// A short prompt and answer, whose keys go to the cache from `first_byte` on.
    pub fn sentence(&self, mut first_byte: usize) -> Batch {
        Batch::new(self.exchange(SHORT_TOKENS, &mut first_byte))
    }

    /// A batch of about this many tokens, and the bytes of cache that it needs.
    pub fn full_step(&self, tokens: usize) -> (Batch, usize) {
        let (mut segments, mut bytes, mut left) = (Vec::new(), 0, tokens);
        while left > 0 {
            let exchange = self.exchange(left.div_ceil(2).max(SHORT_TOKENS), &mut bytes);
            left = left.saturating_sub(exchange.iter().map(|segment| segment.ids.len()).sum());
            segments.extend(exchange);
        }
        (Batch::new(segments), bytes)
    }

    /// A prompt and an answer of at most `tokens` each. `next_byte` moves past their regions.
    fn exchange(&self, tokens: usize, next_byte: &mut usize) -> Vec<Segment> {
        let ids = |count| self.ids.iter().copied().cycle().take(count).collect::<Arc<_>>();
        let layout = match &self.detector.layout {
            Layout::Incremental(layout) => layout,
            Layout::Pair(layout) => {
                let (ids, first_position) =
                    (ids(layout.window().min(2 * tokens)), layout.first_position());
                return vec![Segment {
                    ids,
                    first_position,
                    placement: None,
                    scored: true,
                    wants_evidence: false,
                }];
            }
        };
        let mut region = |slots: usize| {
            let first_byte = *next_byte;
            *next_byte += slots * self.detector.slot_bytes();
            Region { first_byte, slots }
        };
        // The answer's region comes first, so that the two are not read as one range.
        let page = region(tokens.min(layout.block_tokens()));
        let window = region(tokens.min(layout.window_tokens()));
        let prompt = Segment {
            ids: ids(window.slots),
            first_position: layout.first_position(),
            placement: Some(Placement::alone(window)),
            scored: false,
            wants_evidence: false,
        };
        let answer = Segment {
            ids: ids(page.slots),
            first_position: layout.answer_position(window.slots),
            placement: Some(Placement { context: [window].into(), region: page, first_slot: 0 }),
            scored: true,
            wants_evidence: false,
        };
        vec![prompt, answer]
    }
}
