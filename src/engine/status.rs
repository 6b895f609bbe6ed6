//! What other threads may know of the engine without asking it. It is all atomics, so that a probe
//! or a refusal never waits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

const NOT_BUSY: u64 = u64::MAX;

pub struct Status {
    is_overloaded: AtomicBool,
    has_stopped: AtomicBool,
    /// For each device, when its running step began, in milliseconds after `epoch`.
    busy_since: Vec<AtomicU64>,
    epoch: Instant,
}

impl Status {
    pub fn new(devices: usize) -> Self {
        Self {
            is_overloaded: false.into(),
            has_stopped: false.into(),
            busy_since: (0..devices).map(|_| NOT_BUSY.into()).collect(),
            epoch: Instant::now(),
        }
    }

    /// Whether every device would refuse a new stream.
    pub fn is_overloaded(&self) -> bool {
        self.is_overloaded.load(Relaxed)
    }

    pub fn set_overloaded(&self, is_overloaded: bool) {
        self.is_overloaded.store(is_overloaded, Relaxed);
    }

    /// Whether any of the engine's threads has ended.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Relaxed)
    }

    pub fn set_stopped(&self) {
        self.has_stopped.store(true, Relaxed);
    }

    pub fn longest_running_step(&self) -> Duration {
        let earliest = self.busy_since.iter().map(|since| since.load(Relaxed)).min();
        Duration::from_millis(self.now().saturating_sub(earliest.unwrap_or(NOT_BUSY)))
    }

    pub fn set_busy(&self, device: usize, is_busy: bool) {
        self.busy_since[device].store(if is_busy { self.now() } else { NOT_BUSY }, Relaxed);
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }
}
