//! Follows provisional spans until their text settles, to count those that were false alarms.

use std::collections::BTreeMap;
use std::mem;

use crate::proto::Span;

/// The end of each stretch that was flagged, by its start. A span that grows or shifts from one
/// update to the next stays one stretch, so no two overlap.
#[derive(Default)]
pub struct Drafts(BTreeMap<u32, u32>);

impl Drafts {
    pub fn note(&mut self, spans: &[Span]) {
        for span in spans {
            let (mut start, mut end) = (span.start_byte, span.end_byte);
            while let Some((&first, &last)) = self.0.range(..end).next_back()
                && last > start
            {
                self.0.remove(&first);
                (start, end) = (start.min(first), end.max(last));
            }
            self.0.insert(start, end);
        }
    }

    /// Forgets each stretch, and gives whether one of `settled`, which are in order, touches it.
    pub fn settle(&mut self, settled: &[Span]) -> impl Iterator<Item = bool> {
        mem::take(&mut self.0).into_iter().map(|(start, end)| {
            let next = settled.partition_point(|span| span.end_byte <= start);
            settled.get(next).is_some_and(|span| span.start_byte < end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(ranges: &[(u32, u32)]) -> Vec<Span> {
        let span = |&(start_byte, end_byte)| Span { start_byte, end_byte, ..Span::default() };
        ranges.iter().map(span).collect()
    }

    #[test]
    fn a_span_counts_once_however_many_updates_show_it() {
        let mut drafts = Drafts::default();
        drafts.note(&spans(&[(0, 4), (6, 9)]));
        drafts.note(&spans(&[(0, 12), (20, 24)]));
        drafts.note(&spans(&[(30, 34)]));
        let fates: Vec<_> = drafts.settle(&spans(&[(10, 20), (31, 32)])).collect();
        assert_eq!(fates, [true, false, true]);
        assert_eq!(drafts.settle(&[]).count(), 0);
    }
}
