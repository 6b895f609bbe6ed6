//! One HTTP request and its response, as bytes. It holds what they take of the server: a permit,
//! memory and the prompt's cache.

use std::future::pending;
use std::mem;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::Gateway;
use super::scorer::{Scorer, now};
use crate::api::blocking::if_large;
use crate::api::limiter::{Permit, Reservation};
use crate::chat::Api;
use crate::policy::{ChatRequest, Relay, RequestBody, ResponseHead, Review};
use crate::settings::Policy;
use crate::telemetry::gateway::Gap;

pub struct Exchange {
    gateway: Arc<Gateway>,
    stage: Stage,
    /// `None` unless it is being read.
    request: Option<Upload>,
    scorer: Scorer,
    memory: Reservation,
    began: Instant,
    /// When it gives up what it holds, unless more bytes come. `None` once it has.
    expiry: Option<Instant>,
}

struct Upload {
    path: String,
    body: Vec<u8>,
    permit: Permit,
}

enum Stage {
    Awaiting(Box<Review>),
    Relaying(Box<Relay>),
    /// The response is not read.
    Passing,
    /// The client has all that it will get, and whatever the upstream still sends is dropped.
    Over,
}

pub fn is_compressed(content_encoding: &str) -> bool {
    !content_encoding.is_empty() && !content_encoding.eq_ignore_ascii_case("identity")
}

impl Exchange {
    /// The headers that no longer hold of a response that is edited.
    pub const BODY_HEADERS: [&str; 2] = ["content-length", "content-encoding"];

    /// One that is not checked or counted, since it generates nothing.
    pub fn passing(gateway: Arc<Gateway>) -> Self {
        Self {
            stage: Stage::Passing,
            request: None,
            scorer: Scorer::absent(Gap::Request),
            memory: gateway.instance.limiter.reserve(),
            began: Instant::now(),
            expiry: None,
            gateway,
        }
    }

    /// `header` gives the value of one of the request's headers or pseudo-headers, or nothing.
    pub fn checked<'a>(
        gateway: Arc<Gateway>,
        mut request: ChatRequest,
        header: impl Fn(&str) -> &'a str,
    ) -> Self {
        let mut exchange = Self::passing(gateway);
        request.api = Api::of_request(header(":method"), header(":path"));
        request.read_headers(&header);
        if request.is_sampled() && header(":method") == "POST" {
            match exchange.gateway.instance.limiter.acquire() {
                Err(_) => request.grounds = Err(Gap::Overload),
                Ok(_) if is_compressed(header("content-encoding")) => {
                    request.grounds = Err(Gap::Compressed)
                }
                Ok(permit) => {
                    let path = header(":path").into();
                    exchange.request = Some(Upload { path, body: Vec::new(), permit });
                }
            }
        }
        exchange.stage = Stage::Awaiting(Review::new(request).into());
        exchange.expiry = Some(exchange.gateway.instance.limiter.expiry(exchange.began));
        exchange
    }

    /// The policy of its route, if the response that is to come will be read.
    pub fn policy(&self) -> Option<Policy> {
        let Stage::Awaiting(review) = &self.stage else { return None };
        review.request.is_sampled().then_some(review.request.route.policy)
    }

    pub fn reads_request(&self) -> bool {
        self.request.is_some()
    }

    pub fn push_request(&mut self, bytes: &[u8]) {
        self.stay_alive();
        let Some(Upload { body, .. }) = &mut self.request else { return };
        body.extend(bytes);
        if body.len() > self.gateway.byte_limit {
            self.give_up(Gap::TooLong);
        } else if !self.memory.resize(body.len()) {
            self.give_up(Gap::Overload);
        }
    }

    /// Begins to encode the prompt, while the LLM works on its first token.
    pub fn end_request(&mut self) {
        let (Some(upload), Stage::Awaiting(review)) = (self.request.take(), &mut self.stage) else {
            return;
        };
        let (Upload { path, body, permit }, request) = (upload, &mut review.request);
        self.scorer = if_large(body.len(), || {
            request.set_body(RequestBody::parse(&body, &path, &request.route));
            Scorer::start(request, &self.gateway.instance, Some(permit))
        });
        if !self.memory.resize(request.bytes()) {
            self.give_up(Gap::Overload);
        }
    }

    pub fn begin_response(&mut self, head: ResponseHead<'_>) {
        self.stay_alive();
        self.request = None;
        let Some(review) = self.take_awaiting() else { return };
        match Relay::begin(review, head, self.gateway.byte_limit) {
            Some(relay) => self.stage = Stage::Relaying(relay.into()),
            None => self.free(Gap::Request),
        }
    }

    /// Lets a response that has not begun pass unchecked.
    pub fn pass(&mut self, gap: Gap) {
        if let Some(review) = self.take_awaiting() {
            review.pass(gap);
            self.free(gap);
        }
    }

    /// Whether the client gets what [`Self::release`] gives. If not, it gets the body itself, which
    /// should go on before it is pushed here.
    pub fn edits(&self) -> bool {
        match &self.stage {
            Stage::Relaying(relay) => relay.edits(),
            Stage::Awaiting(_) | Stage::Passing => false,
            Stage::Over => true,
        }
    }

    pub fn push_response(&mut self, bytes: &[u8]) {
        self.stay_alive();
        let Stage::Relaying(relay) = &mut self.stage else { return };
        if_large(relay.unread_bytes() + bytes.len(), || relay.push(bytes, now()));
        if !self.memory.resize(relay.review.request.bytes() + relay.buffered_bytes()) {
            relay.stop_reading(Gap::Overload);
        }
    }

    pub fn end_response(&mut self) {
        if let Stage::Relaying(relay) = &mut self.stage {
            if_large(relay.unread_bytes(), || relay.end(now()));
        }
    }

    pub fn abort_response(&mut self) {
        if let Stage::Relaying(relay) = &mut self.stage {
            relay.abort(now());
        }
    }

    /// Whether the provider has finished, though the body may not have.
    pub fn is_complete(&self) -> bool {
        matches!(&self.stage, Stage::Relaying(relay) if relay.review.is_complete())
    }

    /// The bytes that may now be sent.
    pub fn release(&mut self) -> Vec<u8> {
        let Stage::Relaying(relay) = &mut self.stage else { return Vec::new() };
        self.scorer.run_commands(&mut relay.review);
        let bytes = if_large(relay.next_frame_bytes(), || relay.release(now()));
        if relay.is_over() {
            let next = if relay.edits() { Stage::Over } else { Stage::Passing };
            self.finish(next);
        }
        bytes
    }

    /// Whether an edited response has been released to its end.
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Waits until there may be more to release. It may be cancelled.
    pub async fn progress(&mut self) {
        let (stage, scorer, expiry) = (&mut self.stage, &mut self.scorer, self.expiry);
        let scored = async {
            let Stage::Relaying(relay) = stage else { return pending().await };
            scorer.progress(&mut relay.review).await;
        };
        let expired = async {
            let Some(expiry) = expiry else { return pending().await };
            sleep_until(expiry).await;
        };
        tokio::select! {
            () = scored => {}
            () = expired => self.give_up(Gap::Deadline),
        }
    }

    fn stay_alive(&mut self) {
        self.expiry = self.expiry.map(|_| self.gateway.instance.limiter.expiry(self.began));
    }

    fn take_awaiting(&mut self) -> Option<Review> {
        match mem::replace(&mut self.stage, Stage::Passing) {
            Stage::Awaiting(review) => return Some(*review),
            other => self.stage = other,
        }
        None
    }

    /// What is still to come will be unchecked.
    fn give_up(&mut self, gap: Gap) {
        match &mut self.stage {
            Stage::Awaiting(review) => review.request.give_up(gap),
            Stage::Relaying(relay) => relay.stop_reading(gap),
            Stage::Passing | Stage::Over => {}
        }
        self.free(gap);
    }

    fn free(&mut self, gap: Gap) {
        (self.request, self.scorer, self.expiry) = (None, Scorer::absent(gap), None);
        self.memory.resize(0);
    }

    fn finish(&mut self, next: Stage) {
        if let Stage::Relaying(relay) = mem::replace(&mut self.stage, next) {
            mem::replace(&mut self.scorer, Scorer::absent(Gap::Request)).finish(relay.review);
            self.free(Gap::Request);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.finish(Stage::Over);
    }
}
