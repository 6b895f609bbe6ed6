//! One answer of a response: its session, and how much of it may reach the client.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::OptionFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status};

use crate::api::{Prefill, Reports};
use crate::chat::Place;
use crate::proto::{Coverage, Report, Span, SpanKind};
use crate::settings::{Policy, Route};
use crate::telemetry::gateway::Gap;
use crate::text::{Fences, sentences};

/// A byte offset that means the end of the answer, and so compares above every real one.
pub const END: usize = usize::MAX;

pub struct Answer {
    place: Place,
    route: Arc<Route>,
    policy: Policy,
    /// `None` once the text has ended.
    chunks: Option<mpsc::UnboundedSender<String>>,
    /// `None` once the session has ended.
    reports: Option<Reports>,
    text: String,
    fences: Fences,
    /// Counts of bytes that the client waits on, each with the time by which it must be answered.
    owed: VecDeque<(usize, Instant)>,
    /// The bytes that may pass, or [`END`].
    cleared: usize,
    notes: Vec<Note>,
    pub is_blocked: bool,
    pub is_flagged: bool,
    pub gap: Option<Gap>,
}

/// What the policy `annotate` tells the client.
#[derive(Serialize)]
pub struct Note {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unchecked: Option<&'static str>,
}

impl Answer {
    pub fn new(place: Place, route: Arc<Route>, policy: Policy) -> Self {
        let cleared = match policy {
            Policy::Observe => END,
            Policy::Annotate => END - 1,
            Policy::Enforce => 0,
        };
        Self {
            place,
            route,
            policy,
            chunks: None,
            reports: None,
            text: String::new(),
            fences: Fences::default(),
            owed: VecDeque::new(),
            cleared,
            notes: Vec::new(),
            is_blocked: false,
            is_flagged: false,
            gap: None,
        }
    }

    pub fn start(&mut self, prefill: &Prefill) {
        let (sender, chunks) = mpsc::unbounded();
        (self.chunks, self.reports) = (Some(sender), Some(prefill.verify(chunks)));
    }

    /// Returns the bytes of the answer that `chunk` makes up.
    pub fn push(&mut self, chunk: &str) -> Range<usize> {
        let start = self.text.len();
        if let Some(chunks) = &self.chunks {
            // A session that has failed says why in its reports.
            let _ = chunks.unbounded_send(chunk.into());
            self.text.push_str(chunk);
            self.fences.push(chunk);
            self.owe(self.text.len());
        }
        start..start + chunk.len()
    }

    pub fn end(&mut self) {
        if self.chunks.take().is_some() {
            self.owe(END);
        }
    }

    pub fn cleared(&self) -> usize {
        self.cleared
    }

    pub fn is_running(&self) -> bool {
        self.reports.is_some()
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        mem::take(&mut self.notes)
    }

    /// Waits for a report or a deadline. It may be cancelled, and is for a running answer only.
    pub async fn progress(&mut self) {
        let Some(reports) = &mut self.reports else { return };
        let deadline = OptionFuture::from(self.owed.front().map(|&(_, time)| sleep_until(time)));
        tokio::select! {
            biased;
            report = reports.next() => match report {
                Some(Ok(report)) => self.absorb(report),
                Some(Err(status)) => self.abandon(gap_of(&status)),
                None => (self.chunks, self.reports) = (None, None),
            },
            // The session goes on, so that the log still gets its verdict.
            Some(()) = deadline => self.fail(Gap::Deadline),
        }
    }

    /// Ends the session early.
    pub fn abandon(&mut self, gap: Gap) {
        (self.chunks, self.reports) = (None, None);
        self.fail(gap);
    }

    /// Stops waiting for the model: the rest either passes or is blocked.
    pub fn fail(&mut self, gap: Gap) {
        if self.is_blocked {
            return;
        }
        self.gap.get_or_insert(gap);
        if self.is_decided() {
            return;
        }
        self.note(None, Some(gap));
        if self.fails_closed() { self.block() } else { self.clear(END) }
    }

    fn absorb(&mut self, mut report: Report) {
        // A span of a model that tells no kinds apart may be a contradiction, so it stays.
        if self.route.contradictions_only {
            report.spans.retain(|span| span.kind() != SpanKind::Unsupported);
        }
        let answered = if report.done { END } else { report.received_bytes as usize };
        while self.owed.pop_front_if(|(bytes, _)| *bytes <= answered).is_some() {}
        self.is_flagged |= !report.spans.is_empty();
        if report.coverage() != Coverage::Full && self.fails_closed() {
            self.fail(Gap::Coverage);
        } else if report.coverage() != Coverage::Full && report.done {
            self.gap.get_or_insert(Gap::Coverage);
        }
        if self.is_decided() {
            return;
        }
        let threshold = self.route.block_threshold(report.block_threshold);
        if let Some(span) = report.spans.iter().find(|span| self.blocks(span, threshold)) {
            let holds_span = |bytes: &Range<usize>| bytes.contains(&(span.start_byte as usize));
            self.clear(
                sentences(&self.text).into_iter().find(holds_span).unwrap_or_default().start,
            );
            return self.block();
        }
        let settled = if report.done { END } else { report.settled_bytes as usize };
        if report.done || !report.spans.is_empty() {
            self.note(Some(report), None);
        }
        self.clear(settled);
    }

    fn blocks(&self, span: &Span, threshold: f32) -> bool {
        self.policy == Policy::Enforce
            && span.score > threshold
            && !self.fences.covers(span.bytes())
    }

    fn fails_closed(&self) -> bool {
        self.route.fails_closed(self.policy)
    }

    fn is_decided(&self) -> bool {
        self.is_blocked || self.cleared == END
    }

    fn clear(&mut self, bytes: usize) {
        self.cleared = self.cleared.max(bytes);
        if self.cleared == END {
            self.owed.clear();
        }
    }

    fn block(&mut self) {
        self.is_blocked = true;
        self.chunks = None;
        self.owed.clear();
    }

    fn owe(&mut self, bytes: usize) {
        if bytes > self.cleared {
            self.owed.push_back((bytes, Instant::now() + self.route.deadline()));
        }
    }

    fn note(&mut self, report: Option<Report>, gap: Option<Gap>) {
        if self.policy == Policy::Annotate {
            self.notes.push(Note { place: self.place, report, unchecked: gap.map(Gap::label) });
        }
    }
}

fn gap_of(status: &Status) -> Gap {
    match status.code() {
        Code::OutOfRange => Gap::TooLong,
        Code::ResourceExhausted | Code::Unavailable => Gap::Overload,
        _ => Gap::Error,
    }
}
