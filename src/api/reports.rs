//! The reading end of a call, which also owns the call's task.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::proto::Report;
use crate::session::Error;

pub(super) type Outbox = mpsc::Sender<Report>;

/// The reports on one answer. They end with one that is `done`, or with an error.
///
/// Dropping this cancels the call, and frees its cache and its queued work.
#[derive(Debug)]
#[must_use = "dropping the reports cancels the call"]
pub struct Reports {
    inbox: mpsc::Receiver<Report>,
    /// `None` once it has given its result.
    task: Option<AbortOnDropHandle<Result<Report, Error>>>,
}

impl Reports {
    /// Runs `call`, which sends the earlier reports itself and returns the last.
    pub(super) fn spawn<F>(call: impl FnOnce(Outbox) -> F) -> Self
    where
        F: Future<Output = Result<Report, Error>> + Send + 'static,
    {
        let (outbox, inbox) = mpsc::channel(1);
        Self { inbox, task: Some(AbortOnDropHandle::new(tokio::spawn(call(outbox)))) }
    }

    pub(crate) async fn into_last(self) -> Result<Report, Status> {
        self.try_fold(Report::default(), async |_, later| Ok(later)).await
    }
}

impl Stream for Reports {
    type Item = Result<Report, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(report) = ready!(self.inbox.poll_recv(context)) {
            return Poll::Ready(Some(Ok(report)));
        }
        let Some(task) = &mut self.task else { return Poll::Ready(None) };
        // A task that dies must not look like an answer that ended well.
        let last = ready!(task.poll_unpin(context)).unwrap_or(Err(Error::Panicked));
        self.task = None;
        Poll::Ready(Some(last.map_err(Status::from)))
    }
}
