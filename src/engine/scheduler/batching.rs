//! Fills steps from the queues, and hands out their results.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::queues::Priority;
use crate::engine::prefix::WindowKey;
use crate::engine::step::{Item, Output, Step, StepResult};
use crate::engine::work::{ModelId, StreamId};
use crate::telemetry;

/// A draft that found no room in this many steps is skipped, so that its chunk is answered.
const DRAFT_PATIENCE: u64 = 4;
/// The next step is assembled when this part of the running step's expected time has passed. Any
/// sooner, and the sentences that close meanwhile would have to wait for both.
const LOOK_AHEAD_AT: f64 = 0.8;

pub struct RunningStep {
    number: u64,
    model: ModelId,
    tokens: usize,
    streams: Vec<StreamId>,
    windows: Vec<WindowKey>,
    has_prefill: bool,
    /// Whether it has work that a client waits for.
    has_clients: bool,
    began: Instant,
    expected: Duration,
}

impl Scheduler {
    /// The step to give the device now, if any. The device runs steps in order.
    pub fn next_step(&mut self, now: Instant) -> Option<Step> {
        self.retry_waiting(now);
        if !self.running.is_empty() && self.look_ahead_at().is_none_or(|due| now < due) {
            return None;
        }
        let waiting = self.models.iter().filter(|(_, queues)| !queues.is_empty());
        let (&model, _) = waiting.min_by_key(|(_, it)| (it.urgency(), it.last_step))?;
        let (mut items, mut step) = (Vec::new(), RunningStep::new(self.next_step, model, now));
        while let Some((id, priority)) = self.next_that_fits(&step) {
            items.push(self.take(id, priority, &mut step, now));
        }

        let queues = self.models.get_mut(&model)?;
        queues.note_step(step.number, step.has_prefill);
        step.expected = queues.time_for(step.tokens);
        self.next_step += 1;
        // A stream whose next block starts a new page had to leave its queue for this step.
        step.streams.iter().for_each(|&id| self.reindex(id, now));
        self.skip_stale_drafts(now);
        telemetry::record_batch(step.streams.len(), step.tokens);
        self.running.push_back(step);
        Some(Step { model, items })
    }

    /// Takes the result of the oldest running step, and removes the streams that failed.
    pub fn complete(&mut self, result: StepResult, now: Instant) {
        let Some(step) = self.running.pop_front() else { return };
        if let Some(next) = self.running.front_mut() {
            next.began = now;
        }
        // A small step is mostly overhead, and says little of how fast a backlog would drain.
        if 2 * step.tokens >= self.policy.step_tokens
            && let Some(queues) = self.models.get_mut(&step.model)
        {
            queues.note_time(step.tokens, result.elapsed);
        }
        // This looks at every stream, but only after a fault.
        for (key, error) in &result.failed_windows {
            let reads_it =
                |id: &StreamId| self.streams[id].prefix.windows.iter().any(|it| it.key == *key);
            for id in Vec::from_iter(self.streams.keys().copied().filter(reads_it)) {
                self.fail(id, error.clone());
            }
        }
        for key in &step.windows {
            self.cache.end_encoding(key, step.number, !result.failed_windows.contains_key(key));
        }
        for (id, delivery) in result.deliveries {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            (stream.running_steps, stream.active_at) = (stream.running_steps - 1, now);
            match delivery {
                Ok(outcomes) if outcomes.is_empty() => {}
                Ok(outcomes) => stream.deliver(Ok(outcomes)),
                Err(error) => self.fail(id, error),
            }
            self.reindex(id, now);
        }
    }

    /// When to assemble a second step behind the running one. Only a full one is worth it, since
    /// any other could still grow.
    pub(super) fn look_ahead_at(&self) -> Option<Instant> {
        let running = self.running.front().filter(|_| self.running.len() == 1)?;
        let is_full = self.load.backlog_tokens + self.load.draft_tokens >= self.policy.step_tokens;
        let is_runnable = self.models.values().any(|queues| queues.urgency() < Priority::Shadow);
        (is_full && is_runnable).then(|| running.began + running.expected.mul_f64(LOOK_AHEAD_AT))
    }

    /// A step's first segment always fits, so that none is too large ever to run.
    fn next_that_fits(&mut self, step: &RunningStep) -> Option<(StreamId, Priority)> {
        self.models[&step.model].heads().find_map(|id| {
            let (priority, size) = self.streams.get_mut(&id)?.peek(&self.cache, step.number)?;
            let fits = step.tokens == 0 || step.tokens + size <= self.policy.step_tokens;
            let would_delay = priority == Priority::Shadow && step.has_clients;
            (fits && !would_delay).then_some((id, priority))
        })
    }

    /// Moves a stream's next segment into `step`.
    fn take(
        &mut self,
        id: StreamId,
        priority: Priority,
        step: &mut RunningStep,
        now: Instant,
    ) -> Item {
        let stream = self.streams.get_mut(&id).expect("only open streams are queued");
        let (output, segment) = stream.pop(step.number).expect("a queued stream has work");
        let ticket = stream.indexed.ticket.as_mut().expect("a queued stream has a ticket");
        let tokens = segment.ids.len();
        if stream.last_step.replace(step.number) != Some(step.number) {
            if !stream.is_shadow {
                telemetry::record_queue_wait(now.duration_since(ticket.since));
            }
            stream.running_steps += 1;
            step.streams.push(id);
        }
        ticket.quantum = ticket.quantum.saturating_sub(tokens);
        (ticket.since_step, ticket.since) = (step.number + 1, now);

        step.tokens += tokens;
        step.has_clients |= priority != Priority::Shadow;
        step.has_prefill |= priority == Priority::Prefill;
        self.models.entry(step.model).and_modify(|queues| queues.note_served(priority, tokens));
        telemetry::count_model_tokens(priority.label(), tokens);
        if let Output::Window(key) = output {
            step.windows.push(key);
            let waiting = self.cache.begin_encoding(&key, step.number);
            self.streams.entry(waiting[0]).and_modify(|first| first.note_prefilled(tokens));
            waiting.into_iter().for_each(|id| self.reindex(id, now));
        }
        self.reindex(id, now);
        Item { stream: id, output, segment }
    }

    fn skip_stale_drafts(&mut self, now: Instant) {
        let Some(oldest) = self.next_step.checked_sub(DRAFT_PATIENCE) else { return };
        let old = self.models.values().flat_map(|queues| queues.drafts_since(oldest));
        for id in old.collect::<Vec<_>>() {
            let stream = self.streams.get_mut(&id).expect("only open streams are queued");
            // The skip must not overtake the outcomes of a step that is still running.
            let is_stale = stream.indexed.ticket.is_some_and(|ticket| ticket.since_step <= oldest);
            if is_stale && stream.running_steps == 0 {
                stream.skip_draft();
                telemetry::count_skipped_update();
                self.reindex(id, now);
            }
        }
    }
}

impl RunningStep {
    fn new(number: u64, model: ModelId, now: Instant) -> Self {
        Self {
            number,
            model,
            tokens: 0,
            streams: Vec::new(),
            windows: Vec::new(),
            has_prefill: false,
            has_clients: false,
            began: now,
            expected: Duration::ZERO,
        }
    }
}
