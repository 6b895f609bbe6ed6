//! What an incremental stream keeps in the cache, and where.
//!
//! Its region holds its prompt windows, then one page. A window sees itself. A block sees
//! everything from the first window to its own last token.

use std::ops::Range;

use super::Block;
use crate::device::{Region, Segment, Slots};
use crate::text::IncrementalLayout;

/// Tokens with their place in the stream's region.
#[derive(Clone, Debug)]
struct Run {
    ids: Vec<u32>,
    first_position: usize,
    keys: Range<usize>,
}

#[derive(Debug)]
pub struct Context {
    /// What the next block must find in the cache: the windows, then the page so far.
    runs: Vec<Run>,
    windows: usize,
    /// How many of `runs` are in the cache.
    cached: usize,
    prompt_slots: usize,
    page_slots: usize,
    answer_position: usize,
    /// The last step that wrote to the page. It cannot also start a new page in the same slots.
    page_step: Option<u64>,
}

impl Context {
    pub fn new(layout: &IncrementalLayout, prompt: &[u32]) -> Self {
        let mut prompt_slots = 0;
        let mut runs = Vec::new();
        for ids in layout.windows(prompt) {
            let keys = prompt_slots..prompt_slots + ids.len();
            prompt_slots = keys.end;
            runs.push(Run { ids, first_position: layout.first_position(), keys });
        }
        Self {
            windows: runs.len(),
            runs,
            cached: 0,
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

    /// The sizes of the runs that must be encoded before the next block.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        self.runs[self.cached..].iter().map(|run| run.ids.len())
    }

    pub fn has_slots_for(&self, block: &Block, step: u64) -> bool {
        block.slot > 0 || self.page_step != Some(step)
    }

    /// The first of the missing runs.
    pub fn fill(&mut self, step: u64, region: Region) -> Option<Segment> {
        let run = self.runs.get(self.cached)?.clone();
        self.cached += 1;
        Some(self.segment(run, step, region, false))
    }

    /// Later blocks see this one only if it `settles`.
    pub fn place(&mut self, block: Block, settles: bool, step: u64, region: Region) -> Segment {
        let run = Run {
            first_position: self.answer_position + block.slot,
            keys: 0..self.prompt_slots + block.slot + block.ids.len(),
            ids: block.ids,
        };
        if settles {
            if block.slot == 0 {
                self.runs.truncate(self.windows);
            }
            self.runs.push(run.clone());
            self.cached = self.runs.len();
        }
        self.segment(run, step, region, true)
    }

    /// The cache is gone, so every run must be encoded again before the next block.
    pub fn forget(&mut self) {
        self.cached = 0;
    }

    fn segment(&mut self, run: Run, step: u64, region: Region, scored: bool) -> Segment {
        let Run { ids, first_position, keys } = run;
        if keys.end > self.prompt_slots {
            self.page_step = Some(step);
        }
        Segment { ids, first_position, slots: Some(Slots { region, keys }), scored }
    }
}
