//! What only a stream has: how soon a wrong fact is flagged, and how many flags are taken back.

use std::ops::Range;

use futures::TryStreamExt;
use futures::channel::mpsc;
use serde::Serialize;
use tonic::Status;

use super::characters;
use crate::Verifier;
use crate::lab::data::Row;
use crate::lab::metrics::share;
use crate::proto::{Report, Start, VerifyRequest};
use crate::stats::percentile;
use crate::text::{ProvisionalFlags, words};

#[derive(Default)]
pub struct Timeline {
    /// For each labelled span, the words that followed its first before it was flagged.
    delays: Vec<Option<usize>>,
    provisional: usize,
    retracted: usize,
}

#[derive(Serialize)]
pub struct Liveness {
    pub wrong_facts: usize,
    /// The share that was flagged at any time, if only provisionally.
    pub caught: Option<f64>,
    pub median_words_to_flag: Option<usize>,
    pub p90_words_to_flag: Option<usize>,
    pub provisional_flags: usize,
    pub retracted: Option<f64>,
}

impl Liveness {
    pub fn new(timelines: &[&Timeline]) -> Self {
        let all = timelines.iter().flat_map(|timeline| &timeline.delays);
        let (wrong_facts, mut delays) =
            (all.clone().count(), Vec::from_iter(all.flatten().copied()));
        delays.sort_unstable();
        let provisional_flags = timelines.iter().map(|timeline| timeline.provisional).sum();
        Self {
            wrong_facts,
            caught: share(delays.len(), wrong_facts),
            median_words_to_flag: percentile(&delays, 50),
            p90_words_to_flag: percentile(&delays, 90),
            provisional_flags,
            retracted: share(timelines.iter().map(|it| it.retracted).sum(), provisional_flags),
        }
    }
}

/// Sends each word once the one before is answered, so that the machine's speed does not matter.
pub async fn watch(
    verifier: &Verifier,
    start: Start,
    row: &Row,
) -> Result<(Report, Timeline), Status> {
    let (requests, sent) = mpsc::unbounded();
    let mut reports = verifier.verify(sent);
    // A call that has failed says why in its reports.
    let _ = requests.unbounded_send(VerifyRequest::start(start));
    let (mut watcher, mut bytes) = (Watcher::new(row), 0);
    for word in words(&row.answer) {
        let _ = requests.unbounded_send(VerifyRequest::chunk(word));
        watcher.sent(word);
        bytes += word.len();
        while let Some(report) = reports.try_next().await? {
            watcher.saw(&report);
            if report.received_bytes as usize == bytes {
                break;
            }
        }
    }
    drop(requests);
    let last = reports.into_last().await?;
    let timeline = watcher.finish(&last);
    Ok((last, timeline))
}

struct Watcher {
    facts: Vec<Range<usize>>,
    delays: Vec<Option<usize>>,
    /// In code points.
    word_ends: Vec<usize>,
    provisional: ProvisionalFlags,
}

impl Watcher {
    fn new(row: &Row) -> Self {
        let facts = row.ranges();
        Self {
            delays: vec![None; facts.len()],
            facts,
            word_ends: Vec::new(),
            provisional: ProvisionalFlags::default(),
        }
    }

    fn sent(&mut self, word: &str) {
        self.word_ends.push(self.word_ends.last().unwrap_or(&0) + word.chars().count());
    }

    fn saw(&mut self, report: &Report) {
        for span in &report.spans {
            let flag = characters(span);
            for (fact, delay) in self.facts.iter().zip(&mut self.delays) {
                if overlap(fact, &flag) {
                    let first_word = self.word_ends.partition_point(|&end| end <= fact.start);
                    delay.get_or_insert(self.word_ends.len() - 1 - first_word);
                }
            }
            self.provisional.note((!span.settled).then_some(span.start..span.end));
        }
    }

    /// A flag that grows from report to report is one flag.
    fn finish(mut self, last: &Report) -> Timeline {
        self.saw(last);
        let fates: Vec<_> =
            self.provisional.settle(last.spans.iter().map(|it| it.start..it.end)).collect();
        let retracted = fates.iter().filter(|&&stands| !stands).count();
        Timeline { delays: self.delays, provisional: fates.len(), retracted }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Span;

    #[test]
    fn a_delay_counts_from_a_facts_first_word_and_a_growing_flag_counts_once() {
        let row = Row {
            answer: "a b c d e".into(),
            spans: [2..5, 8..9].map(Into::into).into(),
            ..Row::default()
        };
        let report = |flags: &[(u32, u32)], settled| {
            let span = |&(start, end)| Span { start, end, settled, ..Span::default() };
            Report { spans: flags.iter().map(span).collect(), ..Report::default() }
        };
        let mut watcher = Watcher::new(&row);
        let flags: [&[_]; 5] = [&[(0, 1)], &[], &[], &[(4, 5)], &[(4, 7)]];
        for (word, flags) in words(&row.answer).zip(flags) {
            watcher.sent(word);
            watcher.saw(&report(flags, false));
        }
        let Timeline { delays, provisional, retracted } = watcher.finish(&report(&[(4, 7)], true));
        assert_eq!((delays, provisional, retracted), (vec![Some(2), None], 2, 1));
    }
}
