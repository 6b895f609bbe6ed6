//! One stream's waiting work, and how it maps to segments.

use std::collections::VecDeque;
use std::mem;

use super::context::Context;
use super::{Block, Work};
use crate::device::{Region, Segment};
use crate::text::Layout;

/// Why tokens go through the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To fill the cache: the prompt, and after an eviction the page as well.
    Prompt,
    Settled,
    Provisional,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Settled => "settled",
            Self::Provisional => "provisional",
        }
    }
}

#[derive(Debug)]
pub struct Queue {
    placement: Placement,
    closed: VecDeque<Block>,
    open: VecDeque<Block>,
    /// Whether a block of the draft in `open` has been taken.
    draft_is_begun: bool,
}

#[derive(Debug)]
enum Placement {
    Cached(Context),
    /// Each block is a whole sequence, which needs no cache.
    Alone {
        first_position: usize,
    },
}

impl Queue {
    /// A pair model's prompt comes with each of its blocks instead.
    pub fn new(layout: &Layout, prompt: &[u32]) -> Self {
        let placement = match layout {
            Layout::Incremental(layout) => Placement::Cached(Context::new(layout, prompt)),
            Layout::Pair(layout) => Placement::Alone { first_position: layout.first_position() },
        };
        Self { placement, closed: VecDeque::new(), open: VecDeque::new(), draft_is_begun: false }
    }

    /// All the cache that the stream will ever need.
    pub fn slots(&self) -> usize {
        self.context().map_or(0, Context::slots)
    }

    pub fn push(&mut self, work: Work) {
        if !work.is_empty() {
            self.closed.extend(work.closed);
            self.open = work.open.into();
            self.draft_is_begun = false;
        }
    }

    pub fn has_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    pub fn has_blocks(&self) -> bool {
        self.has_closed() || !self.open.is_empty()
    }

    pub fn is_amid_draft(&self) -> bool {
        self.draft_is_begun && !self.open.is_empty()
    }

    /// The waiting tokens that cannot be skipped, counted no further than `cap`.
    pub fn backlog(&self, cap: usize) -> usize {
        let context = self.context().into_iter().flat_map(Context::missing);
        let mut sizes = context.chain(self.closed.iter().map(|block| block.ids.len()));
        sizes.try_fold(0, |sum, size| Some(sum + size).filter(|&sum| sum < cap)).unwrap_or(cap)
    }

    /// The purpose and size of what `pop` would give, if that may join `step`.
    pub fn peek(&self, step: u64) -> Option<(Purpose, usize)> {
        if let Some(size) = self.context().and_then(|context| context.missing().next()) {
            return Some((Purpose::Prompt, size));
        }
        let (purpose, block) = match self.closed.front() {
            Some(block) => (Purpose::Settled, block),
            None => (Purpose::Provisional, self.open.front()?),
        };
        let fits = self.context().is_none_or(|context| context.has_slots_for(block, step));
        fits.then_some((purpose, block.ids.len()))
    }

    /// The next segment, with its block's serial if it is to be scored. A stream that needs cache
    /// gives none without its `region`.
    pub fn pop(&mut self, step: u64, region: Option<Region>) -> Option<(Segment, Option<u64>)> {
        if let Placement::Cached(context) = &mut self.placement
            && let Some(segment) = context.fill(step, region?)
        {
            return Some((segment, None));
        }
        let settles = self.has_closed();
        let block = self.closed.pop_front().or_else(|| self.open.pop_front())?;
        self.draft_is_begun = !settles;
        let serial = block.serial;
        let segment = match self.placement {
            Placement::Cached(ref mut context) => context.place(block, settles, step, region?),
            Placement::Alone { first_position } => {
                Segment { ids: block.ids, first_position, slots: None, scored: true }
            }
        };
        Some((segment, Some(serial)))
    }

    /// Drops the draft, and gives the serials of its blocks.
    pub fn skip_draft(&mut self) -> impl Iterator<Item = u64> + use<> {
        mem::take(&mut self.open).into_iter().map(|block| block.serial)
    }

    pub fn forget_cache(&mut self) {
        if let Placement::Cached(context) = &mut self.placement {
            context.forget();
        }
    }

    fn context(&self) -> Option<&Context> {
        match &self.placement {
            Placement::Cached(context) => Some(context),
            Placement::Alone { .. } => None,
        }
    }
}
