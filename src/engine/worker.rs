//! The thread that runs the models on one device, and owns the memory of its KV cache.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::status::Status;
use super::step::{Step, StepResult};
use super::work::{Error, ModelId};
use crate::device::{Backend, KernelCheck, KvCache, Precision, trim_heap};
use crate::model::{Detector, Model, ModelRunner, RunnerOptions};
use crate::{Settings, telemetry};

/// One prompt window of the default model, and some updates beside it. A CPU gains nothing from a
/// larger step, and every stream would wait longer for its turn.
const CPU_STEP_TOKENS: usize = 384;
const GPU_STEP_TOKENS: usize = 8192;

/// Jobs run in the order in which they were sent.
pub enum Job {
    Run(Step),
    /// Cache whose memory can go back to the system.
    Release(Vec<Range<usize>>),
    Load {
        id: ModelId,
        model: Model,
        detector: Arc<Detector>,
        reply: Sender<Result<Warmed>>,
    },
    Unload(ModelId),
    Stop,
}

/// How a model runs on one device.
pub struct Warmed {
    pub token_time: Duration,
    pub precision: Precision,
    pub kernels: Vec<String>,
    pub checks: Vec<KernelCheck>,
}

#[derive(Clone, Copy)]
pub struct Capacity {
    pub backend: Backend,
    pub cache_bytes: usize,
    pub step_tokens: usize,
}

pub struct Worker {
    /// Declared before the cache, which their CUDA graphs point into.
    models: HashMap<ModelId, (ModelRunner, Arc<Detector>)>,
    cache: KvCache,
    pub capacity: Capacity,
    cuda_graphs: bool,
    device: usize,
    status: Arc<Status>,
}

impl Worker {
    /// Sets up the calling thread for the device at this index of the settings.
    pub fn new(settings: &Settings, device: usize, status: Arc<Status>) -> Result<Self> {
        let devices = &settings.device.0;
        let threads = settings.threads() / u16::try_from(devices.len())?;
        let backend = Backend::start(devices[device], settings.dtype, threads.max(1))?;
        let backend = if settings.plain_kernels { backend.plain() } else { backend };
        let cache_bytes = match settings.cache_mib {
            Some(mib) => (mib.get() as usize) << 20,
            None => backend.default_cache_bytes()?,
        };
        let cache = KvCache::new(cache_bytes, backend)
            .with_context(|| format!("cannot reserve cache_mib ({})", cache_bytes >> 20))?;
        let default_step = if backend.is_gpu() { GPU_STEP_TOKENS } else { CPU_STEP_TOKENS };
        let step_tokens = settings.step_tokens.map_or(default_step, |tokens| tokens.get() as usize);
        let (capacity, cuda_graphs) =
            (Capacity { backend, cache_bytes, step_tokens }, settings.cuda_graphs);
        Ok(Self { models: HashMap::new(), cache, capacity, cuda_graphs, device, status })
    }

    /// Runs until it is told to stop, or the device no longer works.
    pub fn run(mut self, jobs: &Receiver<Job>, step_ended: impl Fn(StepResult)) {
        // The scope waits for the threads that free models, since libtorch crashes if the process
        // exits under one.
        thread::scope(|scope| {
            for job in jobs {
                match job {
                    Job::Run(step) => {
                        self.status.set_busy(self.device, true);
                        let result = self.run_step(&step);
                        let has_failed = result.deliveries.values().any(Result::is_err);
                        step_ended(result);
                        // Some CUDA errors last as long as the process, so only a restart helps.
                        if has_failed && let Err(error) = self.capacity.backend.probe() {
                            return tracing::error!(%error, "the device no longer works");
                        }
                        self.status.set_busy(self.device, false);
                    }
                    Job::Release(ranges) => self.release(ranges),
                    Job::Load { id, model, detector, reply } => {
                        drop(reply.send(self.load(id, model, detector)))
                    }
                    Job::Unload(id) => self.unload(id, scope),
                    Job::Stop => return,
                }
            }
        });
    }

    fn run_step(&self, step: &Step) -> StepResult {
        let (runner, detector) = &self.models[&step.model];
        let (began, mut first_error) = (Instant::now(), None);
        let result = step.run(|batch| {
            let began = Instant::now();
            let scores = contained(|| runner.score(batch, &self.cache)).map_err(Error::Forward);
            match &scores {
                Ok(_) => telemetry::record_forward(&detector.name, began.elapsed()),
                Err(error) => drop(first_error.get_or_insert_with(|| error.clone())),
            }
            scores
        });
        if let Some(error) = first_error {
            let failed = result.deliveries.values().filter(|delivery| delivery.is_err()).count();
            tracing::error!(%error, streams = result.deliveries.len(), failed, "a forward pass failed");
            telemetry::count_failed_batch();
        }
        StepResult { elapsed: began.elapsed(), ..result }
    }

    fn release(&mut self, ranges: Vec<Range<usize>>) {
        if let Err(error) = ranges.into_iter().try_for_each(|range| self.cache.release(range)) {
            tracing::warn!(%error, "cannot return freed cache to the system");
        }
    }

    fn load(&mut self, id: ModelId, model: Model, detector: Arc<Detector>) -> Result<Warmed> {
        let options =
            RunnerOptions { step_tokens: self.capacity.step_tokens, cuda_graphs: self.cuda_graphs };
        let runner = contained(|| ModelRunner::start(model, &detector, &self.cache, options));
        let runner = runner.map_err(anyhow::Error::msg)?;
        let warmed = Warmed {
            token_time: runner.token_time,
            precision: runner.precision(),
            kernels: runner.kernel_names(),
            checks: runner.checks().to_vec(),
        };
        self.models.insert(id, (runner, detector));
        Ok(warmed)
    }

    /// Freeing a model takes long enough to stall the streams of the others, so it gets a thread.
    fn unload<'scope>(&mut self, id: ModelId, scope: &'scope Scope<'scope, '_>) {
        let Some((runner, detector)) = self.models.remove(&id) else { return };
        let parts = (runner.into_model(), detector);
        let free = move || {
            drop(parts);
            trim_heap();
        };
        // If there is no thread to be had, the closure is dropped here, and the model with it.
        let _ = thread::Builder::new().name("spanwatch-free".into()).spawn_scoped(scope, free);
    }
}

/// A pass changes nothing but its own slots of the cache, so a panic leaves nothing else half done.
fn contained<T, E: Display>(pass: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match panic::catch_unwind(AssertUnwindSafe(pass)) {
        Ok(result) => result.map_err(|error| format!("{error:#}")),
        Err(_) => Err("the forward pass panicked".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_pass_is_an_error() {
        let result = contained(|| -> Result<(), Error> { panic!("a bug") });
        assert_eq!(result, Err("the forward pass panicked".into()));
    }
}
