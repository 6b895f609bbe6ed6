//! A report in one file, with no script and no outside request.

use std::cmp::Reverse;
use std::iter::zip;

use anyhow::Result;
use askama::Template;

use super::summary::COLUMNS;
use super::{Outcome, Summary, answer_scores};
use crate::lab::data::{Row, marks};
use crate::lab::metrics::{Confusion, Rates, Scores};
use crate::proto::Span;
use crate::text::PromptText;

const CASES: usize = 15;

#[derive(Template)]
#[template(path = "report.html")]
struct Report<'a> {
    model: &'a str,
    lines: Vec<Vec<String>>,
    remarks: Vec<String>,
    curves: [(&'a str, Vec<(f32, Rates)>); 2],
    worst: [(&'a str, Vec<Case<'a>>); 2],
}

struct Case<'a> {
    row: &'a Row,
    evidence: String,
    /// The answer's runs, each with its class.
    pieces: Vec<(&'static str, String)>,
    flags: &'a [Span],
}

pub fn html(model: &str, summary: &Summary, rows: &[Row], outcomes: &[Outcome]) -> Result<String> {
    let graded: Vec<_> = zip(rows, outcomes)
        .map(|(row, outcome)| (Confusion::of_characters(row, &outcome.prediction), row, outcome))
        .collect();
    let worst = |errors: fn(&Confusion) -> usize| {
        let mut cases: Vec<_> = graded.iter().filter(|case| errors(&case.0) > 0).collect();
        cases.sort_by_key(|case| Reverse(errors(&case.0)));
        cases.into_iter().take(CASES).map(|(_, row, outcome)| Case::new(row, outcome)).collect()
    };
    let characters = zip(rows, outcomes)
        .flat_map(|(row, it)| zip(row.hard_labels(), it.prediction.scores.iter().copied()));
    let report = Report {
        model,
        lines: summary.lines(),
        remarks: summary.remarks(),
        curves: [
            ("answers", answer_scores(rows, outcomes).curve()),
            ("characters", Scores::new(characters).curve()),
        ],
        worst: [
            ("The largest false alarms", worst(|counts| counts.false_alarms)),
            ("The largest misses", worst(|counts| counts.misses)),
        ],
    };
    Ok(report.render()?)
}

impl<'a> Case<'a> {
    fn new(row: &'a Row, outcome: &'a Outcome) -> Self {
        let prediction = &outcome.prediction;
        let flags = marks(&prediction.spans, prediction.scores.len());
        let classes = zip(row.hard_labels(), flags).map(|pair| match pair {
            (true, true) => "hit",
            (false, true) => "alarm",
            (true, false) => "miss",
            (false, false) => "",
        });
        let characters: Vec<_> = classes.zip(row.answer.chars()).collect();
        let runs = characters.chunk_by(|a, b| a.0 == b.0);
        let pieces = runs.map(|run| (run[0].0, run.iter().map(|(_, it)| it).collect())).collect();
        let evidence = PromptText::plain(&row.context, &row.prompt).text;
        Self { row, evidence, pieces, flags: &outcome.flags }
    }
}
