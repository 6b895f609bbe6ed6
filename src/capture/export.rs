//! Captures as the rows that `eval`, `calibrate` and `train` read.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::store::Stored;
use super::strata::{Strata, Stratum};
use super::{Error, Filter, Store};
use crate::settings::Share;

/// Few enough that a server's other work on the store is not held up.
const PAGE: usize = 32;
const HELD_OUT: &str = "0.4";

#[derive(Clone, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// Also the answers that have no label, for `eval --judge` to label
    #[arg(long)]
    all: bool,
    /// Only the answers of this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// The share of prompts that goes into the split test. The others are in train
    #[arg(long, value_name = "0..1", default_value = HELD_OUT)]
    held_out: Share,
}

impl Default for Export {
    fn default() -> Self {
        Self { all: false, route: None, held_out: HELD_OUT.parse().expect("it is a share") }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub id: String,
    request_id: String,
    task: String,
    split: &'static str,
    language: String,
    prompt: String,
    context: Value,
    answer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    spans: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labelled_by: Option<&'static str>,
    /// How many answers of the traffic it stands for.
    sample_weight: f64,
    model: Value,
    model_digest: Value,
    risk: Value,
}

/// An export in progress.
pub struct Cursor {
    export: Export,
    strata: Strata,
    after: i64,
}

impl Export {
    pub fn begin(self, store: &Store) -> Result<Cursor, Error> {
        let mut filter = Filter::default();
        filter.route.clone_from(&self.route);
        Ok(Cursor { strata: store.strata(&filter)?, export: self, after: 0 })
    }

    /// Answers to the same evidence stay together, in every store and every export.
    fn split(&self, stored: &Stored) -> &'static str {
        let hash = Sha256::new().chain_update(stored.context.to_string());
        let hash = hash.chain_update(&stored.prompt).finalize();
        let place = f64::from(u16::from_be_bytes([hash[0], hash[1]])) / 65_536.0;
        if place < self.held_out.0 { "test" } else { "train" }
    }
}

impl Cursor {
    /// Whether rates on these rows will not hold for all traffic.
    pub fn is_skewed(&self) -> bool {
        !self.export.all && self.strata.summary().is_skewed
    }

    /// Empty at the end.
    pub fn next_page(&mut self, store: &Store) -> Result<Vec<Row>, Error> {
        let mut select = store.database.prepare_cached(&format!(
            "SELECT number, probability, route, is_flagged, has_feedback FROM captures
            WHERE number > ? AND (? OR label IS NOT NULL) AND route = coalesce(?, route)
            ORDER BY number LIMIT {PAGE}"
        ))?;
        let Export { all, route, .. } = &self.export;
        let (mut found, mut rows) = (select.query((self.after, all, route))?, Vec::new());
        while let Some(found) = found.next()? {
            let (number, probability, route, is_flagged, has_feedback): (_, f64, _, _, _) =
                found.try_into()?;
            let stratum = Stratum { route, is_flagged, has_feedback };
            let factor = if *all { 1.0 } else { self.strata.factor(&stratum) };
            rows.push(self.row(store.get(number)?, factor / probability));
            self.after = number;
        }
        Ok(rows)
    }

    fn row(&self, mut stored: Stored, sample_weight: f64) -> Row {
        let split = self.export.split(&stored);
        let [model, model_digest, risk] =
            ["model", "model_digest", "risk"].map(|key| stored.report[key].take());
        let Stored { id, request_id, route, language, prompt, context, answer, .. } = stored;
        let review = stored.review.map(|spans| (spans, "reviewer"));
        let (spans, labelled_by) = review.or(stored.feedback.map(|it| (it, "feedback"))).unzip();
        Row {
            id,
            request_id,
            task: route,
            split,
            language,
            prompt,
            context,
            answer,
            spans,
            labelled_by,
            sample_weight,
            model,
            model_digest,
            risk,
        }
    }
}
