//! Predictions in the format that Mu-SHROOM's scorer reads.

use std::iter::zip;

use serde_json::json;

use super::Outcome;
use crate::lab::data::{Row, SoftSpan};

pub fn submission(rows: &[Row], outcomes: &[Outcome]) -> String {
    let lines = zip(rows, outcomes).map(|(row, Outcome { prediction, .. })| {
        let hard: Vec<_> = prediction.spans.iter().map(|span| [span.start, span.end]).collect();
        let runs = prediction.scores.chunk_by(|a, b| a == b).scan(0, |end, run| {
            let start = *end;
            *end += run.len();
            Some(SoftSpan { start, end: *end, prob: run[0] })
        });
        let soft: Vec<_> = runs.filter(|span| span.prob > 0.0).collect();
        format!("{}\n", json!({ "id": row.id, "hard_labels": hard, "soft_labels": soft }))
    });
    lines.collect()
}
