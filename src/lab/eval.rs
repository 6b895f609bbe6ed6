//! Measures a detector on labelled rows, through the code that serves it.

mod explanations;
mod html;
mod judge;
mod live;
mod submission;
mod summary;
mod thresholds;

use std::iter::zip;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::Code;

pub use html::html;
pub use judge::{judge, label};
pub use submission::submission;
pub use summary::Summary;
pub use thresholds::RouteThreshold;

use super::data::Row;
use super::metrics::{Prediction, Scores, character_scores};
use super::progress;
use crate::Verifier;
use crate::proto::{CheckRequest, Coverage, Report, Span, Start};
use crate::text::Fences;
use live::Timeline;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Outcome {
    pub prediction: Prediction,
    /// Whether the whole row was checked. What was left out counts as not flagged.
    pub is_complete: bool,
    /// The spans as they were reported, with their kinds and evidence.
    flags: Vec<Span>,
    /// Whether the policy `enforce` would block it, at the model's own threshold.
    is_blocked: bool,
    timeline: Option<Timeline>,
}

impl Outcome {
    fn marking(row: &Row, spans: Vec<Range<usize>>) -> Self {
        let prediction = Prediction::marking(&row.answer, spans);
        Self { prediction, is_complete: true, flags: Vec::new(), is_blocked: false, timeline: None }
    }

    fn unchecked(row: &Row) -> Self {
        Self { is_complete: false, ..Self::marking(row, Vec::new()) }
    }

    fn reported(row: &Row, report: Report, timeline: Option<Timeline>) -> Self {
        let mut fences = Fences::default();
        fences.push(&row.answer);
        fences.finish();
        let blocks = |span: &Span| {
            span.score > report.block_threshold && fences.covers(span.bytes()) == Some(false)
        };
        Self {
            prediction: predict(row, &report),
            is_complete: report.coverage() == Coverage::Full,
            is_blocked: report.spans.iter().any(blocks),
            flags: report.spans,
            timeline,
        }
    }
}

pub struct Evaluation<'a> {
    pub verifier: &'a Verifier,
    pub threshold: Option<f32>,
    /// Whether answers are sent word by word.
    pub is_live: bool,
    pub concurrency: usize,
}

impl Evaluation<'_> {
    pub async fn run(&self, rows: &[Row]) -> Result<Vec<Outcome>> {
        for_each_row("checking", rows, self.concurrency, |row| self.check(row)).await
    }

    async fn check(&self, row: &Row) -> Result<Outcome> {
        let start =
            Start { threshold: self.threshold, token_scores: true, evidence: true, ..row.start() };
        loop {
            let result = if self.is_live {
                let watched = live::watch(self.verifier, start.clone(), row).await;
                watched.map(|(report, timeline)| (report, Some(timeline)))
            } else {
                let request = CheckRequest::new(start.clone(), &row.answer);
                self.verifier.check(request).await.map(|report| (report, None))
            };
            match result {
                Ok((report, timeline)) => return Ok(Outcome::reported(row, report, timeline)),
                Err(status) => match status.code() {
                    // The server is full of the other rows, so this one is tried again.
                    Code::ResourceExhausted => tokio::time::sleep(RETRY_PAUSE).await,
                    Code::OutOfRange => {
                        tracing::warn!(id = row.id, cause = status.message(), "a row is unchecked");
                        return Ok(Outcome::unchecked(row));
                    }
                    _ => bail!("{}", status.message()),
                },
            }
        }
    }
}

fn answer_scores(rows: &[Row], outcomes: &[Outcome]) -> Scores {
    let sample = |(row, outcome): (&Row, &Outcome)| {
        (!row.ranges().is_empty(), outcome.prediction.peak(&row.answer))
    };
    Scores::new(zip(rows, outcomes).map(sample))
}

fn predict(row: &Row, report: &Report) -> Prediction {
    let tokens = report.tokens.iter();
    let tokens = tokens.map(|it| (it.start_byte as usize..it.end_byte as usize, it.probability));
    let scores = character_scores(&row.answer, tokens);
    Prediction { spans: report.spans.iter().map(characters).collect(), scores }
}

fn characters(span: &Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

async fn for_each_row<'a, F: Future<Output = Result<Outcome>>>(
    what: &'static str,
    rows: &'a [Row],
    concurrency: usize,
    work: impl Fn(&'a Row) -> F,
) -> Result<Vec<Outcome>> {
    let bar = progress::bar(what, rows.len());
    let work = async |row: &'a Row| work(row).await.with_context(|| format!("row {:?}", row.id));
    stream::iter(rows).map(work).buffered(concurrency).inspect(|_| bar.inc(1)).try_collect().await
}
