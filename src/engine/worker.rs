//! The thread that runs the models on one device, and owns its cache.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};

use super::scheduler::{Policy, Scheduler, Step};
use super::{Error, Served};
use crate::model::{Backend, Cache};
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
    thread: Option<JoinHandle<()>>,
}

/// The lock is held to plan a step or to hand out its results, never while the model runs.
pub struct Shared {
    pub backend: Backend,
    pub scheduler: Mutex<Scheduler<Arc<Served>>>,
    pub changed: Condvar,
}

impl Worker {
    /// Blocks until the thread for the device at `index` of the settings has reserved its cache.
    pub fn start(settings: &Settings, index: usize) -> Result<Self> {
        let settings = settings.clone();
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
        Ok(Self { shared, thread: Some(thread) })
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
            evict_after: Duration::from_secs(settings.evict_after_seconds.get().into()),
        };
        let cache = Cache::new(policy.cache_bytes, backend)
            .with_context(|| format!("cannot reserve cache_mib ({})", settings.cache_mib))?;
        telemetry::add_cache_budget(policy.cache_bytes);

        let scheduler = Mutex::new(Scheduler::new(policy));
        let shared = Arc::new(Shared { backend, scheduler, changed: Condvar::new() });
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
            telemetry::record_batch(step.streams.len(), step.batch.tokens());
            let result = step.model.score(self.index, &step.batch, &self.cache).map_err(|error| {
                tracing::error!(%error, streams = step.streams.len(), "a forward pass failed");
                Error::Forward(error.to_string())
            });
            self.shared.scheduler.lock().complete(step, result, Instant::now());
        }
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
