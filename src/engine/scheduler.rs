//! Who gets cache, and what goes into the next forward pass. Policy only: no tensors, no clock.
//!
//! There is no batching timer. Whenever the device is free, streams line up by urgency and take
//! one segment each, round after round, until the step is full. So load sets the batch size, and a
//! long prompt costs the others one window a round. A step runs the model of the first in line; `M`
//! stands for a model, of which only the identity matters here.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::arena::Arena;
use super::queue::{Purpose, Queue};
use super::step::{Piece, Step};
use super::work::Delivery;
use super::{Error, Outcome, Work};
use crate::device::{CacheShape, Region};
use crate::telemetry;

/// Closed sentences go before a prompt until the prompt has waited this many steps longer.
const PROMPT_HANDICAP: u64 = 2;
/// A draft that found no room in this many steps is skipped, so that its chunk is answered.
const OPEN_PATIENCE: u64 = 4;

pub type StreamId = u64;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub cache_bytes: usize,
    pub step_tokens: usize,
    pub max_backlog_steps: usize,
    pub evict_after: Duration,
}

struct Stream<M> {
    model: M,
    queue: Queue,
    shape: CacheShape,
    /// `None` while it is evicted, or if it needs no cache.
    region: Option<Region>,
    deliveries: UnboundedSender<Delivery>,
    /// The first step that its waiting work could have joined.
    waiting_since: u64,
    /// When that work began to wait.
    queued_at: Instant,
    /// When it last sent or got anything; `None` while it is in a running step.
    active_at: Option<Instant>,
}

impl<M> Stream<M> {
    fn bytes(&self) -> usize {
        self.queue.slots() * self.shape.slot_bytes()
    }

    fn held_bytes(&self) -> Option<Range<usize>> {
        self.region.map(|region| region.first_byte..region.first_byte + self.bytes())
    }

    fn is_evicted(&self) -> bool {
        self.region.is_none() && self.queue.slots() > 0
    }

    fn needs_region(&self) -> bool {
        self.is_evicted() && self.queue.has_blocks()
    }

    fn next(&self, step: u64) -> Option<(Purpose, usize)> {
        self.queue.peek(step).filter(|_| !self.is_evicted())
    }

    /// Its place in line, lowest first, if it has work for `step`.
    fn rank(&self, step: u64) -> Option<(bool, u64)> {
        let (purpose, _) = self.next(step)?;
        let handicap = if self.queue.has_closed() { 0 } else { PROMPT_HANDICAP };
        // Drafts that took turns would all be skipped half done.
        let since = if self.queue.is_amid_draft() { 0 } else { self.waiting_since + handicap };
        Some((purpose == Purpose::Provisional, since))
    }

    fn deliver(&self, delivery: Delivery) {
        // A lane that is gone has no use for it.
        let _ = self.deliveries.send(delivery);
    }
}

pub struct Scheduler<M> {
    policy: Policy,
    arena: Arena,
    streams: BTreeMap<StreamId, Stream<M>>,
    freed: Vec<Range<usize>>,
    next_id: StreamId,
    next_step: u64,
    stopped: bool,
}

impl<M: Clone + PartialEq> Scheduler<M> {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            arena: Arena::new(policy.cache_bytes),
            streams: BTreeMap::new(),
            freed: Vec::new(),
            next_id: 0,
            next_step: 0,
            stopped: false,
        }
    }

    pub fn admit(
        &mut self,
        model: M,
        queue: Queue,
        shape: CacheShape,
        deliveries: UnboundedSender<Delivery>,
        now: Instant,
    ) -> Result<StreamId, Error> {
        let waiting_since = self.next_step;
        let mut stream = Stream {
            model,
            queue,
            shape,
            region: None,
            deliveries,
            waiting_since,
            queued_at: now,
            active_at: Some(now),
        };
        if self.stopped {
            return Err(Error::Stopped);
        }
        if stream.bytes() > self.arena.size() {
            return Err(Error::LargerThanCache {
                needed_mib: stream.bytes().div_ceil(1 << 20),
                budget_mib: self.arena.size() >> 20,
            });
        }
        if self.backlog_steps() >= self.policy.max_backlog_steps {
            return Err(Error::Backlog);
        }
        if let slots @ 1.. = stream.queue.slots() {
            // Streams that were already admitted come first.
            if self.awaits_room() {
                return Err(Error::CacheFull);
            }
            stream.region = Some(self.reserve(slots, shape, now).ok_or(Error::CacheFull)?);
        }
        self.next_id += 1;
        self.streams.insert(self.next_id, stream);
        Ok(self.next_id)
    }

    pub fn submit(&mut self, id: StreamId, work: Work, now: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if !stream.needs_region() && stream.next(self.next_step).is_none() {
            (stream.waiting_since, stream.queued_at) = (self.next_step, now);
        }
        stream.active_at = stream.active_at.and(Some(now));
        stream.queue.push(work);
    }

    /// The stream's region can be given out at once: its next owner writes only in later steps.
    pub fn remove(&mut self, id: StreamId) {
        self.evict(id);
        self.streams.remove(&id);
    }

    /// Ends every stream, and refuses new ones.
    pub fn stop(&mut self) {
        self.stopped = true;
        while let Some(&id) = self.streams.keys().next() {
            self.remove(id);
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Lower is less: the steps of work that wait, then the open streams.
    pub fn load(&self) -> (usize, usize) {
        (self.backlog_steps(), self.streams.len())
    }

    /// Whether an evicted stream has work, which time alone may make room for.
    pub fn awaits_room(&self) -> bool {
        self.streams.values().any(Stream::needs_region)
    }

    /// The cache that was freed since the last call. Release it before the next step runs.
    pub fn take_freed(&mut self) -> Vec<Range<usize>> {
        mem::take(&mut self.freed)
    }

    /// The next step, or `None` if nothing can run. The one before must have been completed.
    pub fn plan(&mut self, now: Instant) -> Option<Step<M>> {
        self.restore_evicted(now);
        let step = self.next_step;
        let mut line: Vec<_> = (self.streams.iter_mut())
            .filter_map(|(&id, stream)| Some((stream.rank(step)?, id, stream)))
            .collect();
        line.sort_by_key(|(rank, ..)| *rank);
        let model = line.first()?.2.model.clone();
        line.retain(|(.., stream)| stream.model == model);

        let (mut pieces, mut streams, mut tokens) = (Vec::new(), 0, 0);
        while !line.is_empty() {
            line.retain_mut(|(_, id, stream)| {
                // The first segment always goes in, so that none is too large ever to run.
                let fits = |&(_, size): &(_, usize)| {
                    tokens + size <= self.policy.step_tokens || tokens == 0
                };
                let Some((purpose, size)) = stream.next(step).filter(fits) else { return false };
                let Some((segment, serial)) = stream.queue.pop(step, stream.region) else {
                    return false;
                };
                telemetry::count_model_tokens(purpose.name(), size);
                tokens += size;
                pieces.push(Piece { stream: *id, serial, segment });
                stream.waiting_since = step + 1;
                if stream.active_at.take().is_some() {
                    telemetry::record_queue_wait(now.duration_since(stream.queued_at));
                    streams += 1;
                }
                true
            });
        }
        self.skip_stale_drafts();
        self.next_step += 1;
        telemetry::record_batch(streams, tokens);
        Some(Step { model, pieces })
    }

    /// Hands out a step's results, and removes the streams that failed.
    pub fn complete(&mut self, deliveries: BTreeMap<StreamId, Delivery>, now: Instant) {
        for (id, delivery) in deliveries {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            (stream.active_at, stream.queued_at) = (Some(now), now);
            match delivery {
                Ok(outcomes) if outcomes.is_empty() => {}
                Ok(outcomes) => stream.deliver(Ok(outcomes)),
                Err(error) => {
                    stream.deliver(Err(error));
                    self.remove(id);
                }
            }
        }
    }

    /// How many steps a newcomer could wait behind. No stream counts for more than one, since
    /// streams take turns.
    fn backlog_steps(&self) -> usize {
        let step = self.policy.step_tokens;
        let resident = self.streams.values().filter(|stream| !stream.is_evicted());
        resident.map(|stream| stream.queue.backlog(step)).sum::<usize>() / step
    }

    fn skip_stale_drafts(&mut self) {
        let step = self.next_step;
        for stream in self.streams.values_mut() {
            if matches!(stream.next(step), Some((Purpose::Provisional, _)))
                && step + 1 - stream.waiting_since >= OPEN_PATIENCE
            {
                telemetry::count_skipped_update();
                let skipped = stream.queue.skip_draft();
                stream.deliver(Ok(skipped
                    .map(|serial| Outcome { serial, probabilities: None })
                    .collect()));
            }
        }
    }

    fn restore_evicted(&mut self, now: Instant) {
        let mut waiting: Vec<_> = (self.streams.iter())
            .filter(|(_, stream)| stream.needs_region())
            .map(|(&id, stream)| (stream.waiting_since, id, stream.queue.slots(), stream.shape))
            .collect();
        waiting.sort_by_key(|(since, ..)| *since);
        for (_, id, slots, shape) in waiting {
            // Stopping at the first that does not fit keeps small streams from starving it.
            let Some(region) = self.reserve(slots, shape, now) else { return };
            self.streams.entry(id).and_modify(|stream| stream.region = Some(region));
        }
    }

    /// Finds room for `slots`, evicting silent streams if, and only if, that makes enough.
    fn reserve(&mut self, slots: usize, shape: CacheShape, now: Instant) -> Option<Region> {
        let allocate =
            |arena: &mut Arena| arena.allocate(slots * shape.slot_bytes(), shape.row_bytes());
        let range = allocate(&mut self.arena).or_else(|| {
            let silent = self.silent_streams(now);
            let mut trial = self.arena.clone();
            let last = silent.iter().position(|(_, held)| {
                trial.free(held.clone());
                allocate(&mut trial).is_some()
            })?;
            for (id, _) in &silent[..=last] {
                self.evict(*id);
                telemetry::count_eviction();
            }
            allocate(&mut self.arena)
        })?;
        telemetry::add_cache_used(range.len() as f64);
        Some(Region { first_byte: range.start, slots })
    }

    /// The streams that may be evicted with the cache that they hold, the longest silent first.
    fn silent_streams(&self, now: Instant) -> Vec<(StreamId, Range<usize>)> {
        let mut silent: Vec<_> = (self.streams.iter())
            .filter(|(_, stream)| stream.next(self.next_step).is_none())
            .filter_map(|(&id, stream)| Some((stream.active_at?, id, stream.held_bytes()?)))
            .filter(|(since, ..)| now.duration_since(*since) >= self.policy.evict_after)
            .collect();
        silent.sort_by_key(|(since, ..)| *since);
        silent.into_iter().map(|(_, id, held)| (id, held)).collect()
    }

    fn evict(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(held) = stream.held_bytes() else { return };
        stream.region = None;
        stream.queue.forget_cache();
        telemetry::add_cache_used(-(held.len() as f64));
        self.freed.push(self.arena.free(held));
    }
}

#[cfg(test)]
mod tests;
