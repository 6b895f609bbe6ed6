//! Hands out contiguous byte ranges of the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Debug)]
pub struct Arena {
    /// The end of each free range, by its start. No two touch.
    holes: BTreeMap<usize, usize>,
    /// The same ranges, as length and start.
    by_length: BTreeSet<(usize, usize)>,
    size: usize,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        Self { holes: BTreeMap::from([(0, size)]), by_length: BTreeSet::from([(size, 0)]), size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes from the smallest hole that fits, so that short windows do not break up large holes.
    pub fn allocate(&mut self, bytes: usize, alignment: usize) -> Option<Range<usize>> {
        let (hole, taken) = self.by_length.range((bytes, 0)..).find_map(|&(length, start)| {
            let first = start.next_multiple_of(alignment);
            (first + bytes <= start + length)
                .then_some((start..start + length, first..first + bytes))
        })?;
        self.take_hole(hole.start);
        self.add_hole(hole.start..taken.start);
        self.add_hole(taken.end..hole.end);
        Some(taken)
    }

    pub fn free(&mut self, range: Range<usize>) {
        let end = self.take_hole(range.end).unwrap_or(range.end);
        let start = match self.holes.range(..range.start).next_back() {
            Some((&start, &end)) if end == range.start => start,
            _ => range.start,
        };
        self.take_hole(start);
        self.add_hole(start..end);
    }

    pub fn holes(&self) -> impl Iterator<Item = Range<usize>> {
        self.holes.iter().map(|(&start, &end)| start..end)
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.by_length.insert((hole.len(), hole.start));
        }
    }

    /// Removes the hole that starts there, if any, and returns its end.
    fn take_hole(&mut self, start: usize) -> Option<usize> {
        let end = self.holes.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
        a.start < b.end && b.start < a.end
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_never_overlap_and_all_come_back(
            steps in prop::collection::vec((1..300usize, 1..9usize, any::<Option<Index>>()), 0..60),
        ) {
            let mut arena = Arena::new(1000);
            let mut held: Vec<Range<usize>> = Vec::new();
            for (bytes, alignment, freed) in steps {
                if let Some(range) = arena.allocate(bytes, alignment) {
                    prop_assert!(range.len() == bytes && range.end <= 1000);
                    prop_assert_eq!(range.start % alignment, 0);
                    prop_assert!(!held.iter().any(|other| overlap(other, &range)));
                    held.push(range);
                }
                if let Some(index) = freed.filter(|_| !held.is_empty()) {
                    arena.free(held.swap_remove(index.index(held.len())));
                    prop_assert!(!arena.holes().any(|hole| held.iter().any(|it| overlap(it, &hole))));
                }
            }
            for range in held {
                arena.free(range);
            }
            prop_assert_eq!(arena.allocate(1000, 1), Some(0..1000));
        }
    }
}
