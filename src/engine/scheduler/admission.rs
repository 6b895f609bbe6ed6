//! Who is admitted, and who loses cache so that another stream can have it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::Scheduler;
use super::stream::Stream;
use crate::engine::prefix::Prefix;
use crate::engine::work::{Delivery, Error, ModelId, StreamId};
use crate::telemetry;

/// How often the evicted streams that have work look for room.
const RETRY_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct NewStream {
    pub id: StreamId,
    pub model: ModelId,
    pub prefix: Arc<Prefix>,
    pub role: Role,
    pub deliveries: UnboundedSender<Delivery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A prompt with its answer.
    Whole,
    /// A prompt whose answers are attached later.
    Prompt,
    /// An answer to the prompt of that stream. It was admitted with it, and so is never refused.
    Attached(StreamId),
    /// A prompt with its answer, for the shadow model. It runs only while nothing else waits, counts
    /// for no load, evicts no stream, and ends as soon as another needs its cache.
    Shadow,
}

impl Scheduler {
    pub fn admit(&mut self, new: NewStream, now: Instant) -> Result<(), Error> {
        let NewStream { id, model, prefix, role, deliveries } = new;
        let (is_attached, tokens) = (matches!(role, Role::Attached(_)), prefix.tokens());
        if self.is_stopped {
            return Err(Error::Stopped);
        }
        if prefix.bytes() > self.cache.size() {
            let (needed_mib, budget_mib) =
                (prefix.bytes().div_ceil(1 << 20), self.cache.size() >> 20);
            return Err(Error::LargerThanCache { needed_mib, budget_mib });
        }
        if self.is_overloaded() && !is_attached {
            return Err(Error::Overloaded);
        }
        self.streams.insert(id, Stream::new(model, prefix, role, deliveries, now));
        match self.make_resident(id, false, now) {
            _ if is_attached => {}
            Some(_) if role == Role::Shadow => drop(self.shadows.insert(id)),
            Some(missed) => telemetry::count_prefix_cache_query(tokens, tokens - missed),
            None => {
                self.remove(id);
                return Err(Error::CacheFull);
            }
        }
        self.reindex(id, now);
        Ok(())
    }

    /// How long a new stream would wait for the work that is queued.
    pub fn expected_wait(&self) -> Duration {
        self.load.wait
    }

    pub fn is_overloaded(&self) -> bool {
        self.load.wait >= self.policy.max_wait
            || self.load.backlog_tokens / self.policy.step_tokens >= self.policy.max_backlog_steps
    }

    /// Lower is a better device for `new`: the time until its prompt would be encoded here, then
    /// the open streams.
    pub fn placement_cost(&self, new: &NewStream) -> (Duration, usize) {
        let tokens = self.load.draft_tokens + self.cache.missing_tokens(&new.prefix);
        let own = self.models.get(&new.model).map(|queues| queues.time_for(tokens));
        // Devices of one kind measure slightly different rates, which must not decide a tie.
        let coarse = |time: Duration| Duration::from_millis(time.as_millis() as u64 / 10 * 10);
        (coarse(self.load.wait + own.unwrap_or_default()), self.streams.len())
    }

    /// Finds room for an evicted stream that has had work `since` then, or has it wait.
    ///
    /// A stream that waits holds up no other, so newcomers may keep taking the room that it needs.
    /// It therefore preempts younger streams once it has waited as long as a silent one may hold
    /// its cache. The oldest stream can always run, and so none starves.
    pub(super) fn restore(&mut self, id: StreamId, since: Instant, now: Instant) {
        let preempts = now.duration_since(since) >= self.policy.evict_after;
        if self.make_resident(id, preempts, now).is_some() {
            self.waiting.remove(&id);
            self.reindex(id, now);
        } else {
            self.wait_for_room(id, since, now);
        }
    }

    pub(super) fn retry_waiting(&mut self, now: Instant) {
        if self.next_retry.take_if(|due| *due <= now).is_some() {
            for (id, since) in self.waiting.clone() {
                self.restore(id, since, now);
            }
        }
    }

    fn wait_for_room(&mut self, id: StreamId, since: Instant, now: Instant) {
        self.waiting.insert(id, since);
        self.next_retry.get_or_insert(now + RETRY_PERIOD);
    }

    /// Reserves a stream's cache, evicting others if they hold enough. Returns the tokens of its
    /// prompt that were not in the cache.
    fn make_resident(&mut self, id: StreamId, preempts: bool, now: Instant) -> Option<usize> {
        loop {
            let stream = self.streams.get_mut(&id)?;
            if let Some(reservation) =
                self.cache.reserve(id, stream.model, &stream.prefix, stream.has_page)
            {
                let missed_tokens = reservation.missed_tokens;
                stream.hold(reservation);
                self.resident.extend(stream.holds_cache().then_some(id));
                return Some(missed_tokens);
            }
            if stream.is_shadow {
                return None;
            }
            if let Some(&shadow) = self.shadows.last() {
                self.fail(shadow, Error::CacheFull);
                continue;
            }
            // With no shortfall, the free bytes are there but no hole is large enough.
            let shortfall = self.cache.shortfall(&stream.prefix, stream.has_page).max(1);
            for victim in self.victims(id, shortfall, preempts, now)? {
                self.evict(victim, now);
            }
        }
    }

    /// The first streams that `id` may evict and that hold `bytes` together: the longest silent
    /// ones, then if it `preempts`, the youngest. `None` if evicting them all would be in vain.
    fn victims(
        &self,
        id: StreamId,
        bytes: usize,
        preempts: bool,
        now: Instant,
    ) -> Option<Vec<StreamId>> {
        let is_silent = |since: Instant| now.duration_since(since) >= self.policy.evict_after;
        let silent = self.idle.iter().take_while(|(since, _)| is_silent(*since)).map(|&(_, id)| id);
        let younger = self.resident.range(id..).rev().copied().take_while(|_| preempts);
        let younger =
            younger.filter(|id| !self.streams[id].indexed.idle_since.is_some_and(is_silent));
        let (mut victims, mut held) = (Vec::new(), 0);
        for victim in silent.chain(younger) {
            victims.push(victim);
            held += self.streams[&victim].prefix.bytes();
            if held >= bytes {
                return Some(victims);
            }
        }
        None
    }

    fn evict(&mut self, id: StreamId, now: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.evict(&mut self.cache);
        if stream.has_blocks() {
            self.wait_for_room(id, now, now);
        }
        self.resident.remove(&id);
        self.reindex(id, now);
        telemetry::count_eviction();
    }
}
