//! Drives a relay as an adapter does, with a model that answers only when it is told to.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};

use super::client::Client;
use super::{SOURCE, WRONG_YEAR};
use crate::chat::Api;
use crate::policy::{ChatRequest, Command, Relay, RequestBody, ResponseHead, Review};
use crate::proto::{Coverage, Report, Span};
use crate::settings::Route;
use crate::telemetry::gateway::{Gap, Via};
use crate::text::sentences;

pub const BYTE_LIMIT: usize = 100_000;

pub struct Gateway {
    relay: Relay,
    now: Instant,
    pub sessions: BTreeMap<usize, Session>,
    sent: Vec<u8>,
}

#[derive(Default)]
pub struct Session {
    text: String,
    has_ended: bool,
    settled: usize,
    is_over: bool,
}

pub struct Outcome {
    pub client: Client,
    /// The result, then the reason if there is one, of each time that the exchange was counted.
    pub counted: Vec<String>,
    /// All that the model has settled, in order.
    pub scored: String,
}

pub fn request(api: Api, route: &Value, body: &Value) -> ChatRequest {
    let route: Route = serde_json::from_value(route.clone()).unwrap();
    let mut request = ChatRequest::new(Via::Proxy, route.into(), "id");
    request.api = Some(api);
    request.set_body(RequestBody::read(body, "", &request.route));
    request
}

pub fn grounded(api: Api, route: &Value) -> ChatRequest {
    request(api, route, &json!({ "messages": [{ "role": "tool", "content": SOURCE }] }))
}

pub fn enforce() -> Value {
    json!({ "policy": "enforce" })
}

pub fn fail_closed() -> Value {
    json!({ "policy": "enforce", "fail_closed": true })
}

pub fn head(is_stream: bool) -> ResponseHead<'static> {
    let content_type =
        if is_stream { "text/event-stream; charset=utf-8" } else { "Application/JSON" };
    ResponseHead { is_success: true, content_type, is_compressed: false, has_body: true }
}

/// Relays a whole body, with a model that keeps up.
pub fn relay(request: ChatRequest, body: &str) -> Outcome {
    run(request, head(!body.starts_with('{')), |gateway| {
        for line in body.split_inclusive('\n') {
            gateway.push(line.as_bytes());
            gateway.score();
        }
        gateway.end();
    })
}

pub fn run(
    request: ChatRequest,
    head: ResponseHead<'_>,
    drive: impl FnOnce(&mut Gateway),
) -> Outcome {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (sent, scored) = metrics::with_local_recorder(&recorder, || {
        let relay = Relay::begin(Review::new(request), head, BYTE_LIMIT)?;
        let mut gateway =
            Gateway { relay, now: Instant::now(), sessions: BTreeMap::new(), sent: Vec::new() };
        gateway.release();
        drive(&mut gateway);
        let scored =
            gateway.sessions.values().map(|session| &session.text[..session.settled]).collect();
        Some((gateway.sent, scored))
    })
    .unwrap_or_default();
    let page = recorder.handle().render();
    let counts = |name: &'static str| page.lines().filter(move |line| line.starts_with(name));
    let lines = counts("spanwatch_gateway_responses").chain(counts("spanwatch_gateway_unchecked"));
    let counted = lines.flat_map(|line| {
        let (labels, count) = line.split_once("\"} ").unwrap();
        vec![labels.rsplit('"').next().unwrap().to_owned(); count.parse().unwrap()]
    });
    Outcome { client: Client::read(sent), counted: counted.collect(), scored }
}

impl Gateway {
    pub fn push(&mut self, bytes: &[u8]) {
        if !self.relay.edits() {
            self.sent.extend(bytes);
        }
        self.relay.push(bytes, self.now);
        self.release();
    }

    /// Ends the body, and lets the model finish.
    pub fn end(&mut self) {
        self.relay.end(self.now);
        self.finish();
    }

    pub fn abort(&mut self) {
        self.relay.abort(self.now);
        self.finish();
    }

    pub fn sent(&self) -> Client {
        Client::read(self.sent.clone())
    }

    pub fn score(&mut self) {
        for (&answer, session) in self.sessions.iter_mut().filter(|(_, session)| !session.is_over) {
            self.relay.review.absorb(answer, Ok(session.report()));
        }
        self.release();
    }

    pub fn break_model(&mut self) {
        for (&answer, session) in self.sessions.iter_mut().filter(|(_, session)| !session.is_over) {
            session.is_over = true;
            self.relay.review.absorb(answer, Err(Gap::Error));
        }
        self.release();
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.relay.review.expire(self.now);
        self.release();
    }

    fn finish(&mut self) {
        self.release();
        // A block ends the other answers, which then need a second turn.
        (0..2).for_each(|_| self.score());
        assert!(self.relay.is_over());
    }

    fn release(&mut self) {
        self.sent.extend(self.relay.release(self.now));
        for command in self.relay.review.take_commands() {
            match command {
                Command::Open(answer) => {
                    assert!(self.sessions.insert(answer, Session::default()).is_none())
                }
                Command::Push(answer, chunk) => {
                    self.sessions.get_mut(&answer).unwrap().text += &chunk
                }
                Command::End(answer) => self.sessions.get_mut(&answer).unwrap().has_ended = true,
            }
        }
    }
}

impl Session {
    fn report(&mut self) -> Report {
        let (text, done) = (&self.text, self.has_ended);
        let from = if done { 0 } else { self.settled };
        self.settled = if done { text.len() } else { sentences(text).pop().unwrap().start };
        self.is_over = done;
        let spans = text[from..self.settled].match_indices(WRONG_YEAR).map(|(byte, year)| {
            let (start, start_byte) =
                (text[..from + byte].chars().count() as u32, (from + byte) as u32);
            let (end, end_byte) = (start + 4, start_byte + 4);
            Span {
                start,
                end,
                start_byte,
                end_byte,
                text: year.into(),
                score: 1.0,
                settled: true,
                ..Span::default()
            }
        });
        Report {
            spans: spans.collect(),
            received_bytes: text.len() as u32,
            settled_bytes: self.settled as u32,
            done,
            coverage: Coverage::Full.into(),
            block_threshold: 0.9,
            ..Report::default()
        }
    }
}
