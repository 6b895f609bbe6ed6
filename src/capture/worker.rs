//! The thread that owns a server's store, so that no call waits for the disk.
//!
//! Jobs run in the order in which they came. So feedback finds an answer whose report it has seen.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::{Capture, Error, Retention, Store};
use crate::proto::Report;
use crate::telemetry::followup::{self, Kept};

const QUEUED_JOBS: usize = 4096;
const QUEUED_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(20);
const EXPIRY_PERIOD: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

#[derive(Clone)]
pub struct Captures {
    jobs: SyncSender<Job>,
    free_bytes: Arc<Semaphore>,
}

impl Captures {
    /// A full disk does not stop the start, or it would take the service down.
    pub fn start(path: &Path, retention: Retention) -> Result<Self, Error> {
        let mut worker = Worker { path: path.into(), retention, store: None, is_failing: false };
        match worker.store() {
            Err(error) if !error.is_of_the_disk() => return Err(error),
            _ => {}
        }
        let (jobs, inbox) = mpsc::sync_channel(QUEUED_JOBS);
        thread::Builder::new().name("spanwatch-store".into()).spawn(move || worker.run(&inbox))?;
        Ok(Self { jobs, free_bytes: Arc::new(Semaphore::new(QUEUED_BYTES)) })
    }

    /// Returns at once. What the store has no time or room for is dropped, and counted.
    pub fn offer(&self, capture: Arc<Capture>, probability: f64) {
        let bytes = u32::try_from(capture.bytes()).unwrap_or(u32::MAX);
        let memory = Arc::clone(&self.free_bytes).try_acquire_many_owned(bytes);
        let is_queued = memory.is_ok_and(|memory| {
            self.send(move |worker| {
                worker.insert(&capture, probability);
                drop(memory);
            })
        });
        if !is_queued {
            followup::count_capture(Kept::Backlog);
        }
    }

    /// Returns at once. See [`Store::add_shadow`].
    pub fn offer_shadow(&self, id: u128, report: Report, probability: f64) {
        self.send(move |worker| {
            let added = worker.store().and_then(|it| it.add_shadow(id, &report, probability));
            worker.log(&added);
        });
    }

    /// Runs `job` after all that was offered before.
    pub async fn with_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, replied) = oneshot::channel();
        self.send(move |worker| {
            // Whoever has given up was told that the job failed.
            if !reply.is_closed() {
                drop(reply.send(worker.store().and_then(|store| job(store))));
            }
        });
        timeout(PATIENCE, replied).await.ok().and_then(Result::ok).ok_or(Error::Busy)?
    }

    /// False if the queue is full.
    fn send(&self, job: impl FnOnce(&mut Worker) + Send + 'static) -> bool {
        self.jobs.try_send(Box::new(job)).is_ok()
    }
}

struct Worker {
    path: PathBuf,
    retention: Retention,
    /// `None` until the disk has let it open.
    store: Option<Store>,
    is_failing: bool,
}

impl Worker {
    fn run(mut self, jobs: &Receiver<Job>) {
        let mut expiry = Instant::now();
        loop {
            if expiry <= Instant::now() {
                self.expire();
                expiry = Instant::now() + EXPIRY_PERIOD;
            }
            match jobs.recv_timeout(expiry.saturating_duration_since(Instant::now())) {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn store(&mut self) -> Result<&mut Store, Error> {
        let store = self.store.take().map_or_else(|| Store::open(&self.path), Ok)?;
        Ok(self.store.insert(store))
    }

    fn insert(&mut self, capture: &Capture, probability: f64) {
        let retention = self.retention;
        let inserted = self.store().and_then(|store| {
            store.make_room(capture.bytes() as u64, retention)?;
            store.insert(capture, probability)?;
            store.used_bytes().map(followup::set_store_bytes)
        });
        followup::count_capture(match inserted {
            Ok(()) => Kept::Stored,
            Err(Error::Full) => Kept::Full,
            Err(_) => Kept::Error,
        });
        self.log(&inserted);
    }

    fn expire(&mut self) {
        let retention = self.retention;
        let expired = self.store().and_then(|store| {
            store.expire(retention)?;
            store.used_bytes().map(followup::set_store_bytes)
        });
        if let Err(error) = expired {
            tracing::error!(cause = error.to_string(), "old captures are not deleted yet");
        }
    }

    /// One line for each run of failures.
    fn log(&mut self, result: &Result<(), Error>) {
        match (result, mem::replace(&mut self.is_failing, result.is_err())) {
            (Err(error), false) => {
                tracing::error!(cause = error.to_string(), "captures are dropped")
            }
            (Ok(()), true) => tracing::info!("captures are stored again"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Filter;
    use crate::capture::tests::{ROOMY, capture};

    #[tokio::test]
    async fn a_stalled_disk_holds_up_no_offer_and_takes_bounded_memory() {
        let folder = tempfile::tempdir().unwrap();
        let captures = Captures::start(&folder.path().join("captures.db"), ROOMY).unwrap();
        let (resume, stalled) = mpsc::channel::<()>();
        captures.send(move |_| _ = stalled.recv());
        let answer = "a".repeat(QUEUED_BYTES / 4 - 1000);
        (0..10).for_each(|_| captures.offer(capture("id", &answer, false).into(), 1.0));
        drop(resume);
        let summary = captures.with_store(|store| Ok(store.strata(&Filter::default())?.summary()));
        assert_eq!(summary.await.unwrap().captured, 4);
    }
}
