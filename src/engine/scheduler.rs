//! One device's policy: who is admitted, who holds cache, and what goes into the next step. It has
//! no tensors and reads no clock, so a test can drive it with a fake device.
//!
//! There is no batching timer. Whenever the device is free, a step takes what waits, so load sets
//! the batch size. Every change to a stream ends in [`Scheduler::reindex`], which keeps the queues
//! in order. So nothing here looks at the streams that a step leaves out.

mod admission;
mod batching;
mod load;
mod queues;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

pub use admission::{NewStream, Role};

use super::cache_manager::CacheManager;
use super::work::{Error, ModelId, StreamId, Work};
use batching::RunningStep;
use load::Load;
use queues::{Priority, Queues};
use stream::{Indexed, Stream};

/// A prompt prefills this many steps' tokens before it lets others of its length have a turn. Equal
/// prompts then finish one after another, and not all at the end.
const PREFILL_QUANTUM_STEPS: usize = 4;
/// Since streams take turns, none counts for more than this part of the limit on the wait. So it
/// takes this many long prompts to have a call refused.
const STREAMS_TO_OVERLOAD: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub cache_bytes: usize,
    pub step_tokens: usize,
    pub max_wait: Duration,
    pub max_backlog_steps: usize,
    pub evict_after: Duration,
}

pub struct Scheduler {
    policy: Policy,
    cache: CacheManager,
    models: BTreeMap<ModelId, Queues>,
    streams: HashMap<StreamId, Stream>,
    load: Load,
    /// The streams that hold cache.
    resident: BTreeSet<StreamId>,
    /// Those of them that have nothing to do, the longest silent first.
    idle: BTreeSet<(Instant, StreamId)>,
    /// The shadow model's streams.
    shadows: BTreeSet<StreamId>,
    /// The evicted streams that have work, each with when it began to wait for room.
    waiting: BTreeMap<StreamId, Instant>,
    next_retry: Option<Instant>,
    /// The steps that the device has been given, in order.
    running: VecDeque<RunningStep>,
    next_step: u64,
    is_stopped: bool,
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            cache: CacheManager::new(policy.cache_bytes),
            models: BTreeMap::new(),
            streams: HashMap::new(),
            load: Load::default(),
            resident: BTreeSet::new(),
            idle: BTreeSet::new(),
            shadows: BTreeSet::new(),
            waiting: BTreeMap::new(),
            next_retry: None,
            running: VecDeque::new(),
            next_step: 1,
            is_stopped: false,
        }
    }

    /// `token_time` is a first estimate of what a token takes in a full step.
    pub fn add_model(&mut self, model: ModelId, token_time: Duration) {
        self.models.insert(model, Queues::new(token_time));
    }

    /// Its streams must have been removed.
    pub fn remove_model(&mut self, model: ModelId) {
        self.models.remove(&model);
        self.cache.forget_model(model);
    }

    /// Queues `work`. Even empty work shows that the stream is not silent.
    pub fn submit(&mut self, id: StreamId, work: Work, now: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.active_at = now;
        stream.push(work);
        if stream.is_evicted() && stream.has_blocks() && !self.waiting.contains_key(&id) {
            self.restore(id, now, now);
        }
        self.reindex(id, now);
    }

    /// Frees the stream's cache and drops its queued work.
    pub fn remove(&mut self, id: StreamId) {
        let Some(mut stream) = self.streams.remove(&id) else { return };
        stream.evict(&mut self.cache);
        let Indexed { ticket, idle_since, load } = stream.indexed;
        if let Some((ticket, queues)) = ticket.zip(self.models.get_mut(&stream.model)) {
            queues.remove(id, ticket);
        }
        if let Some(since) = idle_since {
            self.idle.remove(&(since, id));
        }
        self.load -= load;
        self.resident.remove(&id);
        self.shadows.remove(&id);
        self.waiting.remove(&id);
    }

    /// Ends every stream, and refuses new ones.
    pub fn stop(&mut self) {
        self.is_stopped = true;
        for id in Vec::from_iter(self.streams.keys().copied()) {
            self.remove(id);
        }
    }

    /// When [`Self::next_step`] may have news even if nothing else has happened.
    pub fn wake_at(&self) -> Option<Instant> {
        self.next_retry.into_iter().chain(self.look_ahead_at()).min()
    }

    pub fn cache(&self) -> &CacheManager {
        &self.cache
    }

    /// The cache that has fallen free. Release it before the next step runs.
    pub fn take_freed(&mut self) -> Vec<Range<usize>> {
        self.cache.take_freed()
    }

    fn fail(&mut self, id: StreamId, error: Error) {
        self.streams.get(&id).inspect(|stream| stream.deliver(Err(error)));
        self.remove(id);
    }

    /// Enters a stream where its present state puts it.
    fn reindex(&mut self, id: StreamId, now: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let queues = self.models.get_mut(&stream.model).expect("a model outlives its streams");
        let Policy { step_tokens, max_wait, .. } = self.policy;
        let old = mem::take(&mut stream.indexed);
        let next = stream.peek(&self.cache, self.next_step);

        let priority = next.map(|(priority, _)| priority);
        let mut ticket = old.ticket.filter(|it| Some(it.priority) == priority && it.quantum > 0);
        if ticket.is_none() {
            old.ticket.inspect(|&ticket| queues.remove(id, ticket));
            ticket = next.map(|(priority, size)| {
                let quantum = match priority {
                    Priority::Settled | Priority::Shadow => size,
                    Priority::Prefill => {
                        let limit = PREFILL_QUANTUM_STEPS * step_tokens;
                        let sizes = stream.wanted_windows(&self.cache).map(|it| it.ids.len());
                        sum_up_to(sizes, limit).max(size)
                    }
                    // Drafts of several passes that took turns would all be skipped half done.
                    Priority::Provisional => stream.draft_tokens(),
                };
                queues.push(id, priority, quantum, self.next_step, now)
            });
        }

        let is_idle = next.is_none() && !stream.has_blocks() && stream.running_steps == 0;
        let idle_since = (is_idle && stream.holds_cache()).then_some(stream.active_at);
        if idle_since != old.idle_since {
            old.idle_since.inspect(|&since| _ = self.idle.remove(&(since, id)));
            self.idle.extend(idle_since.map(|since| (since, id)));
        }

        let backlog = stream.backlog_tokens();
        let load = Load {
            wait: queues.time_for(backlog).min(max_wait / STREAMS_TO_OVERLOAD),
            backlog_tokens: backlog.min(step_tokens),
            draft_tokens: stream.draft_tokens(),
        };
        self.load -= old.load;
        self.load += load;
        stream.indexed = Indexed { ticket, idle_since, load };
    }
}

/// The sum of `sizes`, read no further than `limit`.
fn sum_up_to(mut sizes: impl Iterator<Item = usize>, limit: usize) -> usize {
    sizes.try_fold(0, |sum, size| Some(sum + size).filter(|&sum| sum < limit)).unwrap_or(limit)
}

#[cfg(test)]
mod fake;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
