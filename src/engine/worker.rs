//! The thread that owns the model and the cache.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::{Condvar, Mutex};

use super::queue::Queue;
use super::scheduler::{Policy, Scheduler, Step};
use super::{Block, Error, Shared, Work};
use crate::model::{Backend, Batch, Cache, Detector, Model, Region};
use crate::{Settings, telemetry};

/// One prompt window of the default model, and some updates beside it. A CPU gains nothing from a
/// larger step, and every stream would wait longer for its turn.
const CPU_STEP_TOKENS: usize = 384;
const GPU_STEP_TOKENS: usize = 8192;
/// How often to look for streams that have fallen silent, while an evicted one waits for room.
const ROOM_POLL: Duration = Duration::from_millis(100);

pub struct Worker {
    model: Model,
    cache: Cache,
    shared: Arc<Shared>,
}

impl Worker {
    pub fn load(settings: &Settings) -> Result<(Self, Detector)> {
        let backend = Backend::start(settings.device, settings.dtype, settings.threads())?;
        let (model, detector) = Model::load(&settings.checkpoint()?, backend)
            .and_then(|(model, detector)| {
                warm_up(&model, &detector, backend)?;
                Ok((model, detector))
            })
            .with_context(|| format!("cannot load the model {}", settings.model))?;

        let default_step = if backend.is_gpu() { GPU_STEP_TOKENS } else { CPU_STEP_TOKENS };
        let policy = Policy {
            cache_bytes: (settings.cache_mib.get() as usize) << 20,
            step_tokens: settings.step_tokens.map_or(default_step, |tokens| tokens.get() as usize),
            max_backlog_steps: settings.max_backlog_steps.get() as usize,
            evict_after: Duration::from_secs(settings.evict_after_seconds.get().into()),
        };
        let cache = Cache::new(policy.cache_bytes, backend)
            .with_context(|| format!("cannot reserve cache_mib ({})", settings.cache_mib))?;

        let (device, dtype) = (backend.device_name(), backend.dtype_name());
        let Detector { name, digest, .. } = &detector;
        tracing::info!(model = %name, %digest, %device, %dtype, "model loaded");
        telemetry::set_model(name, digest, &device, dtype);
        telemetry::set_cache_budget(policy.cache_bytes);

        let scheduler = Mutex::new(Scheduler::new(policy));
        let shared = Arc::new(Shared { scheduler, changed: Condvar::new() });
        Ok((Self { model, cache, shared }, detector))
    }

    pub fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.shared)
    }

    pub fn run(mut self) {
        while let Some((freed, step)) = self.wait_for_work() {
            for range in freed {
                if let Err(error) = self.cache.release(range) {
                    tracing::warn!(%error, "cannot return freed cache to the system");
                }
            }
            let Some(step) = step else { continue };
            telemetry::record_batch(step.streams.len(), step.batch.tokens());
            let result = self.model.score(&step.batch, &self.cache).map_err(|error| {
                tracing::error!(%error, streams = step.streams.len(), "a forward pass failed");
                Error::Forward(error.to_string())
            });
            self.shared.scheduler.lock().complete(step, result, Instant::now());
        }
    }

    /// Blocks until there is cache to release or a step to run; `None` once the engine stops.
    fn wait_for_work(&self) -> Option<(Vec<Range<usize>>, Option<Step>)> {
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

impl Drop for Worker {
    /// Also runs on a panic, so that no stream waits for a thread that is gone.
    fn drop(&mut self) {
        self.shared.scheduler.lock().stop();
    }
}

/// Scores one sentence, which makes libtorch prepare its kernels and exposes broken weights.
fn warm_up(model: &Model, detector: &Detector, backend: Backend) -> Result<()> {
    let mut tokens = detector.tokenizer.encode("The bridge opened in 1931.")?;
    tokens.truncate(detector.layout.block_tokens());
    let prompt: Vec<u32> = tokens.iter().map(|token| token.id).take(1).collect();
    let mut queue = Queue::new(&detector.layout, &prompt);
    queue.push(Work { closed: vec![Block { serial: 0, slot: 0, tokens }], open: None });

    let region = Region { first_byte: 0, slots: queue.slots() };
    let cache = Cache::new(region.slots * detector.cache_shape.slot_bytes(), backend)?;
    let segments = std::iter::from_fn(|| Some(queue.pop(0, region)?.0));
    let probabilities = model.score(&Batch::new(segments.collect()), &cache)?;
    ensure!(probabilities.iter().all(|p| p.is_finite()), "its weights give NaN scores");
    Ok(())
}
