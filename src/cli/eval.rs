//! `spanwatch eval`: how good a detector is on labelled rows.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::{EngineFlags, json, printable};
use crate::Verifier;
use crate::files::cannot_write;
use crate::lab::data::Selection;
use crate::lab::endpoint::Endpoint;
use crate::lab::eval::{self, Evaluation, Summary};
use crate::settings::Share;

/// Room in a pass for every stream's next window or pair, so that no update is skipped.
const STEP_TOKENS_PER_STREAM: u32 = 1024;

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    rows: Selection,
    /// Only this many rows, drawn at random but the same each time
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    #[command(flatten)]
    engine: EngineFlags,
    /// Flag text that scores above this [default: the model's own]
    #[arg(long, value_name = "0..1")]
    threshold: Option<Share>,
    /// Suggest the threshold that flags at most this share of clean answers
    #[arg(long, value_name = "0..1", default_value = "0.05")]
    false_alarms: Share,
    /// Send answers word by word, to measure the delay of flags and their retraction. Slower
    #[arg(long)]
    stream: bool,
    /// Rows in progress at once
    #[arg(long, value_name = "N", default_value = "8")]
    concurrency: NonZeroU16,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a report with the precision-recall curve and the worst cases
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the predictions, in Mu-SHROOM's submission format
    #[arg(long, value_name = "FILE")]
    submission: Option<PathBuf>,
    /// An LLM's OpenAI-compatible URL, such as http://localhost:8000/v1. It labels the rows that
    /// have no labels, or else is scored beside the detector
    #[arg(long, value_name = "URL")]
    judge: Option<String>,
    /// The judge's model
    #[arg(long, value_name = "NAME", requires = "judge", default_value = "default")]
    judge_model: String,
    /// A file with the judge's API key
    #[arg(long, value_name = "FILE", requires = "judge")]
    judge_key_file: Option<PathBuf>,
    /// Write the rows, with the labels that the judge has added
    #[arg(long, value_name = "FILE", requires = "judge")]
    labelled: Option<PathBuf>,
}

impl Eval {
    pub async fn run(self) -> Result<()> {
        let mut rows = Selection { allows_unlabelled: self.judge.is_some(), ..self.rows }.read()?;
        if let Some(sample) = self.sample {
            rows = fastrand::Rng::with_seed(0).choose_multiple(rows, sample.get());
        }
        // What can fail quickly comes before an hour of scoring.
        for path in self.html.iter().chain(&self.submission).chain(&self.labelled) {
            OpenOptions::new().append(true).create(true).open(path).context(cannot_write(path))?;
        }
        let mut settings = self.engine.layers(&[])?.settings()?;
        if self.stream {
            let streams = u32::from(self.concurrency.get());
            settings.step_tokens = NonZeroU32::new(streams * STEP_TOKENS_PER_STREAM);
        }
        let (model, concurrency) = (settings.model_set()?.default, self.concurrency.get().into());
        let verifier = Verifier::load(settings).await?;
        let mut judged = None;
        if let Some(url) = &self.judge {
            let endpoint = Endpoint::new(url, &self.judge_model, self.judge_key_file.as_deref())?;
            // It would only agree with its own labels, so it either labels or is scored.
            if rows.iter().any(|row| row.is_unlabelled) {
                rows = eval::label(&endpoint, &self.judge_model, rows, concurrency).await?;
            } else {
                judged = Some(eval::judge(&endpoint, &rows, concurrency).await?);
            }
        }
        if let Some(path) = &self.labelled {
            let mut lines = Vec::new();
            rows.iter().try_for_each(|row| json::write(&mut lines, row))?;
            fs::write(path, lines).context(cannot_write(path))?;
        }

        let threshold = self.threshold.map(Share::score);
        let evaluation =
            Evaluation { verifier: &verifier, threshold, is_live: self.stream, concurrency };
        let outcomes = evaluation.run(&rows).await?;
        let summary = Summary::new(&rows, &outcomes, judged.as_deref(), self.false_alarms.0);
        if let Some(path) = &self.submission {
            fs::write(path, eval::submission(&rows, &outcomes)).context(cannot_write(path))?;
        }
        if let Some(path) = &self.html {
            let html = eval::html(&model, &summary, &rows, &outcomes)?;
            fs::write(path, html).context(cannot_write(path))?;
        }
        if self.json {
            return json::print(&summary);
        }
        let text: String = summary.to_string().chars().map(printable).collect();
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}
