//! From the labelled captures to rates over all traffic.
//!
//! Two things skew a plain count: flagged answers are captured more often, and people label those
//! first, along with the ones that got feedback. So a capture weighs the inverse of its chance of
//! capture, and the labelled ones of a stratum also carry the weight of its others.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Error, Filter, Store};
use crate::stats::{Proportion, Weights};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stratum {
    pub route: String,
    pub is_flagged: bool,
    pub has_feedback: bool,
}

#[derive(Default)]
struct Tally {
    unlabelled: Weights,
    clean: Weights,
    wrong: Weights,
}

impl Tally {
    /// What its labelled captures' weights are multiplied by. `None` if it has none.
    fn factor(&self) -> Option<f64> {
        let labelled = self.clean.sum + self.wrong.sum;
        (labelled > 0.0).then(|| 1.0 + self.unlabelled.sum / labelled)
    }
}

pub struct Strata(BTreeMap<Stratum, Tally>);

#[derive(Serialize)]
pub struct Summary {
    pub captured: usize,
    pub labelled: usize,
    /// Of flagged answers, those that are wrong.
    pub precision: Option<Proportion>,
    pub clean_flagged: Option<Proportion>,
    /// Some kind of answer has no label, so the rates do not hold for all traffic.
    pub is_skewed: bool,
}

impl Strata {
    pub fn factor(&self, stratum: &Stratum) -> f64 {
        self.0.get(stratum).and_then(Tally::factor).unwrap_or(1.0)
    }

    pub fn summary(&self) -> Summary {
        let weights = |is_flagged: bool, part: fn(&Tally) -> Weights| -> Weights {
            let tallies = self.0.iter().filter(|(stratum, _)| stratum.is_flagged == is_flagged);
            tallies.filter_map(|(_, tally)| Some(part(tally).times(tally.factor()?))).sum()
        };
        let (hits, false_alarms) = (weights(true, |it| it.wrong), weights(true, |it| it.clean));
        let labelled = self.0.values().map(|it| it.clean.count + it.wrong.count).sum();
        // Where only flagged answers are captured, nothing is known of the others.
        let lacks_unflagged = self.0.keys().any(|stratum| {
            !self.0.keys().any(|other| other.route == stratum.route && !other.is_flagged)
        });
        Summary {
            captured: labelled + self.0.values().map(|it| it.unlabelled.count).sum::<usize>(),
            labelled,
            precision: Proportion::new(hits, false_alarms),
            clean_flagged: Proportion::new(false_alarms, weights(false, |it| it.clean)),
            is_skewed: lacks_unflagged || self.0.values().any(|it| it.factor().is_none()),
        }
    }
}

impl Store {
    /// Only the filter's route and model count, since its other keys would skew the rates.
    pub fn strata(&self, filter: &Filter) -> Result<Strata, Error> {
        let mut select = self.database.prepare_cached(
            "SELECT route, is_flagged, has_feedback, label = '[]',
                count(*), sum(1 / probability), sum(1 / probability / probability)
            FROM captures WHERE route = coalesce(?, route) AND model = coalesce(?, model)
            GROUP BY 1, 2, 3, 4",
        )?;
        let (mut rows, mut strata) =
            (select.query([&filter.route, &filter.model])?, BTreeMap::new());
        while let Some(row) = rows.next()? {
            let (route, is_flagged, has_feedback, is_clean, count, sum, squares) =
                row.try_into()?;
            let tally: &mut Tally =
                strata.entry(Stratum { route, is_flagged, has_feedback }).or_default();
            *match is_clean {
                None => &mut tally.unlabelled,
                Some(true) => &mut tally.clean,
                Some(false) => &mut tally.wrong,
            } = Weights { count, sum, squares };
        }
        Ok(Strata(strata))
    }
}
