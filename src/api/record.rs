//! Counts, logs and traces each call exactly once, however it ends.

use std::thread;
use std::time::SystemTime;

use tokio::time::Instant;

use super::{Caller, status};
use crate::proto::Report;
use crate::session::{Error, Verdict};
use crate::telemetry::{self, Failure, otel};

pub struct Record {
    pub verdict: Verdict,
    pub caller: Caller,
    began: SystemTime,
    /// Kept only if traces are to have it.
    flagged_text: Vec<String>,
    /// `None` if the call is dropped before its end.
    ending: Option<Result<(), Failure>>,
}

impl Record {
    pub fn open(caller: Caller) -> Self {
        telemetry::stream_opened();
        let (verdict, began) = (Verdict::default(), SystemTime::now());
        Self { verdict, caller, began, flagged_text: Vec::new(), ending: None }
    }

    pub fn note_last_report(&mut self, report: &Report) {
        if otel::wants_text() {
            self.flagged_text = report.spans.iter().map(|span| span.text.clone()).collect();
        }
    }

    pub fn close<T>(mut self, result: Result<T, Error>) -> Result<T, Error> {
        self.ending = Some(result.as_ref().map(drop).map_err(|error| {
            tracing::debug!(cause = error.to_string(), "a call failed");
            status::classify(error).1
        }));
        result
    }

    fn failure(&self) -> Option<Failure> {
        let dropped = if thread::panicking() { Failure::Internal } else { Failure::Client };
        // A client cancels when its deadline passes, which may be just before the server notices.
        let is_late = self.caller.deadline.is_some_and(|deadline| deadline <= Instant::now());
        match self.ending.unwrap_or(Err(dropped)) {
            Err(Failure::Client) if is_late => Some(Failure::Deadline),
            ending => ending.err(),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (verdict, failure) = (&self.verdict, self.failure());
        let (outcome, reason) = failure.map(Failure::labels).unzip();
        tracing::info!(
            request_id = verdict.request_id,
            outcome = outcome.unwrap_or(telemetry::COMPLETED),
            reason,
            model = verdict.model,
            model_digest = verdict.model_digest,
            risk = verdict.rounded_risk(),
            coverage = verdict.coverage.map(telemetry::coverage_label),
            closed_book = verdict.closed_book,
            answer_bytes = verdict.answer_bytes,
            settled_bytes = verdict.settled_bytes,
            span_count = verdict.spans.len(),
            spans = verdict.listed_spans(),
            "verdict"
        );
        let Self { caller, began, flagged_text, .. } = &*self;
        let (parent, route) = (&caller.parent, &caller.route_label());
        otel::Check { parent, began: *began, route, verdict, failure, flagged_text }.export();
        match failure {
            Some(failure) => telemetry::stream_failed(failure),
            None => telemetry::stream_completed(
                &verdict.model,
                verdict.coverage.unwrap_or_default(),
                verdict.risk.unwrap_or_default(),
                !verdict.spans.is_empty(),
            ),
        }
    }
}
