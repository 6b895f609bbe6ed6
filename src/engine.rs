//! Shares one device among many streams: their models, their cache, their turns, and the thread
//! that runs them.

mod arena;
mod context;
mod disposal;
mod queue;
pub mod registry;
mod scheduler;
mod served;
mod work;
mod worker;

use std::sync::{Arc, mpsc as std_mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Context;
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc;

pub use served::Served;
pub use work::{Block, Error, Outcome, Work};

use crate::Settings;
use crate::model::Backend;
use queue::Queue;
use scheduler::{Scheduler, StreamId};
use work::Delivery;
use worker::Worker;

pub struct Engine {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// The lock is held to plan a step or to hand out its results, never while the model runs.
struct Shared {
    backend: Backend,
    scheduler: Mutex<Scheduler<Arc<Served>>>,
    changed: Condvar,
}

impl Engine {
    /// Starts the device's thread, and blocks until it has reserved the cache.
    pub fn start(settings: &Settings) -> anyhow::Result<Self> {
        let settings = settings.clone();
        let (sender, started) = std_mpsc::channel();
        let thread = thread::Builder::new().name("spanwatch-model".into()).spawn(move || {
            // `start` waits for this message, so sending cannot fail.
            match Worker::new(&settings) {
                Ok(worker) => {
                    let _ = sender.send(Ok(worker.shared()));
                    worker.run();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        })?;
        let shared = started.recv().context("the model's thread panicked")??;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn backend(&self) -> Backend {
        self.shared.backend
    }

    pub fn is_running(&self) -> bool {
        !self.shared.scheduler.lock().is_stopped()
    }

    /// Admits a stream. For an incremental model, it reserves cache and starts to encode `prompt`.
    pub fn open(&self, model: &Arc<Served>, prompt: &[u32]) -> Result<Lane, Error> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let (queue, shape) =
            (Queue::new(&model.detector().layout, prompt), model.detector().cache_shape);
        let id = self.shared.scheduler.lock().admit(
            Arc::clone(model),
            queue,
            shape,
            sender,
            Instant::now(),
        )?;
        self.shared.changed.notify_one();
        model.stream_opened();
        Ok(Lane { id, model: Arc::clone(model), shared: Arc::clone(&self.shared), deliveries })
    }
}

impl Drop for Engine {
    /// Waits for the current step, since libtorch crashes if the process exits under it.
    fn drop(&mut self) {
        self.shared.scheduler.lock().stop();
        self.shared.changed.notify_one();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the model's thread panicked");
        }
    }
}

/// One stream's place in the engine. Dropping it frees the stream's cache and queued work.
pub struct Lane {
    id: StreamId,
    model: Arc<Served>,
    shared: Arc<Shared>,
    /// Holds at most one outcome for each block submitted, so the submitter bounds it.
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl Lane {
    /// Queues `work`. Even empty work shows that the stream is not silent.
    pub fn submit(&self, work: Work) {
        let wakes = !work.is_empty();
        self.shared.scheduler.lock().submit(self.id, work, Instant::now());
        if wakes {
            self.shared.changed.notify_one();
        }
    }

    /// The next step's outcomes for this stream, in the order of their blocks. Cancel safe.
    pub async fn outcomes(&mut self) -> Result<Vec<Outcome>, Error> {
        self.deliveries.recv().await.unwrap_or(Err(Error::Stopped))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.model.stream_ended();
        self.shared.scheduler.lock().remove(self.id);
        self.shared.changed.notify_one();
    }
}
