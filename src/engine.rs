//! Shares one device among many streams: their cache, their turns, and the thread that runs them.

mod arena;
mod queue;
mod scheduler;
mod work;
mod worker;

use std::sync::{Arc, mpsc as std_mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Context;
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc;

pub use work::{Block, Error, Outcome, Work};

use crate::Settings;
use crate::model::Detector;
use queue::Queue;
use scheduler::{Scheduler, StreamId};
use work::Delivery;
use worker::Worker;

pub struct Engine {
    shared: Arc<Shared>,
    detector: Arc<Detector>,
    thread: Option<JoinHandle<()>>,
}

/// The lock is held to plan a step or to hand out its results, never while the model runs.
struct Shared {
    scheduler: Mutex<Scheduler>,
    changed: Condvar,
}

impl Engine {
    /// Starts the model's thread, and blocks until the model is loaded and warm.
    pub fn start(settings: &Settings) -> anyhow::Result<Self> {
        let settings = settings.clone();
        let (sender, loaded) = std_mpsc::channel();
        let thread = thread::Builder::new().name("spanwatch-model".into()).spawn(move || {
            // `start` waits for this message, so sending cannot fail.
            match Worker::load(&settings) {
                Ok((worker, detector)) => {
                    let _ = sender.send(Ok((worker.shared(), detector)));
                    worker.run();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        })?;
        let (shared, detector) = loaded.recv().context("the model's thread panicked")??;
        Ok(Self { shared, detector: Arc::new(detector), thread: Some(thread) })
    }

    pub fn detector(&self) -> &Arc<Detector> {
        &self.detector
    }

    pub fn is_running(&self) -> bool {
        !self.shared.scheduler.lock().is_stopped()
    }

    /// Reserves cache for a stream with this prompt, and starts to encode the prompt.
    pub fn open(&self, prompt: &[u32]) -> Result<Lane, Error> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let queue = Queue::new(&self.detector.layout, prompt);
        let shape = self.detector.cache_shape;
        let id = self.shared.scheduler.lock().admit(queue, shape, sender, Instant::now())?;
        self.shared.changed.notify_one();
        Ok(Lane { id, shared: Arc::clone(&self.shared), deliveries })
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
        self.shared.scheduler.lock().remove(self.id);
        self.shared.changed.notify_one();
    }
}
