//! What any threshold would have done.

use serde::Serialize;

use super::{Confusion, Rates, share};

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
    /// Each sample says whether a text is wrong, and has its score.
    pub fn new(samples: impl IntoIterator<Item = (bool, f32)>) -> Self {
        let mut scores = Self::default();
        for (is_wrong, score) in samples {
            if is_wrong { scores.wrong.push(score) } else { scores.clean.push(score) }
        }
        scores.clean.sort_unstable_by(f32::total_cmp);
        scores.wrong.sort_unstable_by(f32::total_cmp);
        scores
    }

    /// The chance that a wrong text scores above a clean one. `None` unless there are both.
    pub fn auroc(&self) -> Option<f64> {
        let halves = self.wrong.iter().map(|score| {
            self.clean.partition_point(|it| it < score)
                + self.clean.partition_point(|it| it <= score)
        });
        share(halves.sum(), 2 * self.wrong.len() * self.clean.len())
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

    pub fn at(&self, threshold: f32) -> Confusion {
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
        assert!(Scores::new([(true, 0.5)]).suggest(0.1).is_none());
    }

    #[test]
    fn the_auroc_counts_a_tie_as_half() {
        let scores = Scores::new([(false, 0.1), (false, 0.5), (true, 0.5), (true, 0.7)]);
        assert_eq!((scores.auroc(), Scores::new([(true, 0.5)]).auroc()), (Some(0.875), None));
    }
}
