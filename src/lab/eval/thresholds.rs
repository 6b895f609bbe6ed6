//! What other thresholds would have done.

use std::iter::zip;

use serde::Serialize;

use super::Outcome;
use crate::lab::data::Row;
use crate::lab::metrics::{Confusion, Rates, share};

const CURVE_STEPS: u16 = 100;

/// The scores of clean and of wrong text, each sorted.
#[derive(Default)]
pub struct Scores {
    clean: Vec<f32>,
    wrong: Vec<f32>,
}

#[derive(Serialize)]
pub struct Suggestion {
    pub wanted_false_alarms: f64,
    pub threshold: f32,
    pub clean_answers: usize,
    pub clean_flagged: f64,
    pub answers: Rates,
}

impl Scores {
    pub fn of_answers(rows: &[Row], outcomes: &[Outcome]) -> Self {
        Self::new(
            zip(rows, outcomes).map(|(row, outcome)| {
                (!row.ranges().is_empty(), outcome.prediction.peak(&row.answer))
            }),
        )
    }

    pub fn of_characters(rows: &[Row], outcomes: &[Outcome]) -> Self {
        Self::new(zip(rows, outcomes).flat_map(|(row, outcome)| {
            zip(row.hard_labels(), outcome.prediction.scores.iter().copied())
        }))
    }

    /// The lowest threshold, in steps of 0.001, that flags at most this share of what is clean.
    /// `None` if nothing is clean.
    pub fn suggest(&self, wanted_false_alarms: f64) -> Option<Suggestion> {
        (0..=1000u16).map(|step| f32::from(step) / 1000.0).find_map(|threshold| {
            let counts = self.at(threshold);
            let clean_flagged = share(counts.false_alarms, self.clean.len())?;
            (clean_flagged <= wanted_false_alarms).then(|| Suggestion {
                wanted_false_alarms,
                threshold,
                clean_answers: self.clean.len(),
                clean_flagged,
                answers: counts.rates(),
            })
        })
    }

    /// Each threshold that flags anything, with its rates.
    pub fn curve(&self) -> Vec<(f32, Rates)> {
        let thresholds = (0..CURVE_STEPS).map(|step| f32::from(step) / f32::from(CURVE_STEPS));
        let points = thresholds.map(|threshold| (threshold, self.at(threshold)));
        let points = points.filter(|(_, counts)| counts.hits + counts.false_alarms > 0);
        points.map(|(threshold, counts)| (threshold, counts.rates())).collect()
    }

    fn new(labelled: impl Iterator<Item = (bool, f32)>) -> Self {
        let mut scores = Self::default();
        for (is_wrong, score) in labelled {
            if is_wrong { scores.wrong.push(score) } else { scores.clean.push(score) }
        }
        scores.clean.sort_unstable_by(f32::total_cmp);
        scores.wrong.sort_unstable_by(f32::total_cmp);
        scores
    }

    fn at(&self, threshold: f32) -> Confusion {
        let unflagged = |scores: &[f32]| scores.partition_point(|&score| score <= threshold);
        let (misses, passes) = (unflagged(&self.wrong), unflagged(&self.clean));
        let (hits, false_alarms) = (self.wrong.len() - misses, self.clean.len() - passes);
        Confusion { hits, false_alarms, misses, passes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggestion_is_the_lowest_threshold_that_keeps_to_the_rate() {
        let clean = [0.1, 0.2, 0.6004, 0.9].map(|score| (false, score));
        let scores = Scores::new(clean.into_iter().chain([(true, 0.5), (true, 0.7)]));
        let Suggestion { threshold, clean_flagged, answers, .. } = scores.suggest(0.3).unwrap();
        assert_eq!((threshold, clean_flagged, answers.recall), (0.601, 0.25, 0.5));
        assert_eq!(scores.suggest(0.0).unwrap().threshold, 0.9);
        assert!(Scores::new([(true, 0.5)].into_iter()).suggest(0.1).is_none());
    }
}
