//! The thread that runs the models on one device, and owns its cache.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};

use super::scheduler::{Policy, Scheduler, StreamId};
use super::step::Step;
use super::work::Delivery;
use super::{Error, Served};
use crate::device::{Backend, Batch, Cache};
use crate::settings::seconds;
use crate::{Settings, telemetry};

/// One prompt window of the default model, and some updates beside it. A CPU gains nothing from a
/// larger step, and every stream would wait longer for its turn.
const CPU_STEP_TOKENS: usize = 384;
const GPU_STEP_TOKENS: usize = 8192;
/// How often to look for streams that have fallen silent, while an evicted one waits for room.
const ROOM_POLL: Duration = Duration::from_millis(100);

/// The cache to release, then the step to run.
type Chores = (Vec<Range<usize>>, Option<Step<Arc<Served>>>);

pub struct Worker {
    pub shared: Arc<Shared>,
    max_step: Duration,
    thread: Option<JoinHandle<()>>,
}

/// The lock is held to plan a step or to hand out its results, never while the model runs.
pub struct Shared {
    pub backend: Backend,
    pub scheduler: Mutex<Scheduler<Arc<Served>>>,
    pub changed: Condvar,
    /// When the running step began.
    busy_since: Mutex<Option<Instant>>,
}

impl Worker {
    /// Blocks until the thread for the device at `index` of the settings has reserved its cache.
    pub fn start(settings: &Settings, index: usize) -> Result<Self> {
        let (max_step, settings) = (seconds(settings.max_step_seconds), settings.clone());
        let (sender, started) = mpsc::channel();
        let thread = thread::Builder::new().name("spanwatch-model".into()).spawn(move || {
            // `start` waits for this message, so sending cannot fail.
            match Runner::new(&settings, index) {
                Ok(runner) => {
                    let _ = sender.send(Ok(Arc::clone(&runner.shared)));
                    runner.run();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        })?;
        let shared = started.recv().context("the model's thread panicked")??;
        Ok(Self { shared, max_step, thread: Some(thread) })
    }

    pub fn fault(&self) -> Option<&'static str> {
        if self.shared.scheduler.lock().is_stopped() {
            return Some("the model has stopped");
        }
        let busy_for = (*self.shared.busy_since.lock())?.elapsed();
        (busy_for > self.max_step).then_some("a forward pass is past max_step_seconds")
    }
}

impl Drop for Worker {
    /// Waits for the current step, since libtorch crashes if the process exits under it.
    fn drop(&mut self) {
        self.shared.scheduler.lock().stop();
        self.shared.changed.notify_one();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the model's thread panicked");
        }
    }
}

/// The thread's own side.
struct Runner {
    index: usize,
    cache: Cache,
    shared: Arc<Shared>,
}

impl Runner {
    fn new(settings: &Settings, index: usize) -> Result<Self> {
        let devices = &settings.device.0;
        let threads = settings.threads() / u16::try_from(devices.len())?;
        let backend = Backend::start(devices[index], settings.dtype, threads.max(1))?;
        let default_step = if backend.is_gpu() { GPU_STEP_TOKENS } else { CPU_STEP_TOKENS };
        let policy = Policy {
            cache_bytes: (settings.cache_mib.get() as usize) << 20,
            step_tokens: settings.step_tokens.map_or(default_step, |tokens| tokens.get() as usize),
            max_backlog_steps: settings.max_backlog_steps.get() as usize,
            evict_after: seconds(settings.evict_after_seconds),
        };
        let cache = Cache::new(policy.cache_bytes, backend)
            .with_context(|| format!("cannot reserve cache_mib ({})", settings.cache_mib))?;
        telemetry::add_cache_budget(policy.cache_bytes);

        let scheduler = Mutex::new(Scheduler::new(policy));
        let (changed, busy_since) = Default::default();
        let shared = Arc::new(Shared { backend, scheduler, changed, busy_since });
        Ok(Self { index, cache, shared })
    }

    fn run(mut self) {
        while let Some((freed, step)) = self.wait_for_work() {
            for range in freed {
                if let Err(error) = self.cache.release(range) {
                    tracing::warn!(%error, "cannot return freed cache to the system");
                }
            }
            let Some(step) = step else { continue };
            *self.shared.busy_since.lock() = Some(Instant::now());
            let deliveries = self.run_step(&step);
            let has_failed = deliveries.values().any(Result::is_err);
            self.shared.scheduler.lock().complete(deliveries, Instant::now());
            // Some CUDA errors last as long as the process, so only a restart helps.
            if has_failed && let Err(error) = self.shared.backend.probe() {
                return tracing::error!(%error, "the device no longer works");
            }
            *self.shared.busy_since.lock() = None;
        }
    }

    fn run_step(&self, step: &Step<Arc<Served>>) -> BTreeMap<StreamId, Delivery> {
        let mut first_error = None;
        let deliveries = step.run(|batch| {
            let scores = self.score(&step.model, batch);
            scores.inspect_err(|error| _ = first_error.get_or_insert_with(|| error.clone()))
        });
        if let Some(error) = first_error {
            let failed = deliveries.values().filter(|delivery| delivery.is_err()).count();
            tracing::error!(%error, streams = deliveries.len(), failed, "a forward pass failed");
            telemetry::count_failed_batch();
        }
        deliveries
    }

    fn score(&self, model: &Served, batch: &Batch) -> Result<Vec<f32>, Error> {
        let began = Instant::now();
        let scores = contained(|| model.score(self.index, batch, &self.cache))?;
        telemetry::record_forward(&model.detector().name, began.elapsed());
        Ok(scores)
    }

    /// Blocks until there is cache to release or a step to run; `None` once the engine stops.
    fn wait_for_work(&self) -> Option<Chores> {
        let mut scheduler = self.shared.scheduler.lock();
        while !scheduler.is_stopped() {
            let step = scheduler.plan(Instant::now());
            let freed = scheduler.take_freed();
            if step.is_some() || !freed.is_empty() {
                return Some((freed, step));
            } else if scheduler.awaits_room() {
                self.shared.changed.wait_for(&mut scheduler, ROOM_POLL);
            } else {
                self.shared.changed.wait(&mut scheduler);
            }
        }
        None
    }
}

impl Drop for Runner {
    /// Also runs on a panic, so that no stream waits for a thread that is gone.
    fn drop(&mut self) {
        self.shared.scheduler.lock().stop();
    }
}

/// A pass changes nothing but its own slots of the cache, so a panic leaves nothing else half done.
fn contained<T, E: Display>(pass: impl FnOnce() -> Result<T, E>) -> Result<T, Error> {
    match panic::catch_unwind(AssertUnwindSafe(pass)) {
        Ok(result) => result.map_err(|error| Error::Forward(error.to_string())),
        Err(_) => Err(Error::Forward("the forward pass panicked".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_pass_is_an_error() {
        let result = contained(|| -> Result<(), Error> { panic!("a bug") });
        assert_eq!(result, Err(Error::Forward("the forward pass panicked".into())));
    }

    #[test]
    fn a_worker_whose_thread_has_ended_has_a_fault() {
        let settings = Settings::from_toml("device = 'cpu'\ncache_mib = 1").unwrap();
        let runner = Runner::new(&settings, 0).unwrap();
        let shared = Arc::clone(&runner.shared);
        let worker = Worker { shared, max_step: Duration::MAX, thread: None };
        assert_eq!(worker.fault(), None);
        drop(runner);
        assert_eq!(worker.fault(), Some("the model has stopped"));
    }
}
