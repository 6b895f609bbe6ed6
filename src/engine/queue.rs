//! One stream's waiting work, and how it maps to segments.
//!
//! The stream's region holds its prompt windows, then one page. A window sees itself. A block sees
//! everything from the first window to its own last token.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Block, Work};
use crate::model::{Region, Segment};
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

/// Tokens with their place in the stream's region.
#[derive(Clone, Debug)]
struct Run {
    ids: Vec<u32>,
    first_position: usize,
    keys: Range<usize>,
}

#[derive(Debug)]
pub struct Queue {
    /// What the next block must find in the cache: the windows, then the page so far.
    context: Vec<Run>,
    windows: usize,
    /// How many runs of `context` are in the cache.
    cached: usize,
    closed: VecDeque<Block>,
    open: Option<Block>,
    prompt_slots: usize,
    page_slots: usize,
    answer_position: usize,
    /// The last step that wrote to the page. It cannot also start a new page in the same slots.
    page_step: Option<u64>,
}

impl Queue {
    pub fn new(layout: &Layout, prompt: &[u32]) -> Self {
        let mut prompt_slots = 0;
        let mut context = Vec::new();
        for ids in layout.windows(prompt) {
            let keys = prompt_slots..prompt_slots + ids.len();
            prompt_slots = keys.end;
            context.push(Run { ids, first_position: layout.first_position(), keys });
        }
        Self {
            windows: context.len(),
            context,
            cached: 0,
            closed: VecDeque::new(),
            open: None,
            prompt_slots,
            page_slots: layout.page_tokens(),
            answer_position: layout.answer_position(prompt_slots),
            page_step: None,
        }
    }

    /// All the cache that the stream will ever need.
    pub fn slots(&self) -> usize {
        self.prompt_slots + self.page_slots
    }

    pub fn push(&mut self, work: Work) {
        if !work.is_empty() {
            self.closed.extend(work.closed);
            self.open = work.open;
        }
    }

    pub fn has_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    pub fn has_blocks(&self) -> bool {
        self.has_closed() || self.open.is_some()
    }

    /// The waiting tokens that cannot be skipped, counted no further than `cap`.
    pub fn backlog(&self, cap: usize) -> usize {
        let context = self.context[self.cached..].iter().map(|run| run.ids.len());
        let closed = self.closed.iter().map(|block| block.tokens.len());
        let mut sizes = context.chain(closed);
        sizes.try_fold(0, |sum, size| Some(sum + size).filter(|&sum| sum < cap)).unwrap_or(cap)
    }

    /// The purpose and size of what `pop` would give, if that may join `step`.
    pub fn peek(&self, step: u64) -> Option<(Purpose, usize)> {
        if let Some(run) = self.context.get(self.cached) {
            return Some((Purpose::Prompt, run.ids.len()));
        }
        let (purpose, block) = match self.closed.front() {
            Some(block) => (Purpose::Settled, block),
            None => (Purpose::Provisional, self.open.as_ref()?),
        };
        let reuses_slots = block.slot == 0 && self.page_step == Some(step);
        (!reuses_slots).then_some((purpose, block.tokens.len()))
    }

    /// The next segment, with its block if it is to be scored.
    pub fn pop(&mut self, step: u64, region: Region) -> Option<(Segment, Option<Block>)> {
        let (run, block) = if let Some(run) = self.context.get(self.cached) {
            self.cached += 1;
            (run.clone(), None)
        } else if let Some(block) = self.closed.pop_front() {
            let run = self.run_of(&block);
            if block.slot == 0 {
                self.context.truncate(self.windows);
            }
            self.context.push(run.clone());
            self.cached = self.context.len();
            (run, Some(block))
        } else {
            let block = self.open.take()?;
            (self.run_of(&block), Some(block))
        };
        if run.keys.end > self.prompt_slots {
            self.page_step = Some(step);
        }
        let Run { ids, first_position, keys } = run;
        Some((Segment { ids, first_position, region, keys, scored: block.is_some() }, block))
    }

    pub fn skip_open(&mut self) -> Option<Block> {
        self.open.take()
    }

    /// The cache is gone, so the context must be encoded again before the next block.
    pub fn forget_cache(&mut self) {
        self.cached = 0;
    }

    fn run_of(&self, block: &Block) -> Run {
        Run {
            ids: block.tokens.iter().map(|token| token.id).collect(),
            first_position: self.answer_position + block.slot,
            keys: 0..self.prompt_slots + block.slot + block.tokens.len(),
        }
    }
}
