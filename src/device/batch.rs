//! What one forward pass computes.

use std::ops::Range;
use std::sync::Arc;

use super::Region;

/// A run of tokens that attend to the same keys.
#[derive(Clone, Debug)]
pub struct Segment {
    pub ids: Arc<[u32]>,
    pub first_position: usize,
    /// `None` for tokens that see only each other, and leave nothing in the KV cache.
    pub placement: Option<Placement>,
    /// Whether their probabilities are wanted, or only their keys and values.
    pub scored: bool,
    /// Whether to find what its tokens attend to in the prompt, too.
    pub wants_evidence: bool,
}

/// Where a segment's keys and values go. It attends to all of `context`, then to `region` up to
/// its own last token.
#[derive(Clone, Debug)]
pub struct Placement {
    pub context: Arc<[Region]>,
    pub region: Region,
    pub first_slot: usize,
}

impl Placement {
    /// For tokens that fill `region`, and see only each other.
    pub fn alone(region: Region) -> Self {
        Self { context: Arc::default(), region, first_slot: 0 }
    }
}

impl Segment {
    /// Each region that it attends to, in order, with the number of slots that it sees there.
    pub fn visible(&self) -> impl Iterator<Item = (Region, usize)> {
        self.placement.iter().flat_map(|Placement { context, region, first_slot }| {
            let own = (*region, first_slot + self.ids.len());
            context.iter().map(|&region| (region, region.slots)).chain([own])
        })
    }
}

/// Segments of any streams, without padding. Each layer writes all keys before it attends, so a
/// segment may see others of the same batch, in any order. All have a placement or none has, since
/// a batch is for one model.
#[derive(Debug, Default)]
pub struct Batch {
    segments: Vec<Segment>,
}

impl Batch {
    /// Puts the scored segments first, keeping their order, so the last layer can drop the rest.
    pub fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| !segment.scored);
        Self { segments }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Each segment, with the rows that its tokens take in the batch.
    pub fn rows(&self) -> impl Iterator<Item = (Range<usize>, &Segment)> {
        self.segments.iter().scan(0..0, |rows, segment| {
            *rows = rows.end..rows.end + segment.ids.len();
            Some((rows.clone(), segment))
        })
    }

    pub fn tokens(&self) -> usize {
        self.segments.iter().map(|segment| segment.ids.len()).sum()
    }

    pub fn scored_tokens(&self) -> usize {
        let scored = self.segments.iter().filter(|segment| segment.scored);
        scored.map(|segment| segment.ids.len()).sum()
    }
}
