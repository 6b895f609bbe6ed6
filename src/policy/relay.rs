//! A response's body on its way to the client: read by a review, and held back for its decisions.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::Value;

use super::cut::Cut;
use super::review::{Decision, Fragment, Review};
use crate::chat::{self, Api, DONE_EVENT, Data, Event, Format, Frame, Splitter, Text, json};
use crate::settings::Policy;
use crate::telemetry::gateway::Gap;

/// The field that `annotate` adds. Clients reject unknown events, but keep unknown fields.
const NOTES_KEY: &str = "spanwatch";

/// What a response's status and headers say.
#[derive(Clone, Copy)]
pub struct ResponseHead<'a> {
    pub is_success: bool,
    pub content_type: &'a str,
    pub is_compressed: bool,
    pub has_body: bool,
}

pub struct Relay {
    pub review: Review,
    splitter: Splitter,
    /// The provider's API, once a payload has shown which it is.
    format: Option<(Api, Box<dyn Format>)>,
    held: VecDeque<Held>,
    held_bytes: usize,
    /// Of the texts and arguments that have been read, which are kept too.
    text_bytes: usize,
    /// On each of those two, and on one frame.
    byte_limit: usize,
    has_ended: bool,
}

struct Held {
    frame: Frame,
    fragments: Vec<Fragment>,
    is_error: bool,
}

impl Relay {
    /// `None` if the response is to pass unread, which is then counted.
    pub fn begin(review: Review, head: ResponseHead<'_>, byte_limit: usize) -> Option<Self> {
        let request = &review.request;
        let media_type = head.content_type.split(';').next().unwrap_or_default().trim();
        let is_stream = match media_type.to_ascii_lowercase().as_str() {
            "text/event-stream" => Some(true),
            "application/json" => Some(false),
            // Clients go by what they asked for, whatever the header says.
            _ => request.api.map(|_| request.asks_for_stream),
        };
        let can_refuse = request.fails_closed() && request.api.is_some();
        let gap = match is_stream {
            _ if !head.is_success => Gap::Upstream,
            _ if head.is_compressed && !can_refuse => Gap::Compressed,
            Some(is_stream) if head.has_body => {
                let mut relay = Self {
                    review: review.begin()?,
                    splitter: Splitter::new(is_stream, byte_limit),
                    format: None,
                    held: VecDeque::new(),
                    held_bytes: 0,
                    text_bytes: 0,
                    byte_limit,
                    has_ended: false,
                };
                if head.is_compressed {
                    relay.stop_reading(Gap::Compressed);
                }
                return Some(relay);
            }
            _ => Gap::Format,
        };
        review.pass(gap);
        None
    }

    /// Whether the client gets what [`Self::release`] gives. If not, it gets the body itself.
    pub fn edits(&self) -> bool {
        self.review.request.policy() != Policy::Observe
    }

    /// The bytes that wait for the end of their frame.
    pub fn unread_bytes(&self) -> usize {
        self.splitter.pending_bytes()
    }

    pub fn next_frame_bytes(&self) -> usize {
        self.held.front().map_or(0, |held| held.frame.raw.len())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.held_bytes + self.unread_bytes()
    }

    pub fn push(&mut self, bytes: &[u8], now: Instant) {
        if self.has_ended {
            return;
        }
        for frame in self.splitter.push(bytes) {
            self.read(frame, now);
        }
        if self.text_bytes > self.byte_limit {
            self.stop_reading(Gap::TooLong);
        }
    }

    /// The body has ended.
    pub fn end(&mut self, now: Instant) {
        if let Some(frame) = self.splitter.finish().filter(|_| !self.has_ended) {
            self.read(frame, now);
        }
        if self.format.is_none() {
            self.review.miss(Gap::Format);
        }
        self.review.end_all(now);
        self.has_ended = true;
    }

    /// The body has broken off.
    pub fn abort(&mut self, now: Instant) {
        self.review.read(Event::Error, now);
        self.end(now);
    }

    /// Gives up on all that is undecided or still to come.
    pub fn stop_reading(&mut self, gap: Gap) {
        let frame = self.splitter.skip_rest();
        let fragments = Vec::from_iter(self.skip(gap));
        self.hold(Held { frame, fragments, is_error: false });
    }

    /// The bytes that may now be sent.
    pub fn release(&mut self, now: Instant) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(next) = self.held.front() {
            let mut decision = self.review.decide(&next.fragments);
            if decision == Decision::Wait && self.held_bytes > self.byte_limit {
                self.review.fail(Gap::TooLong);
                decision = self.review.decide(&next.fragments);
            }
            let Some(next) = self.held.pop_front_if(|_| decision != Decision::Wait) else { break };
            self.held_bytes -= next.frame.raw.len();
            bytes.extend(if decision == Decision::Pass {
                self.pass(next)
            } else {
                self.block(next, now)
            });
        }
        bytes
    }

    /// Whether the client has all that it will get.
    pub fn is_over(&self) -> bool {
        self.has_ended && self.held.is_empty()
    }

    fn read(&mut self, frame: Frame, now: Instant) {
        let is_error = frame.name.as_deref() == Some("error")
            || matches!(&frame.data, Data::Json { payload, .. } if chat::is_error(payload));
        let mut fragments = Vec::new();
        match &frame.data {
            Data::Json { payload, .. } => {
                for event in self.events(payload) {
                    self.text_bytes += match &event {
                        Event::Text(Text { text, .. }) | Event::Call { arguments: text, .. } => {
                            text.len() + 1
                        }
                        _ => 0,
                    };
                    match event {
                        Event::Unknown if is_error => {}
                        Event::Unknown => fragments.extend(self.miss(Gap::Format)),
                        event => fragments.extend(self.review.read(event, now)),
                    }
                }
            }
            Data::NotJson if !is_error => fragments.extend(self.miss(Gap::Format)),
            Data::Skipped => fragments.extend(self.skip(Gap::TooLong)),
            Data::NotJson | Data::Done | Data::Filler => {}
        }
        if is_error {
            fragments.extend(self.review.read(Event::Error, now));
        } else if frame.data == Data::Done || !self.splitter.is_stream() {
            fragments.extend(self.review.end_all(now));
        }
        self.hold(Held { frame, fragments, is_error });
    }

    fn events(&mut self, payload: &Value) -> Vec<Event> {
        if self.format.is_none() {
            self.format = Api::of_payload(payload).map(|api| (api, api.format()));
        }
        match &mut self.format {
            Some((_, format)) => format.read(payload),
            None => Vec::from_iter(chat::holds_text(payload).then_some(Event::Unknown)),
        }
    }

    /// Nothing can be refused of a response that is in no chat API's format and answers no chat
    /// request, such as embeddings.
    fn miss(&mut self, gap: Gap) -> Option<Fragment> {
        let is_chat = self.format.is_some() || self.review.request.api.is_some();
        self.review.miss(gap).filter(|_| is_chat)
    }

    fn skip(&mut self, gap: Gap) -> Option<Fragment> {
        self.review.fail(gap);
        self.miss(gap)
    }

    fn hold(&mut self, held: Held) {
        if self.edits() {
            self.held_bytes += held.frame.raw.len();
            self.held.push_back(held);
        }
    }

    fn pass(&mut self, Held { frame, fragments, .. }: Held) -> Vec<u8> {
        let (Data::Json { text, payload }, Some((_, format))) = (&frame.data, &mut self.format)
        else {
            return frame.raw;
        };
        format.note_sent(payload);
        // Notes go only on events with an answer or its end, since clients drop others, such as pings.
        let can_carry_notes =
            !fragments.is_empty() && self.review.request.policy() == Policy::Annotate;
        if can_carry_notes && let Some(noted) = self.with_notes(text) {
            return self.splitter.encode(frame.name.as_deref(), &noted);
        }
        frame.raw
    }

    fn with_notes(&mut self, payload: &str) -> Option<String> {
        let notes = self.review.take_notes();
        (!notes.is_empty()).then(|| json::with_field(payload, NOTES_KEY, &notes))
    }

    /// Returns what may pass of this frame, and then the response's ending.
    fn block(&mut self, held: Held, now: Instant) -> Vec<u8> {
        let cut = Cut::new(&self.review, &held.fragments);
        // A client retries on a provider's error, so no refusal may take its place.
        let is_filtered = !self.review.has_upstream_failed();
        let mut bytes = if self.splitter.is_stream() {
            self.end_stream(&cut, is_filtered)
        } else if is_filtered {
            let whole = cut.whole(self.writer().1, &held.frame.data);
            self.with_notes(&whole).unwrap_or(whole).into_bytes()
        } else {
            Vec::new()
        };
        let error = [held].into_iter().chain(self.held.drain(..)).find(|held| held.is_error);
        bytes.extend(error.into_iter().flat_map(|held| self.without_answers(held.frame)));
        self.review.block(now);
        (self.held_bytes, self.has_ended) = (0, true);
        bytes
    }

    fn end_stream(&mut self, cut: &Cut, is_filtered: bool) -> Vec<u8> {
        let (api, format) = self.writer();
        let mut events = cut.last_events(format);
        if is_filtered {
            events.extend(format.write_filtered());
        }
        let mut bytes = Vec::new();
        for event in events {
            let text = event.to_string();
            let text = self.with_notes(&text).unwrap_or(text);
            bytes.extend(self.splitter.encode(event["type"].as_str(), &text));
        }
        if is_filtered && api == Api::Completions {
            bytes.extend(DONE_EVENT.as_bytes());
        }
        bytes
    }

    /// If no payload has shown the API, the request's is taken.
    fn writer(&mut self) -> (Api, &mut dyn Format) {
        let assumed = self.review.request.api.unwrap_or(Api::Completions);
        let (api, format) = self.format.get_or_insert_with(|| (assumed, assumed.format()));
        (*api, format.as_mut())
    }

    fn without_answers(&self, error: Frame) -> Vec<u8> {
        let Data::Json { text, mut payload } = error.data else { return error.raw };
        chat::remove_answers(&mut payload);
        self.splitter.encode(error.name.as_deref(), &json::rewritten(&text, &payload))
    }
}
