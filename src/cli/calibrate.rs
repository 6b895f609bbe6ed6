//! `spanwatch calibrate`: thresholds that hold a rate of false alarms.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;

use super::{EngineFlags, json, printable};
use crate::Verifier;
use crate::lab::data::Selection;
use crate::lab::eval::{Evaluation, RouteThreshold};
use crate::lab::metrics::Guarantee;

const CONCURRENCY: usize = 8;

#[derive(Args)]
pub struct Calibrate {
    #[command(flatten)]
    rows: Selection,
    #[command(flatten)]
    engine: EngineFlags,
    /// The most that may be flagged of clean answers
    #[arg(long, value_name = "0..1", default_value = "0.02", value_parser = inner_share)]
    false_alarms: f64,
    /// The chance that the threshold holds that rate on new answers
    #[arg(long, value_name = "0..1", default_value = "0.95", value_parser = inner_share)]
    confidence: f64,
    /// Print one JSON object for each route
    #[arg(long)]
    json: bool,
}

impl Calibrate {
    pub async fn run(self) -> Result<()> {
        let Self { false_alarms, confidence, .. } = self;
        let (rows, guarantee) = (self.rows.read()?, Guarantee { false_alarms, confidence });
        let verifier = Verifier::load(self.engine.layers(&[])?.settings()?).await?;
        let evaluation = Evaluation {
            verifier: &verifier,
            threshold: None,
            is_live: false,
            concurrency: CONCURRENCY,
        };
        let outcomes = evaluation.run(&rows).await?;
        let routes = RouteThreshold::for_each_route(&rows, &outcomes, guarantee);
        if self.json {
            routes.iter().try_for_each(json::print)?;
        } else {
            let text = Vec::from_iter(routes.iter().map(ToString::to_string)).join("\n");
            write!(io::stdout(), "{}", String::from_iter(text.chars().map(printable)))?;
        }
        ensure!(
            routes.iter().any(|route| route.threshold.is_some()),
            "no route has the {} clean answers that this rate and confidence need",
            guarantee.clean_needed()
        );
        Ok(())
    }
}

fn inner_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| 0.0 < *share && *share < 1.0);
    share.ok_or("it must be a number above 0 and below 1, such as 0.02 for 2%")
}
