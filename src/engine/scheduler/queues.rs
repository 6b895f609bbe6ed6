//! The order in which one model's streams get into a step.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::engine::work::StreamId;

/// After this many steps without any prefill, a window goes before the closed sentences.
const PREFILL_PATIENCE: u32 = 2;
/// The weight of the latest step in the estimate of a token's time.
const RATE_WEIGHT: f64 = 0.2;

/// Why tokens go through the model, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A closed sentence, which a gateway may be holding back.
    Settled,
    /// To fill the cache: the prompt, and after an eviction the page as well.
    Prefill,
    /// An open sentence, which is skipped under load.
    Provisional,
    /// Any work of the shadow model.
    Shadow,
}

impl Priority {
    /// The label `purpose` of its metric.
    pub fn label(self) -> &'static str {
        match self {
            Self::Settled => "settled",
            Self::Prefill => "prompt",
            Self::Provisional => "provisional",
            Self::Shadow => "shadow",
        }
    }
}

/// A stream's place in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub priority: Priority,
    /// Lower goes first.
    pub order: u64,
    /// The tokens that it may run before it goes to the back.
    pub quantum: usize,
    /// The first step that it could have joined, since it last ran.
    pub since_step: u64,
    pub since: Instant,
}

pub struct Queues {
    /// By [`Priority`].
    queues: [BTreeSet<(u64, StreamId)>; 4],
    /// The tokens that have run of each priority, which serve as that queue's clock.
    served: [u64; 4],
    steps_without_prefill: u32,
    /// The model that has waited longest gets the next step.
    pub last_step: u64,
    /// What a token takes in a full step.
    token_time: Duration,
}

impl Queues {
    pub fn new(token_time: Duration) -> Self {
        let (queues, served) = Default::default();
        Self { queues, served, steps_without_prefill: 0, last_step: 0, token_time }
    }

    /// Queues a stream for `quantum` tokens, by when it would finish them if it ran alone, as in
    /// weighted fair queueing. So a short prompt passes long ones, and those pass nothing forever.
    pub fn push(
        &mut self,
        id: StreamId,
        priority: Priority,
        quantum: usize,
        step: u64,
        now: Instant,
    ) -> Ticket {
        let order = match priority {
            Priority::Provisional => step,
            // The oldest goes first, so that answers end one after another and free their cache.
            Priority::Shadow => 0,
            Priority::Settled | Priority::Prefill => {
                self.served[priority as usize] + quantum as u64
            }
        };
        self.queues[priority as usize].insert((order, id));
        Ticket { priority, order, quantum, since_step: step, since: now }
    }

    pub fn remove(&mut self, id: StreamId, ticket: Ticket) {
        self.queues[ticket.priority as usize].remove(&(ticket.order, id));
    }

    /// The first stream of each queue, in the order in which they are offered room in a step.
    pub fn heads(&self) -> impl Iterator<Item = StreamId> {
        use Priority::{Prefill, Provisional, Settled, Shadow};

        let is_overdue = self.steps_without_prefill >= PREFILL_PATIENCE;
        let order = if is_overdue {
            [Prefill, Settled, Provisional, Shadow]
        } else {
            [Settled, Prefill, Provisional, Shadow]
        };
        order.into_iter().filter_map(|priority| Some(self.queues[priority as usize].first()?.1))
    }

    /// The streams whose drafts were queued by `step`.
    pub fn drafts_since(&self, step: u64) -> impl Iterator<Item = StreamId> {
        self.queues[Priority::Provisional as usize]
            .range(..=(step, StreamId::MAX))
            .map(|&(_, id)| id)
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(BTreeSet::is_empty)
    }

    /// Lower gets the next step. A prefill is as urgent as a closed sentence, which waits for one.
    pub fn urgency(&self) -> Priority {
        use Priority::{Prefill, Provisional, Settled, Shadow};

        let has_work = |priority: &Priority| !self.queues[*priority as usize].is_empty();
        [Settled, Prefill, Provisional].into_iter().find(has_work).unwrap_or(Shadow).max(Prefill)
    }

    pub fn note_served(&mut self, priority: Priority, tokens: usize) {
        self.served[priority as usize] += tokens as u64;
        if priority == Priority::Prefill {
            self.steps_without_prefill = 0;
        }
    }

    /// Call it when a step has been filled.
    pub fn note_step(&mut self, step: u64, has_prefill: bool) {
        self.last_step = step;
        let was_passed_over = !has_prefill && !self.queues[Priority::Prefill as usize].is_empty();
        self.steps_without_prefill =
            if was_passed_over { self.steps_without_prefill + 1 } else { 0 };
    }

    pub fn time_for(&self, tokens: usize) -> Duration {
        self.token_time.saturating_mul(tokens.try_into().unwrap_or(u32::MAX))
    }

    pub fn note_time(&mut self, tokens: usize, elapsed: Duration) {
        let latest = elapsed.mul_f64(RATE_WEIGHT / tokens as f64);
        self.token_time = self.token_time.mul_f64(1.0 - RATE_WEIGHT) + latest;
    }
}
