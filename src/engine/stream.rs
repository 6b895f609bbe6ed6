//! A session's end of a stream in the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, oneshot};

use super::event_loop::Command;
use super::scheduler::{NewStream, Role};
use super::work::{Delivery, StreamId};
use super::{Error, Outcome, Prefix, Served, Work};

/// Dropping it frees the stream's cache and its queued work.
pub struct Stream {
    id: StreamId,
    role: Role,
    model: Arc<Served>,
    prefix: Arc<Prefix>,
    /// Holds at most one outcome for each block submitted, so the submitter bounds it.
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl Stream {
    /// Admits a prompt with its answer. The prefill begins at once.
    pub async fn open(model: Arc<Served>, prefix: Prefix) -> Result<Self, Error> {
        Self::admit(model, prefix.into(), Role::Whole).await
    }

    /// The same for a prompt alone, whose answers are attached later.
    pub async fn open_prompt(model: Arc<Served>, prefix: Prefix) -> Result<Self, Error> {
        Self::admit(model, prefix.into(), Role::Prompt).await
    }

    /// As [`Self::open`], for an answer that no client waits for. See [`Role::Shadow`].
    pub async fn open_shadow(model: Arc<Served>, prefix: Prefix) -> Result<Self, Error> {
        Self::admit(model, prefix.into(), Role::Shadow).await
    }

    pub fn is_shadow(&self) -> bool {
        self.role == Role::Shadow
    }

    /// A stream for an answer to this one's prompt, which shares that prompt's cache.
    pub async fn attach(&self) -> Result<Self, Error> {
        Self::admit(Arc::clone(&self.model), Arc::clone(&self.prefix), Role::Attached(self.id))
            .await
    }

    /// Queues `work`. Even empty work shows that the stream is not silent.
    pub fn submit(&self, work: Work) {
        self.model.send(Command::Submit(self.id, work));
    }

    /// The next step's outcomes for this stream, in the order of their blocks. Cancel safe.
    pub async fn outcomes(&mut self) -> Result<Vec<Outcome>, Error> {
        self.deliveries.recv().await.unwrap_or(Err(Error::Stopped))
    }

    async fn admit(model: Arc<Served>, prefix: Arc<Prefix>, role: Role) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let ((sender, deliveries), (reply, admitted)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let new = NewStream {
            id,
            model: model.id(),
            prefix: Arc::clone(&prefix),
            role,
            deliveries: sender,
        };
        // The handle exists before the reply, so that a caller who is cancelled closes the stream.
        let stream = Self { id, role, model, prefix, deliveries };
        if role != Role::Prompt {
            stream.model.stream_opened();
        }
        stream.model.send(Command::Open(new, reply));
        admitted.await.unwrap_or(Err(Error::Stopped)).map(|()| stream)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.role != Role::Prompt {
            self.model.stream_ended();
        }
        self.model.send(Command::Close(self.id));
    }
}
