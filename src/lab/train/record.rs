//! How far a run has come, as `training.json` and the saved state hold it.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::recipe::{Criterion, Recipe};
use crate::lab::metrics::Figures;
use crate::training::Learner;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    recipe: Value,
    data_fingerprint: u64,
    /// From 1.
    pub best_epoch: Option<usize>,
    pub epochs: Vec<Epoch>,
    /// The loss of each step.
    pub losses: Vec<f32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Epoch {
    pub loss: f64,
    pub validation: Figures,
}

impl Record {
    pub fn new(recipe: &Recipe, data_fingerprint: u64) -> Self {
        Self { recipe: json!(recipe), data_fingerprint, ..Self::default() }
    }

    /// The saved record, if it is of the same run as this new one.
    pub fn resumed(self, state: &Path) -> Result<Self> {
        let saved: Self = serde_json::from_str(&Learner::progress_in(state)?)?;
        // Both recipes are read from JSON text, since that may round a number, and gives the keys
        // that an earlier release lacked their defaults.
        let reread = |text: &str| serde_json::from_str::<Recipe>(text).map(|recipe| json!(recipe));
        let is_same = saved.data_fingerprint == self.data_fingerprint
            && reread(&saved.recipe.to_string())? == reread(&self.recipe.to_string())?;
        ensure!(
            is_same,
            "{} is of another recipe or other data; use a new folder",
            state.display()
        );
        Ok(Self { recipe: self.recipe, ..saved })
    }

    /// Says whether it is the best so far. Of two that tie, the later is.
    pub fn add(&mut self, epoch: Epoch, criterion: Criterion) -> bool {
        let merit = |Epoch { validation, .. }: &Epoch| match criterion {
            Criterion::Iou => validation.iou,
            Criterion::AnswerF1 => validation.answers.f1,
            Criterion::CharacterF1 => validation.characters.f1,
            Criterion::Auroc => validation.auroc.unwrap_or(0.0),
        };
        let is_best = self.epochs.iter().all(|earlier| merit(earlier) <= merit(&epoch));
        self.epochs.push(epoch);
        if is_best {
            self.best_epoch = Some(self.epochs.len());
        }
        is_best
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures { auroc, iou, answers, characters, .. } = self.validation;
        write!(formatter, "loss {:.4}; held out: ", self.loss)?;
        if let Some(auroc) = auroc {
            write!(formatter, "AUROC {auroc:.3}, ")?;
        }
        let [answers, characters] = [answers, characters].map(|rates| 100.0 * rates.f1);
        write!(formatter, "IoU {iou:.3}, answer F1 {answers:.1}, character F1 {characters:.1}")
    }
}
