//! Scores the held-out rows, and fits a calibration and thresholds to them.

use std::iter::zip;

use anyhow::{Context, Result};

use super::Recipe;
use super::plan::{Plan, pack};
use super::recipe::FalseAlarms;
use crate::checkpoint::{Calibration, Thresholds};
use crate::lab::data::Row;
use crate::lab::metrics::{Figures, Grade, Prediction, Scores, fit_calibration};
use crate::settings::Share;
use crate::text::{Example, Token};
use crate::training::Network;

pub struct Validation {
    pub figures: Figures,
    pub calibration: Calibration,
    pub thresholds: Thresholds,
}

/// A row, and its tokens with their log-odds.
struct Scored<'a>(&'a Row, Vec<(Token, f32)>);

impl Scored<'_> {
    fn predict(&self, calibration: Calibration, threshold: f32) -> Prediction {
        let tokens = self.1.iter().map(|(token, it)| (token.clone(), calibration.probability(*it)));
        Prediction::of_tokens(&self.0.answer, &Vec::from_iter(tokens), threshold)
    }
}

pub fn validate(network: &Network, plan: &Plan, recipe: &Recipe) -> Result<Validation> {
    let rows = score(network, plan, recipe.pass_tokens.get())?;
    let (calibration, thresholds) = match recipe.false_alarms {
        Some(rates) => calibrate(&rows, rates)?,
        None => Default::default(),
    };
    let grades = rows.iter().map(|it| Grade::new(it.0, &it.predict(calibration, thresholds.flag)));
    Ok(Validation { figures: Figures::new(&Vec::from_iter(grades)), calibration, thresholds })
}

fn score<'a>(network: &Network, plan: &'a Plan, pass_tokens: usize) -> Result<Vec<Scored<'a>>> {
    let mut examples = Vec::<Example>::new();
    for example in plan.validation.iter().map(|(_, encoded)| &encoded.example) {
        let open = examples.last_mut().filter(|last| last.ids.len() < pass_tokens);
        if !open.is_some_and(|last| last.try_merge(example)) {
            examples.push(example.clone());
        }
    }
    let passes = pack(&examples, pass_tokens, |example| example.ids.len());
    let log_odds = passes.iter().map(|pass| network.predict(pass)).collect::<Result<Vec<_>>>()?;
    let mut log_odds = log_odds.into_iter().flatten();
    let scored = plan.validation.iter().map(|(row, encoded)| {
        Scored(row, zip(encoded.tokens.iter().cloned(), &mut log_odds).collect())
    });
    Ok(scored.collect())
}

fn calibrate(rows: &[Scored], rates: FalseAlarms) -> Result<(Calibration, Thresholds)> {
    let sentences =
        rows.iter().flat_map(|it| it.predict(Calibration::default(), 1.0).by_sentence(it.0));
    let calibration = fit_calibration(&Vec::from_iter(sentences));
    let scores = Scores::new(rows.iter().map(|scored @ Scored(row, _)| {
        (!row.ranges().is_empty(), scored.predict(calibration, 1.0).peak(&row.answer))
    }));
    let at = |Share(rate)| {
        scores
            .suggest(rate)
            .map(|it| it.threshold)
            .context("false_alarms needs clean rows that are held out")
    };
    let (flag, provisional, block) = (at(rates.flag)?, at(rates.provisional)?, at(rates.block)?);
    Ok((calibration, Thresholds { flag, provisional: Some(provisional), block }))
}
