//! One answer of a response, and how much of it may reach the client.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::answer_text::AnswerText;
use super::note::Note;
use super::review::Decision;
use crate::chat::Text;
use crate::proto::{Coverage, Report, Span, SpanKind};
use crate::settings::{Policy, Route};
use crate::telemetry::gateway::Gap;
use crate::text::{Cutter, Fences};

/// A byte offset that means the end of the answer, and so compares above every real one.
pub const END: usize = usize::MAX;

/// Offsets in its fields are bytes of the text that the model scores.
pub struct Answer {
    route: Arc<Route>,
    policy: Policy,
    text: AnswerText,
    fences: Fences,
    cutter: Cutter,
    sentence_starts: Vec<usize>,
    /// Counts of bytes that the client waits on, each with the time by which it must be answered.
    owed: VecDeque<(usize, Instant)>,
    /// How far the model has settled, or [`END`].
    settled: usize,
    /// Spans that block, unless the code fence around them is closed.
    suspects: VecDeque<Range<usize>>,
    /// How much may pass, or [`END`].
    cleared: usize,
    notes: Vec<Note>,
    pub is_blocked: bool,
    pub is_flagged: bool,
    pub gap: Option<Gap>,
}

impl Answer {
    pub fn new(route: Arc<Route>, policy: Policy) -> Self {
        let cleared = match policy {
            Policy::Observe => END,
            Policy::Annotate => END - 1,
            Policy::Enforce => 0,
        };
        Self {
            route,
            policy,
            text: AnswerText::default(),
            fences: Fences::default(),
            cutter: Cutter::default(),
            sentence_starts: vec![0],
            owed: VecDeque::new(),
            settled: 0,
            suspects: VecDeque::new(),
            cleared,
            notes: Vec::new(),
            is_blocked: false,
            is_flagged: false,
            gap: None,
        }
    }

    /// Returns the written bytes that `text` makes up, and what the model is to score next.
    pub fn push(&mut self, text: &Text, now: Instant) -> (Range<usize>, String) {
        let (bytes, chunk) = self.text.push(text);
        self.read(&chunk, now);
        (bytes, chunk)
    }

    /// Returns the last text for the model.
    pub fn end(&mut self, now: Instant) -> String {
        let chunk = self.text.finish();
        self.read(&chunk, now);
        self.fences.finish();
        if self.has_text() {
            self.owe(END, now);
        } else {
            self.settled = END;
        }
        self.advance();
        chunk
    }

    /// Whether it has more than reasoning.
    pub fn has_text(&self) -> bool {
        self.text.scored_bytes() > 0
    }

    /// Decides on the written text before `end`, which may be [`END`].
    pub fn decide(&self, end: usize) -> Decision {
        let cleared =
            if end == END { self.cleared } else { self.text.written_before(self.cleared) };
        if end <= cleared {
            Decision::Pass
        } else if self.is_blocked {
            Decision::Block
        } else {
            Decision::Wait
        }
    }

    /// What may pass of these written bytes.
    pub fn cleared_text(&self, bytes: &Range<usize>) -> &str {
        let end = self.text.written_before(self.cleared).clamp(bytes.start, bytes.end);
        self.text.written(bytes.start..end)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.owed.front().map(|&(_, time)| time)
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        mem::take(&mut self.notes)
    }

    /// Stops waiting for the model: the rest either passes or is blocked.
    pub fn fail(&mut self, gap: Gap) {
        if self.is_blocked || self.settled == END {
            return;
        }
        self.gap.get_or_insert(gap);
        if self.is_decided() {
            return;
        }
        if self.policy == Policy::Annotate {
            self.notes.extend(self.text.parts().map(|(place, _)| Note::unchecked(place, gap)));
        }
        if self.fails_closed() { self.block() } else { self.clear(END) }
    }

    pub fn absorb(&mut self, mut report: Report) {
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
        self.settled = if report.done { END } else { report.settled_bytes as usize };
        if self.is_decided() {
            return;
        }
        if self.policy == Policy::Enforce {
            let threshold = self.route.block_threshold(report.block_threshold);
            self.suspects
                .extend(report.spans.iter().filter(|it| it.score > threshold).map(Span::bytes));
        } else {
            self.notes.extend(Note::of_report(report, &self.text));
        }
        self.advance();
    }

    fn read(&mut self, chunk: &str, now: Instant) {
        if chunk.is_empty() {
            return;
        }
        let start = self.text.scored_bytes() - chunk.len();
        let cuts = chunk.char_indices().filter(|&(_, next)| self.cutter.cuts_before(next));
        self.sentence_starts.extend(cuts.map(|(byte, _)| start + byte));
        self.fences.push(chunk);
        self.owe(self.text.scored_bytes(), now);
        self.advance();
    }

    /// Clears what has settled, up to the sentence of the first span that may block.
    fn advance(&mut self) {
        if self.is_decided() {
            return;
        }
        while self
            .suspects
            .pop_front_if(|it| self.fences.covers(it.clone()) == Some(true))
            .is_some()
        {}
        let Some(first) = self.suspects.front().cloned() else { return self.clear(self.settled) };
        let sentence = self.sentence_starts.partition_point(|&start| start <= first.start) - 1;
        self.clear(self.sentence_starts[sentence]);
        if self.fences.covers(first) == Some(false) {
            self.block();
        }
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
        self.owed.clear();
    }

    fn owe(&mut self, bytes: usize, now: Instant) {
        if bytes > self.cleared && !self.is_blocked {
            self.owed.push_back((bytes, now + self.route.deadline()));
        }
    }
}
