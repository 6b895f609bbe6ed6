//! A threshold for each route, as lines of the settings.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;

use fastrand::Rng;
use serde::Serialize;

use super::Outcome;
use crate::lab::data::Row;
use crate::lab::metrics::{Guarantee, thinned};
use crate::settings::Route;
use crate::stats::{Proportion, Weights};

#[derive(Serialize)]
pub struct RouteThreshold {
    /// The rows' task. It is empty if they have none.
    route: String,
    false_alarms: f64,
    confidence: f64,
    /// `None` if there are too few clean answers.
    pub threshold: Option<f64>,
    clean_answers: usize,
    /// Those that are left once the sample is even.
    clean_used: usize,
    clean_needed: usize,
    /// Of the wrong answers.
    caught: Option<Proportion>,
}

impl RouteThreshold {
    pub fn for_each_route(rows: &[Row], outcomes: &[Outcome], guarantee: Guarantee) -> Vec<Self> {
        let mut routes = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (row, outcome) in zip(rows, outcomes) {
            let sample = (outcome.prediction.peak(&row.answer), row.weight());
            let is_wrong = !row.ranges().is_empty();
            routes.entry(row.task.trim()).or_default()[usize::from(is_wrong)].push(sample);
        }
        let calibrate = |(route, [clean, wrong]): (&str, [Vec<_>; 2])| {
            let even = thinned(&clean, &mut Rng::with_seed(0));
            let (clean_used, threshold) = (even.len(), guarantee.threshold(even));
            Self {
                route: route.into(),
                false_alarms: guarantee.false_alarms,
                confidence: guarantee.confidence,
                threshold,
                clean_answers: clean.len(),
                clean_used,
                clean_needed: guarantee.clean_needed(),
                caught: threshold.and_then(|threshold| above(&wrong, threshold as f32)),
            }
        };
        routes.into_iter().map(calibrate).collect()
    }
}

fn above(scores: &[(f32, f64)], threshold: f32) -> Option<Proportion> {
    let [above, below] = [true, false].map(|side| {
        let own = scores.iter().filter(|(score, _)| (*score > threshold) == side);
        own.map(|&(_, weight)| Weights::one(weight)).sum()
    });
    Proportion::new(above, below)
}

impl fmt::Display for RouteThreshold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clean_answers, clean_used, clean_needed, .. } = self;
        match self.route.as_str() {
            "" => writeln!(formatter, "# For the route that these rows are from:"),
            Route::DIRECT => writeln!(formatter, "# For direct calls, as their threshold:"),
            route => writeln!(formatter, "# For the route {route:?}:"),
        }?;
        let mut basis = format!("{clean_answers} clean answers");
        if clean_used < clean_answers {
            basis += &format!(", of which {clean_used} make an even sample");
        }
        let Some(threshold) = self.threshold else {
            let more = clean_needed.saturating_sub(*clean_used);
            return writeln!(
                formatter,
                "# It has {basis}, and needs {clean_needed}. Label at least {more} more."
            );
        };
        let [rate, confidence] = [self.false_alarms, self.confidence].map(|it| (100.0 * it) as f32);
        writeln!(
            formatter,
            "# At most {rate}% false alarms with {confidence}% confidence, from {basis}."
        )?;
        if let Some(caught) = self.caught {
            writeln!(formatter, "# It catches {caught} of the {} wrong ones.", caught.samples)?;
        }
        writeln!(formatter, "threshold = {threshold}\nblock_threshold = {threshold}")
    }
}
