//! The engine thread. It alone owns the schedulers and their caches, and all else sends it
//! messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::scheduler::{NewStream, Role, Scheduler};
use super::status::Status;
use super::step::StepResult;
use super::work::{Error, ModelId, StreamId, Work};
use super::worker::Job;
use crate::telemetry;

/// A flood of commands must not leave a device without work for longer than this many take.
const COMMANDS_AT_ONCE: usize = 1024;

pub enum Command {
    Open(NewStream, oneshot::Sender<Result<(), Error>>),
    Submit(StreamId, Work),
    Close(StreamId),
    /// With the time that a token takes on each device.
    AddModel(ModelId, Vec<Duration>),
    RemoveModel(ModelId),
    StepEnded {
        device: usize,
        result: StepResult,
    },
    WorkerEnded {
        device: usize,
    },
    Stop,
}

pub struct Device {
    pub scheduler: Scheduler,
    pub worker: Sender<Job>,
}

impl Device {
    fn send(&self, job: Job) {
        // A worker that has ended says so by a command of its own.
        let _ = self.worker.send(job);
    }

    /// Gives the worker all that it can take now.
    fn dispatch(&mut self, now: Instant) {
        let step = self.scheduler.next_step(now);
        let freed = self.scheduler.take_freed();
        if !freed.is_empty() {
            self.send(Job::Release(freed));
        }
        step.into_iter().for_each(|step| self.send(Job::Run(step)));
    }
}

pub struct EventLoop {
    devices: Vec<Device>,
    /// The device of each open stream.
    placed: HashMap<StreamId, usize>,
    status: Arc<Status>,
}

impl EventLoop {
    pub fn new(devices: Vec<Device>, status: Arc<Status>) -> Self {
        Self { devices, placed: HashMap::new(), status }
    }

    pub fn run(mut self, commands: &Receiver<Command>) {
        loop {
            self.publish();
            let first = match self.devices.iter().filter_map(|it| it.scheduler.wake_at()).min() {
                Some(due) => commands.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => commands.recv().map_err(RecvTimeoutError::from),
            };
            let first = match first {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let now = Instant::now();
            // All that has arrived goes into the next step together.
            for command in first.into_iter().chain(commands.try_iter().take(COMMANDS_AT_ONCE)) {
                if matches!(command, Command::Stop) {
                    return;
                }
                self.handle(command, now);
            }
            self.devices.iter_mut().for_each(|device| device.dispatch(now));
        }
    }

    fn handle(&mut self, command: Command, now: Instant) {
        match command {
            // A caller that has gone has also sent `Close`.
            Command::Open(new, reply) => drop(reply.send(self.place(&new, now))),
            Command::Submit(id, work) => {
                if let Some(&device) = self.placed.get(&id) {
                    self.devices[device].scheduler.submit(id, work, now);
                }
            }
            Command::Close(id) => {
                if let Some(device) = self.placed.remove(&id) {
                    self.devices[device].scheduler.remove(id);
                }
            }
            Command::AddModel(model, token_times) => {
                for (device, token_time) in self.devices.iter_mut().zip(token_times) {
                    device.scheduler.add_model(model, token_time);
                }
            }
            Command::RemoveModel(model) => {
                for device in &mut self.devices {
                    device.scheduler.remove_model(model);
                    device.send(Job::Unload(model));
                }
            }
            Command::StepEnded { device, result } => {
                self.devices[device].scheduler.complete(result, now)
            }
            Command::WorkerEnded { device } => self.devices[device].scheduler.stop(),
            Command::Stop => {}
        }
    }

    /// Admits a stream to the device that would serve it soonest and has room, where it stays.
    fn place(&mut self, new: &NewStream, now: Instant) -> Result<(), Error> {
        let mut order = match new.role {
            Role::Attached(prompt) => Vec::from_iter(self.placed.get(&prompt).copied()),
            Role::Whole | Role::Prompt | Role::Shadow => Vec::from_iter(0..self.devices.len()),
        };
        order.sort_by_cached_key(|&device| self.devices[device].scheduler.placement_cost(new));
        let mut refusal = None;
        for device in order {
            match self.devices[device].scheduler.admit(new.clone(), now) {
                Ok(()) => {
                    self.placed.insert(new.id, device);
                    return Ok(());
                }
                Err(error) => drop(refusal.get_or_insert(error)),
            }
        }
        Err(refusal.unwrap_or(Error::Stopped))
    }

    fn publish(&self) {
        let schedulers = || self.devices.iter().map(|device| &device.scheduler);
        self.status.set_overloaded(schedulers().all(Scheduler::is_overloaded));
        telemetry::set_expected_wait(
            schedulers().map(Scheduler::expected_wait).min().unwrap_or_default(),
        );
        telemetry::set_cache_bytes(
            schedulers().map(|it| it.cache().used_bytes()).sum(),
            schedulers().map(|it| it.cache().stored_bytes()).sum(),
        );
    }
}

impl Drop for EventLoop {
    /// Also runs on a panic, so that the probes fail. Dropping the schedulers ends their streams.
    fn drop(&mut self) {
        self.status.set_stopped();
    }
}
