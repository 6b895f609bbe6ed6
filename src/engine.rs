//! Shares devices among many streams: their models, their KV cache and their batches.
//!
//! ```text
//! sessions ── commands ──▶ engine thread ─── steps ──▶ a worker thread for each device
//!     ▲                    schedulers, cache managers               │
//!     └───── scores ──────────────┴◀──────── results ───────────────┘
//! ```

mod arena;
mod cache_manager;
mod event_loop;
mod prefix;
pub mod registry;
mod scheduler;
mod served;
mod status;
mod step;
mod stream;
mod work;
mod worker;

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

pub use prefix::{Prefix, Sharing};
pub use served::{Execution, Served};
pub use stream::Stream;
pub use work::{Block, Error, Outcome, Work};
pub use worker::Capacity;

use crate::device::Backend;
use crate::settings::seconds;
use crate::{Settings, telemetry};
use event_loop::{Command, Device, EventLoop};
use scheduler::{Policy, Scheduler};
use status::Status;
use worker::{Job, Worker};

pub struct Engine {
    commands: mpsc::Sender<Command>,
    status: Arc<Status>,
    max_step: Duration,
    workers: Vec<WorkerHandle>,
}

impl Engine {
    /// Starts the threads, and blocks until each device has reserved its cache.
    pub fn start(settings: &Settings) -> Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let status = Arc::new(Status::new(settings.device.0.len()));
        let start = |device| WorkerHandle::start(settings, device, &status, commands.clone());
        let workers: Vec<_> = (0..settings.device.0.len()).map(start).collect::<Result<_>>()?;
        telemetry::set_cache_budget(workers.iter().map(|it| it.capacity.cache_bytes).sum());

        let devices = workers.iter().map(|WorkerHandle { jobs, capacity, .. }| Device {
            scheduler: Scheduler::new(Policy {
                cache_bytes: capacity.cache_bytes,
                step_tokens: capacity.step_tokens,
                max_wait: settings.max_queue_seconds.0,
                max_backlog_steps: settings.max_backlog_steps.get() as usize,
                evict_after: seconds(settings.evict_after_seconds),
            }),
            worker: jobs.clone(),
        });
        let event_loop = EventLoop::new(devices.collect(), Arc::clone(&status));
        thread::Builder::new()
            .name("spanwatch-engine".into())
            .spawn(move || event_loop.run(&inbox))?;
        Ok(Self { commands, status, max_step: seconds(settings.max_step_seconds), workers })
    }

    pub fn capacities(&self) -> impl Iterator<Item = Capacity> {
        self.workers.iter().map(|worker| worker.capacity)
    }

    /// Refuses a call that would wait too long, before any work is spent on it. It asks no thread.
    pub fn check_load(&self) -> Result<(), Error> {
        if self.status.is_overloaded() { Err(Error::Overloaded) } else { Ok(()) }
    }

    /// What is wrong with the engine, if anything.
    pub fn fault(&self) -> Option<&'static str> {
        if self.status.has_stopped() {
            return Some("the model has stopped");
        }
        let is_stuck = self.status.longest_running_step() > self.max_step;
        is_stuck.then_some("a forward pass is past max_step_seconds")
    }

    fn backends(&self) -> Vec<Backend> {
        self.capacities().map(|capacity| capacity.backend).collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
    }
}

struct WorkerHandle {
    jobs: mpsc::Sender<Job>,
    capacity: Capacity,
    thread: Option<JoinHandle<()>>,
}

impl WorkerHandle {
    fn start(
        settings: &Settings,
        device: usize,
        status: &Arc<Status>,
        commands: mpsc::Sender<Command>,
    ) -> Result<Self> {
        let (settings, status) = (settings.clone(), Arc::clone(status));
        let ((jobs, inbox), (reply, started)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            // `start` waits for the reply, and a send to an engine that has stopped needs no
            // answer.
            let worker = match Worker::new(&settings, device, Arc::clone(&status)) {
                Ok(worker) => worker,
                Err(error) => return drop(reply.send(Err(error))),
            };
            let _ = reply.send(Ok(worker.capacity));
            let step_ended = |result| drop(commands.send(Command::StepEnded { device, result }));
            // Even after a panic, no stream may wait for a thread that is gone.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| worker.run(&inbox, step_ended)));
            status.set_stopped();
            let _ = commands.send(Command::WorkerEnded { device });
        };
        let thread = thread::Builder::new().name("spanwatch-model".into()).spawn(run)?;
        let capacity = started.recv().context("the model's thread panicked")??;
        Ok(Self { jobs, capacity, thread: Some(thread) })
    }
}

impl Drop for WorkerHandle {
    /// Waits for the running step, since libtorch crashes if the process exits under it.
    fn drop(&mut self) {
        let _ = self.jobs.send(Job::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_whose_worker_has_ended_has_a_fault() {
        let settings = Settings::from_toml("device = 'cpu'\ncache_mib = 1").unwrap();
        let mut engine = Engine::start(&settings).unwrap();
        assert_eq!(engine.fault(), None);
        engine.workers.clear();
        assert_eq!(engine.fault(), Some("the model has stopped"));
    }
}
