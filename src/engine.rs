//! Shares devices among many streams: their models, their cache, their turns, and the threads that
//! run them.

mod arena;
mod context;
mod disposal;
mod queue;
pub mod registry;
mod scheduler;
mod served;
mod step;
mod work;
mod worker;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::mpsc;

pub use served::Served;
pub use work::{Block, Error, Outcome, Work};

use crate::Settings;
use crate::device::Backend;
use queue::Queue;
use scheduler::StreamId;
use work::Delivery;
use worker::{Shared, Worker};

pub struct Engine {
    workers: Vec<Worker>,
    placing: Mutex<()>,
}

impl Engine {
    /// Starts a thread for each device, and blocks until each has reserved its cache.
    pub fn start(settings: &Settings) -> anyhow::Result<Self> {
        let workers = (0..settings.device.0.len()).map(|index| Worker::start(settings, index));
        Ok(Self { workers: workers.collect::<anyhow::Result<_>>()?, placing: Mutex::new(()) })
    }

    pub fn backends(&self) -> Vec<Backend> {
        self.workers.iter().map(|worker| worker.shared.backend).collect()
    }

    /// What is wrong with a worker, if anything.
    pub fn fault(&self) -> Option<&'static str> {
        self.workers.iter().find_map(Worker::fault)
    }

    /// Admits a stream to the least loaded worker that has room, where it stays. For an incremental
    /// model, that reserves cache and starts to encode `prompt`.
    pub fn open(&self, model: &Arc<Served>, prompt: &[u32]) -> Result<Lane, Error> {
        // Streams that arrive together must see each other, or they would all pick one worker.
        let _turn = self.placing.lock();
        let mut workers: Vec<_> = self.workers.iter().map(|worker| &worker.shared).collect();
        workers.sort_by_cached_key(|shared| shared.scheduler.lock().load());
        let mut attempts = workers.into_iter().map(|shared| Lane::open(shared, model, prompt));
        let first = attempts.next().unwrap_or(Err(Error::Stopped));
        first.or_else(|refusal| attempts.find_map(Result::ok).ok_or(refusal))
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
    fn open(shared: &Arc<Shared>, model: &Arc<Served>, prompt: &[u32]) -> Result<Self, Error> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let (detector, now) = (model.detector(), Instant::now());
        let (queue, shape) = (Queue::new(&detector.layout, prompt), detector.cache_shape);
        let id = shared.scheduler.lock().admit(Arc::clone(model), queue, shape, sender, now)?;
        shared.changed.notify_one();
        model.stream_opened();
        Ok(Self { id, model: Arc::clone(model), shared: Arc::clone(shared), deliveries })
    }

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
