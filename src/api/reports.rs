//! The reading end of a call, which also owns the call's task and counts how it ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::Status;

use super::status;
use crate::proto::Report;
use crate::session::Error;
use crate::telemetry::{self, Ending};

pub(super) type Outbox = mpsc::Sender<Result<Report, Error>>;

/// The reports on one answer. They end with one that is `done`, or with an error.
///
/// Dropping this cancels the call, and frees its cache and its queued work.
#[derive(Debug)]
#[must_use = "dropping the reports cancels the call"]
pub struct Reports {
    inbox: mpsc::Receiver<Result<Report, Error>>,
    task: JoinHandle<()>,
    ended: bool,
}

impl Reports {
    /// Runs `call`, which sends the earlier reports itself and returns the last.
    pub(super) fn spawn<F>(call: impl FnOnce(Outbox) -> F) -> Self
    where
        F: Future<Output = Result<Report, Error>> + Send + 'static,
    {
        let (outbox, inbox) = mpsc::channel(1);
        let call = call(outbox.clone());
        let task = tokio::spawn(async move {
            // This fails only if the call was cancelled, and nobody is left to tell.
            let _ = outbox.send(call.await).await;
        });
        telemetry::stream_opened();
        Self { inbox, task, ended: false }
    }

    fn end(&mut self, ending: Ending) {
        self.ended = true;
        telemetry::stream_ended(ending);
    }
}

impl Stream for Reports {
    type Item = Result<Report, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        // A task that dies must not look like an answer that ended well.
        let next = ready!(self.inbox.poll_recv(context)).unwrap_or(Err(Error::Panicked));
        let next = next.map_err(Status::from);
        match &next {
            Ok(report) if report.done => self.end(Ending::Completed(report.coverage())),
            Ok(_) => {}
            Err(status) => {
                tracing::debug!(code = ?status.code(), cause = status.message(), "a call failed");
                self.end(status::ending(status));
            }
        }
        Poll::Ready(Some(next))
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        self.task.abort();
        if !self.ended {
            self.end(Ending::Cancelled);
        }
    }
}
