//! The figures of a run.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use tonic::Status;

use super::call::{Lags, Timings, is_refusal};

#[derive(Serialize)]
pub struct Summary {
    answers: usize,
    refused: usize,
    failed: usize,
    seconds: f64,
    answers_per_second: f64,
    updates_per_second: f64,
    updates: usize,
    skipped_updates: usize,
    /// These two are absent if no answer was completed.
    report_lag_ms: Option<Percentiles>,
    settle_lag_ms: Option<Percentiles>,
    pub largest_difference: Option<f32>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
}

impl Percentiles {
    /// By nearest rank, so each is a lag that occurred.
    fn of(mut lags: Vec<Duration>) -> Option<Self> {
        lags.sort_unstable();
        let at = |percent: usize| {
            let rank = (lags.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(lags[rank].as_micros() as f64 / 1e3)
        };
        Some(Self { p50: at(50)?, p99: at(99)? })
    }
}

impl Summary {
    pub fn new(outcomes: &[Result<Timings, Status>], elapsed: Duration) -> Self {
        let lags: Vec<_> = outcomes.iter().flatten().map(|call| &call.lags).collect();
        let all = |kind: fn(&Lags) -> &[Duration]| -> Vec<_> {
            lags.iter().flat_map(|lags| kind(lags)).copied().collect()
        };
        let (reports, settlements) = (all(|lags| &lags.reports), all(|lags| &lags.settlements));
        let skipped: usize = lags.iter().map(|lags| lags.skipped).sum();
        let refused = outcomes.iter().filter(|call| call.as_ref().is_err_and(is_refusal)).count();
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
            largest_difference: None,
        }
    }

    pub fn print(&self) -> io::Result<()> {
        let lag = |lag: &Option<Percentiles>| match lag {
            Some(Percentiles { p50, p99 }) => format!("p50 {p50:.1} ms, p99 {p99:.1} ms"),
            None => "none".into(),
        };
        let rows = [
            ("answers", format!("{} in {:.1} s", self.answers, self.seconds)),
            ("answers/s", format!("{:.3}", self.answers_per_second)),
            ("updates/s", format!("{:.1}", self.updates_per_second)),
            ("chunk to report", lag(&self.report_lag_ms)),
            ("sentence end to settled", lag(&self.settle_lag_ms)),
            ("updates skipped", format!("{} of {}", self.skipped_updates, self.updates)),
            ("calls refused", self.refused.to_string()),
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
        assert_eq!(of(200), Some(Percentiles { p50: 100.0, p99: 198.0 }));
        assert_eq!(of(3), Some(Percentiles { p50: 2.0, p99: 3.0 }));
        assert_eq!(of(0), None);
    }
}
