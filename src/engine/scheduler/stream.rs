//! The scheduler's state for one stream, and how its waiting work maps to segments.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::Role;
use super::load::Load;
use super::queues::{Priority, Ticket};
use crate::device::{Placement, Region, Segment};
use crate::engine::cache_manager::{CacheManager, Reservation};
use crate::engine::prefix::{Prefix, Window};
use crate::engine::step::Output;
use crate::engine::work::{Block, Delivery, ModelId, Outcome, Work};

pub struct Stream {
    pub model: ModelId,
    pub prefix: Arc<Prefix>,
    /// False for a stream that only holds a prompt, and for a pair model's.
    pub has_page: bool,
    pub is_shadow: bool,
    /// `None` while it is evicted.
    cache: Option<Cached>,
    deliveries: UnboundedSender<Delivery>,

    closed: VecDeque<Block>,
    closed_tokens: usize,
    open: VecDeque<Block>,
    /// The settled blocks of the current page, which the next block attends to.
    page: Vec<Block>,
    /// The last step that wrote to the page. It cannot also start a new page in the same slots.
    page_step: Option<u64>,

    /// The steps with work of its own that have not ended.
    pub running_steps: usize,
    /// The last step with work of its own.
    pub last_step: Option<u64>,
    /// When it last sent or got anything.
    pub active_at: Instant,
    pub indexed: Indexed,
}

struct Cached {
    windows: Arc<[Region]>,
    page: Option<Region>,
    /// The windows before this one need no prefill.
    next_window: usize,
    /// The same for the blocks of the page.
    next_block: usize,
    /// What is left to prefill of the windows that were allocated for this stream.
    missed_tokens: usize,
}

/// Where the scheduler has entered a stream, so that it can take it out again.
#[derive(Default)]
pub struct Indexed {
    pub ticket: Option<Ticket>,
    /// Since when it has held cache with nothing to do.
    pub idle_since: Option<Instant>,
    pub load: Load,
}

impl Stream {
    pub fn new(
        model: ModelId,
        prefix: Arc<Prefix>,
        role: Role,
        deliveries: UnboundedSender<Delivery>,
        now: Instant,
    ) -> Self {
        Self {
            model,
            has_page: role != Role::Prompt && prefix.page_slots > 0,
            is_shadow: role == Role::Shadow,
            prefix,
            cache: None,
            deliveries,
            closed: VecDeque::new(),
            closed_tokens: 0,
            open: VecDeque::new(),
            page: Vec::new(),
            page_step: None,
            running_steps: 0,
            last_step: None,
            active_at: now,
            indexed: Indexed::default(),
        }
    }

    pub fn deliver(&self, delivery: Delivery) {
        // The receiver is gone only if the stream is about to be closed.
        let _ = self.deliveries.send(delivery);
    }

    pub fn push(&mut self, work: Work) {
        if !work.is_empty() {
            self.closed_tokens += work.closed.iter().map(|block| block.ids.len()).sum::<usize>();
            self.closed.extend(work.closed);
            self.open = work.open.into();
        }
    }

    pub fn skip_draft(&mut self) {
        let skipped = |block: Block| Outcome { serial: block.serial, scores: None };
        let outcomes = self.open.drain(..).map(skipped).collect();
        self.deliver(Ok(outcomes));
    }

    pub fn has_blocks(&self) -> bool {
        !self.closed.is_empty() || !self.open.is_empty()
    }

    pub fn is_evicted(&self) -> bool {
        self.cache.is_none()
    }

    /// A pair model's stream is never evicted, but holds nothing.
    pub fn holds_cache(&self) -> bool {
        !self.is_evicted() && !self.prefix.windows.is_empty()
    }

    pub fn hold(&mut self, Reservation { windows, page, missed_tokens }: Reservation) {
        self.cache = Some(Cached { windows, page, next_window: 0, next_block: 0, missed_tokens });
    }

    pub fn evict(&mut self, manager: &mut CacheManager) {
        if let Some(cached) = self.cache.take() {
            manager.release(&self.prefix, cached.page);
        }
    }

    /// A window that was allocated for this stream has gone into a step.
    pub fn note_prefilled(&mut self, tokens: usize) {
        if let Some(cached) = &mut self.cache {
            cached.missed_tokens = cached.missed_tokens.saturating_sub(tokens);
        }
    }

    /// The waiting tokens that cannot be skipped. A shared window counts for one stream only.
    pub fn backlog_tokens(&self) -> usize {
        let cached = self.cache.as_ref().filter(|_| !self.is_shadow);
        cached.map_or(0, |cached| cached.missed_tokens + self.closed_tokens)
    }

    pub fn draft_tokens(&self) -> usize {
        self.open.iter().filter(|_| !self.is_evicted()).map(|block| block.ids.len()).sum()
    }

    /// The windows that it still waits for.
    pub fn wanted_windows(&self, manager: &CacheManager) -> impl Iterator<Item = &Window> {
        let first = self.cache.as_ref().map_or(usize::MAX, |cached| cached.next_window);
        self.prefix.windows.iter().skip(first).filter(|window| manager.is_wanted(&window.key))
    }

    /// The priority and size of what `pop` would give, if that may join `step`.
    pub fn peek(&mut self, manager: &CacheManager, step: u64) -> Option<(Priority, usize)> {
        let (priority, size) = self.next_segment(manager, step)?;
        Some((if self.is_shadow { Priority::Shadow } else { priority }, size))
    }

    fn next_segment(&mut self, manager: &CacheManager, step: u64) -> Option<(Priority, usize)> {
        let cached = self.cache.as_mut()?;
        while let Some(window) = self.prefix.windows.get(cached.next_window) {
            if manager.is_wanted(&window.key) {
                return Some((Priority::Prefill, window.ids.len()));
            }
            cached.next_window += 1;
        }
        if let Some(block) = self.page.get(cached.next_block) {
            return Some((Priority::Prefill, block.ids.len()));
        }
        let (priority, block) = match self.closed.front() {
            Some(block) => (Priority::Settled, block),
            None => (Priority::Provisional, self.open.front()?),
        };
        (block.slot > 0 || self.page_step != Some(step)).then_some((priority, block.ids.len()))
    }

    /// The segment that `peek` has just described.
    pub fn pop(&mut self, step: u64) -> Option<(Output, Segment)> {
        let cached = self.cache.as_mut()?;
        if let Some(Window { key, ids }) = self.prefix.windows.get(cached.next_window) {
            let placement = Some(Placement::alone(cached.windows[cached.next_window]));
            let (ids, first_position) = (Arc::clone(ids), self.prefix.window_position);
            cached.next_window += 1;
            return Some((
                Output::Window(*key),
                Segment { ids, first_position, placement, scored: false, wants_evidence: false },
            ));
        }
        let is_settling = cached.next_block == self.page.len() && !self.closed.is_empty();
        let wants_evidence = self.prefix.wants_evidence && is_settling;
        let (output, block) = if let Some(block) = self.page.get(cached.next_block) {
            cached.next_block += 1;
            (Output::Page, block.clone())
        } else if let Some(block) = self.closed.pop_front() {
            self.closed_tokens -= block.ids.len();
            if self.has_page {
                if block.slot == 0 {
                    self.page.clear();
                }
                self.page.push(block.clone());
                cached.next_block = self.page.len();
            }
            (Output::Scores(block.serial), block)
        } else {
            self.open.pop_front().map(|block| (Output::Scores(block.serial), block))?
        };
        self.page_step = self.has_page.then_some(step);
        let placement = cached.page.map(|region| Placement {
            context: Arc::clone(&cached.windows),
            region,
            first_slot: block.slot,
        });
        let (first_position, scored) =
            (self.prefix.answer_position + block.slot, output != Output::Page);
        Some((
            output,
            Segment { ids: block.ids, first_position, placement, scored, wants_evidence },
        ))
    }
}
