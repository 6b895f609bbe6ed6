//! The review queue: captures without their text, newest first.

use rusqlite::named_params;
use serde::{Deserialize, Serialize};

use super::strata::Summary;
use super::{Error, Store};

const PAGE: usize = 100;

/// A key that is unset matches every capture.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub route: Option<String>,
    pub model: Option<String>,
    min_risk: Option<f64>,
    max_risk: Option<f64>,
    state: Option<State>,
    /// The number at which the page before ended.
    before: Option<i64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Unlabelled,
    Flagged,
    Unflagged,
    Feedback,
    Disagreement,
    Clean,
    Wrong,
}

impl State {
    fn condition(self) -> &'static str {
        match self {
            Self::Unlabelled => "label IS NULL",
            Self::Flagged => "label IS NULL AND is_flagged",
            Self::Unflagged => "label IS NULL AND NOT is_flagged",
            Self::Feedback => "review IS NULL AND has_feedback",
            Self::Disagreement => "label IS NULL AND shadow_disagrees",
            Self::Clean => "label = '[]'",
            Self::Wrong => "label != '[]'",
        }
    }
}

#[derive(Serialize)]
pub struct Queue {
    items: Vec<Item>,
    /// How many match, from this page on.
    matching: usize,
    routes: Vec<String>,
    models: Vec<String>,
    summary: Summary,
}

#[derive(Serialize)]
struct Item {
    number: i64,
    /// In seconds since 1970.
    time: i64,
    route: String,
    risk: f64,
    is_flagged: bool,
    /// `None` unless it is labelled.
    is_clean: Option<bool>,
}

impl Store {
    pub fn queue(&self, filter: &Filter) -> Result<Queue, Error> {
        let Filter { route, model, min_risk, max_risk, state, before } = filter;
        let mut select = self.database.prepare_cached(&format!(
            "SELECT number, time, route, risk, is_flagged, label = '[]', count(*) OVER ()
            FROM captures
            WHERE route = coalesce(:route, route) AND model = coalesce(:model, model)
                AND risk BETWEEN coalesce(:min, 0) AND coalesce(:max, 1)
                AND (:before IS NULL OR number < :before) AND {}
            ORDER BY number DESC LIMIT {PAGE}",
            state.map_or("TRUE", State::condition)
        ))?;
        let values = named_params! {
            ":route": route, ":model": model, ":min": min_risk, ":max": max_risk, ":before": before
        };
        let mut matching = 0;
        let items = select.query_map(values, |row| {
            let (number, time, route, risk, is_flagged, is_clean, count) = row.try_into()?;
            matching = count;
            Ok(Item { number, time, route, risk, is_flagged, is_clean })
        })?;
        let items = items.collect::<Result<_, _>>()?;
        Ok(Queue {
            items,
            matching,
            routes: self.distinct("route")?,
            models: self.distinct("model")?,
            summary: self.strata(filter)?.summary(),
        })
    }

    fn distinct(&self, column: &'static str) -> Result<Vec<String>, Error> {
        let select = format!("SELECT DISTINCT {column} FROM captures ORDER BY 1");
        let mut select = self.database.prepare_cached(&select)?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
