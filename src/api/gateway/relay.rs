//! A response's body on its way to the client: read by a review, and held back for its decisions.

use std::collections::VecDeque;

use serde_json::json;

use super::review::{Decision, Fragment, Review};
use crate::chat::{self, Event, Format, Frame, Splitter};
use crate::settings::Policy;
use crate::telemetry::gateway::Gap;

/// The field that `annotate` adds. Clients reject unknown events, but keep unknown fields.
const NOTES_KEY: &str = "spanwatch";

pub struct Relay {
    review: Review,
    splitter: Splitter,
    /// The provider's API, once a payload has shown which it is.
    format: Option<Box<dyn Format>>,
    held: VecDeque<Held>,
    held_bytes: usize,
    byte_limit: usize,
    has_ended: bool,
}

struct Held {
    frame: Frame,
    /// One for each of the format's texts in the frame.
    texts: Vec<Option<Fragment>>,
    endings: Vec<Fragment>,
    /// It cannot be read, and the route fails closed.
    is_refused: bool,
}

impl Held {
    fn fragments(&self) -> impl Iterator<Item = &Fragment> {
        self.texts.iter().flatten().chain(&self.endings)
    }
}

impl Relay {
    pub fn new(review: Review, splitter: Splitter, byte_limit: usize) -> Self {
        let held = VecDeque::new();
        Self { review, splitter, format: None, held, held_bytes: 0, byte_limit, has_ended: false }
    }

    /// Whether the client gets what [`Self::release`] gives. If not, it gets the body itself.
    pub fn edits(&self) -> bool {
        self.review.policy() != Policy::Observe
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for frame in self.splitter.push(bytes) {
            self.read(frame);
        }
    }

    pub fn end(&mut self) {
        if let Some(frame) = self.splitter.finish() {
            self.read(frame);
        }
        if self.format.is_none() {
            self.review.miss(Gap::Format);
        }
        self.review.end_all();
        self.has_ended = true;
    }

    /// The bytes that may now be sent.
    pub fn release(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(next) = self.held.front() {
            let decision = if next.is_refused {
                Decision::Block
            } else {
                self.review.decide(next.fragments())
            };
            if decision == Decision::Wait && self.held_bytes > self.byte_limit {
                self.review.fail(Gap::TooLong);
                continue;
            }
            let Some(next) = self.held.pop_front_if(|_| decision != Decision::Wait) else { break };
            self.held_bytes -= next.frame.raw.len();
            bytes.extend(if decision == Decision::Pass {
                self.pass(next)
            } else {
                self.block(next)
            });
        }
        bytes
    }

    /// Whether the client has all that it will get.
    pub fn is_over(&self) -> bool {
        self.has_ended && self.held.is_empty()
    }

    /// Waits until there may be more to release. It may be cancelled.
    pub async fn progress(&mut self) {
        self.review.progress().await;
    }

    pub fn close(self) {
        self.review.close();
    }

    fn read(&mut self, frame: Frame) {
        let mut held = Held { frame, texts: Vec::new(), endings: Vec::new(), is_refused: false };
        if let (None, Event::Json { payload, .. }) = (&self.format, &held.frame.event) {
            self.format = chat::recognize(payload);
        }
        let review = &mut self.review;
        match (&mut held.frame.event, &self.format) {
            (Event::Json { payload, .. }, Some(format)) => {
                let texts = format.texts(payload).into_iter();
                held.texts = texts.map(|(place, text)| review.push(place, text)).collect();
                held.endings = if self.splitter.is_stream() {
                    format.endings(payload).into_iter().filter_map(|at| review.end(at)).collect()
                } else {
                    review.end_all()
                };
            }
            (event @ (Event::NotJson | Event::TooLong), format) => {
                let gap = if *event == Event::TooLong { Gap::TooLong } else { Gap::Format };
                // Blocking needs a known format, since the response must end as its provider would
                // end it.
                held.is_refused = review.miss(gap) == Decision::Block && format.is_some();
                if gap == Gap::TooLong {
                    review.fail(gap);
                }
            }
            (Event::Done, _) => held.endings = review.end_all(),
            _ => {}
        }
        if self.edits() {
            self.held_bytes += held.frame.raw.len();
            self.held.push_back(held);
        }
    }

    fn pass(&mut self, held: Held) -> Vec<u8> {
        // Notes go only on events with answer text or its end, since clients drop others, such as
        // pings.
        let can_carry_notes = held.fragments().next().is_some();
        let Frame { raw, mut event } = held.frame;
        let (Event::Json { payload, .. }, Some(format)) = (&mut event, &mut self.format) else {
            return raw;
        };
        format.note_sent(payload);
        let notes = if can_carry_notes { self.review.take_notes() } else { Vec::new() };
        if notes.is_empty() {
            return raw;
        }
        chat::set(payload, NOTES_KEY, json!(notes));
        self.splitter.encode(&event)
    }

    /// Returns the part of this frame that may pass, followed by the provider's filtered ending.
    fn block(&mut self, held: Held) -> Vec<u8> {
        let Held { frame: Frame { mut event, .. }, texts: fragments, .. } = held;
        let mut events = Vec::new();
        if let Some(format) = &mut self.format {
            if let (Event::Json { payload, .. }, false) = (&mut event, fragments.is_empty()) {
                let mut cut = Vec::new();
                for ((place, text), fragment) in format.texts(payload).into_iter().zip(fragments) {
                    let cleared = fragment.map_or(0, |fragment| self.review.cleared(&fragment));
                    cut.extend((cleared < text.len()).then_some(place));
                    text.truncate(text.floor_char_boundary(cleared));
                }
                cut.dedup();
                format.mend(payload, &cut);
                format.note_sent(payload);
                events.push(event);
            }
            if self.splitter.is_stream() {
                events.extend(format.filtered_ending());
            }
        }
        self.review.block();
        self.held.clear();
        self.has_ended = true;
        events.iter().flat_map(|event| self.splitter.encode(event)).collect()
    }
}
