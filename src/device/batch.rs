//! What one forward pass computes.

use std::ops::Range;

use super::Region;

/// A run of tokens that attend to the same keys.
#[derive(Clone, Debug)]
pub struct Segment {
    pub ids: Vec<u32>,
    pub first_position: usize,
    /// `None` for tokens that see only each other, and leave nothing in the cache.
    pub slots: Option<Slots>,
    /// Whether their probabilities are wanted, or only their keys and values.
    pub scored: bool,
}

/// The part of the cache that a segment sees. Its own tokens take the last of these slots.
#[derive(Clone, Debug)]
pub struct Slots {
    pub region: Region,
    pub keys: Range<usize>,
}

/// Segments of any streams, without padding. Each layer writes all keys before it attends, so a
/// segment may see others of the same batch, in any order. All have slots or none has, since a
/// batch is for one model.
#[derive(Debug)]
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

    pub fn tokens(&self) -> usize {
        self.segments.iter().map(|segment| segment.ids.len()).sum()
    }

    pub fn scored_tokens(&self) -> usize {
        let scored = self.segments.iter().filter(|segment| segment.scored);
        scored.map(|segment| segment.ids.len()).sum()
    }
}
