//! Counts and logs each call exactly once, however it ends.

use std::thread;

use tokio::time::Instant;

use super::status;
use crate::session::{Error, Verdict};
use crate::telemetry::{self, Failure};

/// Log collectors split or drop long lines.
const MAX_LOGGED_SPANS: usize = 100;

pub struct Record {
    pub verdict: Verdict,
    deadline: Option<Instant>,
    /// `None` if the call is dropped before its end.
    ending: Option<Result<(), Failure>>,
}

impl Record {
    pub fn open(deadline: Option<Instant>) -> Self {
        telemetry::stream_opened();
        Self { verdict: Verdict::default(), deadline, ending: None }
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
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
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
        let spans = || {
            let spans = verdict.spans.iter().take(MAX_LOGGED_SPANS);
            spans.map(|span| format!("{span:?}")).collect::<Vec<_>>().join(",")
        };
        tracing::info!(
            request_id = verdict.request_id,
            outcome = outcome.unwrap_or(telemetry::COMPLETED),
            reason,
            model = verdict.model,
            model_digest = verdict.model_digest,
            risk = verdict.risk.map(|risk| (f64::from(risk) * 1e4).round() / 1e4),
            coverage = verdict.coverage.map(telemetry::coverage_label),
            closed_book = verdict.closed_book,
            answer_bytes = verdict.answer_bytes,
            settled_bytes = verdict.settled_bytes,
            span_count = verdict.spans.len(),
            spans = spans(),
            "verdict"
        );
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
