//! Hands out contiguous byte ranges of the cache.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Arena {
    /// The end of each free range, by its start. No two touch.
    holes: BTreeMap<usize, usize>,
    size: usize,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        Self { holes: BTreeMap::from([(0, size)]), size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes the lowest range that fits, which keeps the top free for long prompts.
    pub fn allocate(&mut self, bytes: usize, alignment: usize) -> Option<Range<usize>> {
        let (hole, taken) = self.holes.iter().find_map(|(&start, &end)| {
            let first = start.next_multiple_of(alignment);
            (first + bytes <= end).then_some((start..end, first..first + bytes))
        })?;
        self.holes.remove(&hole.start);
        for rest in [hole.start..taken.start, taken.end..hole.end] {
            if !rest.is_empty() {
                self.holes.insert(rest.start, rest.end);
            }
        }
        Some(taken)
    }

    /// Takes a range back, and returns the whole hole that it is now a part of.
    pub fn free(&mut self, range: Range<usize>) -> Range<usize> {
        let end = self.holes.remove(&range.end).unwrap_or(range.end);
        let before = self.holes.range(..range.start).next_back();
        let start = match before {
            Some((&start, &end)) if end == range.start => start,
            _ => range.start,
        };
        self.holes.insert(start, end);
        start..end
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
                    let hole = arena.free(held.swap_remove(index.index(held.len())));
                    prop_assert!(!held.iter().any(|other| overlap(other, &hole)));
                }
            }
            for range in held {
                arena.free(range);
            }
            prop_assert_eq!(arena.allocate(1000, 1), Some(0..1000));
        }
    }
}
