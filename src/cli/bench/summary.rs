//! The figures of a run.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::call::{Lags, Outcome};
use crate::stats::percentile;

#[derive(Serialize)]
pub struct Summary {
    answers: usize,
    refused: usize,
    failed: usize,
    seconds: f64,
    pub answers_per_second: f64,
    updates_per_second: f64,
    updates: usize,
    skipped_updates: usize,
    /// These three are absent if no answer was completed.
    pub report_lag_ms: Option<Percentiles>,
    settle_lag_ms: Option<Percentiles>,
    first_sentence_ms: Option<Percentiles>,
    /// Absent if no call was refused.
    refusal_ms: Option<Percentiles>,
    pub largest_difference: Option<f32>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    p99: f64,
    max: f64,
}

impl Percentiles {
    fn of(mut lags: Vec<Duration>) -> Option<Self> {
        lags.sort_unstable();
        let at = |percent| Some(percentile(&lags, percent)?.as_micros() as f64 / 1e3);
        Some(Self { p50: at(50)?, p99: at(99)?, max: at(100)? })
    }
}

impl Summary {
    pub fn new(outcomes: &[Outcome], elapsed: Duration) -> Self {
        let lags: Vec<_> = outcomes.iter().flatten().map(|call| &call.lags).collect();
        let all = |kind: fn(&Lags) -> &[Duration]| -> Vec<_> {
            lags.iter().flat_map(|lags| kind(lags)).copied().collect()
        };
        let (reports, settlements) = (all(|lags| &lags.reports), all(|lags| &lags.settlements));
        let skipped: usize = lags.iter().map(|lags| lags.skipped).sum();
        let failures = outcomes.iter().filter_map(|call| call.as_ref().err());
        let refusals: Vec<_> = failures.filter(|it| it.is_refusal()).map(|it| it.after).collect();
        let first_sentences = outcomes.iter().flatten().filter_map(|call| call.first_sentence);
        let refused = refusals.len();
        let seconds = elapsed.as_secs_f64();
        Self {
            answers: lags.len(),
            refused,
            failed: outcomes.len() - lags.len() - refused,
            seconds,
            answers_per_second: lags.len() as f64 / seconds,
            updates_per_second: reports.len().saturating_sub(skipped) as f64 / seconds,
            updates: reports.len(),
            skipped_updates: skipped,
            report_lag_ms: Percentiles::of(reports),
            settle_lag_ms: Percentiles::of(settlements),
            first_sentence_ms: Percentiles::of(first_sentences.collect()),
            refusal_ms: Percentiles::of(refusals),
            largest_difference: None,
        }
    }

    pub fn print(&self) -> io::Result<()> {
        let lag = |lag: &Option<Percentiles>| match lag {
            Some(Percentiles { p50, p99, .. }) => format!("p50 {p50:.1} ms, p99 {p99:.1} ms"),
            None => "none".into(),
        };
        let rows = [
            ("answers", format!("{} in {:.1} s", self.answers, self.seconds)),
            ("answers/s", format!("{:.3}", self.answers_per_second)),
            ("updates/s", format!("{:.1}", self.updates_per_second)),
            ("chunk to report", lag(&self.report_lag_ms)),
            ("sentence end to settled", lag(&self.settle_lag_ms)),
            ("start to first settled", lag(&self.first_sentence_ms)),
            ("updates skipped", format!("{} of {}", self.skipped_updates, self.updates)),
            ("calls refused", self.refused.to_string()),
            ("start to refusal", lag(&self.refusal_ms)),
            ("calls failed", self.failed.to_string()),
        ];
        let recheck =
            self.largest_difference.map(|largest| ("largest difference", format!("{largest:.1e}")));
        let mut out = io::stdout().lock();
        rows.into_iter()
            .chain(recheck)
            .try_for_each(|(name, value)| writeln!(out, "{name:<25}{value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let of = |count| Percentiles::of((1..=count).rev().map(Duration::from_millis).collect());
        assert_eq!(of(200), Some(Percentiles { p50: 100.0, p99: 198.0, max: 200.0 }));
        assert_eq!(of(3), Some(Percentiles { p50: 2.0, p99: 3.0, max: 3.0 }));
        assert_eq!(of(0), None);
    }
}
