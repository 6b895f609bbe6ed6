//! Follows provisional flags until their text settles, to count those that were taken back.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

/// The end of each stretch that was flagged, by its start. A flag that grows or shifts from one
/// update to the next stays one stretch, so no two overlap.
#[derive(Default)]
pub struct ProvisionalFlags(BTreeMap<u32, u32>);

impl ProvisionalFlags {
    pub fn note(&mut self, flags: impl IntoIterator<Item = Range<u32>>) {
        for Range { mut start, mut end } in flags {
            while let Some((&first, &last)) = self.0.range(..end).next_back()
                && last > start
            {
                self.0.remove(&first);
                (start, end) = (start.min(first), end.max(last));
            }
            self.0.insert(start, end);
        }
    }

    /// Forgets each stretch, and gives whether one of `settled`, which are in order, overlaps it.
    pub fn settle<I: IntoIterator<Item = Range<u32>>>(
        &mut self,
        settled: I,
    ) -> impl Iterator<Item = bool> + use<I> {
        let mut settled = settled.into_iter().peekable();
        mem::take(&mut self.0).into_iter().map(move |(start, end)| {
            while settled.next_if(|flag| flag.end <= start).is_some() {}
            settled.peek().is_some_and(|flag| flag.start < end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_counts_once_however_many_updates_show_it() {
        let mut flags = ProvisionalFlags::default();
        flags.note([0..4, 6..9]);
        flags.note([0..12, 20..24, 30..34]);
        assert_eq!(Vec::from_iter(flags.settle([10..20, 31..32])), [true, false, true]);
        assert_eq!(flags.settle([]).count(), 0);
    }
}
