//! A model that is loaded and warm on every device. The registry and each of its streams hold it
//! alive.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow};

use super::event_loop::Command;
use super::work::ModelId;
use super::worker::{Job, Warmed};
use super::{Engine, Prefix, Sharing};
use crate::checkpoint::{AllowedSources, ModelSpec};
use crate::device::{KernelCheck, trim_heap};
use crate::model::{Detector, Model};
use crate::text::Prompt;

pub struct Served {
    pub detector: Arc<Detector>,
    pub execution: Arc<Execution>,
    open_streams: AtomicUsize,
    /// Declared last, so that a worker, and not a thread of the async runtime, frees the detector.
    loaded: Loaded,
}

/// Where and how a model runs.
pub struct Execution {
    /// As the setting lists them.
    pub devices: String,
    pub dtype: &'static str,
    /// Those in use on any device, as `operation=kernel`.
    pub kernels: Vec<String>,
    pub checks: Vec<KernelCheck>,
}

impl Execution {
    /// Each fast path that failed its check, as `operation=kernel`, with the cause.
    pub fn fallbacks(&self) -> impl Iterator<Item = (String, &str)> {
        self.checks
            .iter()
            .filter_map(|check| Some((check.name(), check.outcome.as_ref().err()?.as_str())))
    }
}

/// Unloads the model when it is dropped.
struct Loaded {
    id: ModelId,
    commands: mpsc::Sender<Command>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::RemoveModel(self.id));
    }
}

impl Served {
    /// Blocks until the model is ready.
    pub(super) fn load(
        engine: &Engine,
        spec: &ModelSpec,
        allowed: &AllowedSources,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let backends = engine.backends();
        // OpenMP gives each calling thread a team that lasts as long as that thread, and all teams
        // wake more slowly while they outnumber the cores. So a load has a thread of its own.
        let read: Result<_> = thread::scope(|scope| {
            let thread = thread::Builder::new().name("spanwatch-load".into());
            let read = thread.spawn_scoped(scope, || Model::load(spec, allowed, &backends))?.join();
            read.map_err(|_| anyhow!("loading it panicked"))?
        });
        // Merging and packing leave their temporaries scattered among the weights.
        trim_heap();
        let (copies, detector) = read.map(|(copies, detector)| (copies, Arc::new(detector)))?;

        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let loaded = Loaded { id, commands: engine.commands.clone() };
        let warm_up = |(model, worker): (Model, &mpsc::Sender<Job>)| {
            let (reply, warmed) = mpsc::channel();
            let _ = worker.send(Job::Load { id, model, detector: Arc::clone(&detector), reply });
            warmed.recv().context("the device's thread has stopped")?
        };
        let workers = engine.workers.iter().map(|worker| &worker.jobs);
        let warmed: Vec<Warmed> =
            copies.into_iter().zip(workers).map(warm_up).collect::<Result<_>>()?;

        let mut kernels = Vec::new();
        for name in warmed.iter().flat_map(|warmed| &warmed.kernels) {
            if !kernels.contains(name) {
                kernels.push(name.clone());
            }
        }
        let execution = Arc::new(Execution {
            devices: Vec::from_iter(backends.iter().map(|it| it.device_name())).join(","),
            dtype: warmed[0].precision.name(),
            kernels,
            checks: warmed.iter().flat_map(|warmed| warmed.checks.clone()).collect(),
        });
        let served = Self { detector, execution, open_streams: AtomicUsize::new(0), loaded };
        served.send(Command::AddModel(id, warmed.iter().map(|warmed| warmed.token_time).collect()));
        Ok(served)
    }

    /// Cuts and hashes a prompt for this model.
    pub fn prefix(&self, prompt: &Prompt, sharing: Sharing) -> Prefix {
        let Detector { digest, layout, .. } = &*self.detector;
        // Two loads of the same files can share windows, unless one has fallen back to kernels that
        // lay them out differently.
        let fallbacks: String = self.execution.fallbacks().map(|(name, _)| name).collect();
        Prefix::new(
            &format!("{digest} {fallbacks}"),
            layout,
            self.detector.slot_bytes(),
            prompt,
            sharing,
        )
    }

    pub fn open_streams(&self) -> usize {
        self.open_streams.load(Ordering::Relaxed)
    }

    pub(super) fn stream_opened(&self) {
        self.open_streams.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn stream_ended(&self) {
        self.open_streams.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn id(&self) -> ModelId {
        self.loaded.id
    }

    /// If the engine has stopped, whoever waits for a reply learns that from the dropped command.
    pub(super) fn send(&self, command: Command) {
        let _ = self.loaded.commands.send(command);
    }
}
