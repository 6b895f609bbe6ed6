//! Has the shadow model judge a finished answer, with whatever the devices have to spare.

use std::time::Duration;

use futures::stream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::capture::Capture;
use crate::engine;
use crate::proto::{Report, Start};
use crate::session::{Error, Preparer, Request, Verdict, drive};
use crate::settings::Shadow;
use crate::telemetry::followup::{Comparison, count_shadowed};

/// These two bound what waits for a device that clients keep busy.
const MAX_ANSWERS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Shadowing {
    permits: Semaphore,
}

impl Default for Shadowing {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_ANSWERS) }
    }
}

impl Shadowing {
    /// Counts the answer, also if it is shed.
    pub async fn judge(
        &self,
        shadow: &Shadow,
        answer: &Capture,
        preparer: &Preparer,
    ) -> Option<Report> {
        use engine::Error::{CacheFull, Overloaded};

        let result = match self.permits.try_acquire() {
            Ok(_permit) => timeout(PATIENCE, check(&shadow.model, answer, preparer)).await.ok(),
            Err(_) => None,
        };
        let comparison = match &result {
            Some(Ok(it)) => Comparison::of(!answer.report.spans.is_empty(), !it.spans.is_empty()),
            None | Some(Err(Error::Engine(CacheFull | Overloaded))) => Comparison::Shed,
            Some(Err(error)) => {
                tracing::debug!(cause = error.to_string(), "the shadow model failed");
                Comparison::Failed
            }
        };
        count_shadowed(shadow, comparison);
        result?.ok()
    }
}

async fn check(model: &str, answer: &Capture, preparer: &Preparer) -> Result<Report, Error> {
    let Request { start, history, .. } = Request::clone(&answer.request);
    // The caller's threshold is on the other model's scale.
    let start = Start {
        model: model.into(),
        threshold: None,
        settled_only: true,
        token_scores: false,
        evidence: false,
        ..start
    };
    // Windows that stayed in the cache would crowd out those of clients.
    let request = Request { start, history, is_private: true, keeps_evidence: false };
    let verdict = &mut Verdict::default();
    let (prepared, prefix) = preparer.prepare(request, verdict).await?;
    let session = prepared.session();
    let stream = engine::Stream::open_shadow(prepared.model, prefix).await?;
    let (chunks, (outbox, _unread)) = (stream::iter([Ok(answer.answer.clone())]), mpsc::channel(1));
    Ok(drive(session, stream, &preparer.pool, chunks, &outbox, verdict).await?.finish().report)
}
