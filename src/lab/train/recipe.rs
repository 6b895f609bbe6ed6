//! What to train, on what, and how. `docs/training.md` lists the keys.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use config::{Config, File, FileFormat};
use serde::{Deserialize, Serialize};

use crate::decode;
use crate::lab::synth::Kind;
use crate::settings::Share;
use crate::text::Windows;
use crate::training::{StepSize, Tuning};

const MAX_WEIGHT: f64 = 100.0;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    pub base: String,
    pub layout: LayoutKind,
    pub window: Option<NonZeroUsize>,
    pub windows: Option<Windows>,
    pub lora_rank: Option<NonZeroU16>,
    frozen_layers: usize,
    pub labels: Labels,
    pub teacher: Option<Teacher>,
    pub best_by: Criterion,
    pub false_alarms: Option<FalseAlarms>,
    pub seed: u32,

    pub epochs: NonZeroU16,
    pub batch_answers: Option<NonZeroUsize>,
    pub batch_tokens: Option<NonZeroUsize>,
    pub pass_tokens: NonZeroUsize,
    rate: f64,
    schedule: Schedule,
    warmup: Share,
    betas: [Share; 2],
    weight_decay: Share,
    clip: f64,
    pub dropout: Share,
    pub positive_weight: f32,
    pub span_characters: Option<NonZeroU16>,
    pub kind_weight: f32,
    pub evidence_weight: f32,
    pub unfinished: Share,

    pub data: Vec<DataSet>,
    pub synthetic: Vec<Synthetic>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayoutKind {
    Incremental,
    Pair,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Labels {
    Hard,
    Soft,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Criterion {
    Iou,
    AnswerF1,
    CharacterF1,
    Auroc,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Teacher {
    pub model: String,
    /// How much of each label its score replaces.
    pub share: Share,
}

/// The share of clean held-out answers that may pass each threshold.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FalseAlarms {
    pub flag: Share,
    pub provisional: Share,
    pub block: Share,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Schedule {
    Linear,
    Constant,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSet {
    pub files: Vec<String>,
    pub split: Option<String>,
    pub evidence: Option<PathBuf>,
    #[serde(default)]
    pub validation: Share,
    #[serde(default)]
    pub edit_facts: Share,
    #[serde(default = "once")]
    pub weight: f64,
}

fn once() -> f64 {
    1.0
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Synthetic {
    #[serde(default)]
    pub kinds: Vec<Kind>,
    #[serde(default)]
    pub files: Vec<String>,
    pub prompts: usize,
    pub words: Option<PathBuf>,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            base: "FacebookAI/xlm-roberta-base".into(),
            layout: LayoutKind::Incremental,
            window: None,
            windows: None,
            lora_rank: None,
            frozen_layers: 0,
            labels: Labels::Soft,
            teacher: None,
            best_by: Criterion::CharacterF1,
            false_alarms: None,
            seed: 0,
            epochs: NonZeroU16::new(3).expect("the default is positive"),
            batch_answers: None,
            batch_tokens: None,
            pass_tokens: NonZeroUsize::new(2560).expect("the default is positive"),
            rate: 5e-5,
            schedule: Schedule::Linear,
            warmup: Share(0.0),
            betas: [Share(0.9), Share(0.999)],
            weight_decay: Share(0.01),
            clip: 1.0,
            dropout: Share(0.1),
            positive_weight: 1.0,
            span_characters: None,
            kind_weight: 0.0,
            evidence_weight: 0.0,
            unfinished: Share(0.15),
            data: Vec::new(),
            synthetic: Vec::new(),
        }
    }
}

impl Recipe {
    /// Each change is `KEY=VALUE`.
    pub fn read(path: &Path, changes: &[String]) -> Result<Self> {
        let text = decode::read_file(path)?;
        let mut layers = Config::builder().add_source(File::from_str(&text, FileFormat::Toml));
        for change in changes {
            let (key, value) = change.split_once('=').context("--set takes KEY=VALUE")?;
            layers = layers.set_override(key.trim(), value.trim())?;
        }
        let read = || layers.build()?.try_deserialize::<Self>()?.checked();
        read().with_context(|| format!("bad recipe {}", path.display()))
    }

    fn checked(self) -> Result<Self> {
        let is_positive = |number: f64| number > 0.0 && number.is_finite();
        ensure!(is_positive(self.rate), "rate must be above 0");
        ensure!(is_positive(self.positive_weight.into()), "positive_weight must be above 0");
        ensure!(self.clip >= 0.0, "clip must not be negative");
        let weights = self.data.iter().map(|set| ("weight", set.weight));
        let others = [("kind_weight", self.kind_weight), ("evidence_weight", self.evidence_weight)];
        for (key, weight) in weights.chain(others.map(|(key, weight)| (key, weight.into()))) {
            ensure!((0.0..=MAX_WEIGHT).contains(&weight), "{key} must be from 0 to {MAX_WEIGHT}");
        }
        ensure!(
            self.layout == LayoutKind::Incremental
                || (self.windows.is_none() && self.evidence_weight == 0.0),
            "windows and evidence_weight need the layout incremental"
        );
        let shares = [self.betas[0], self.betas[1], self.dropout];
        ensure!(shares.iter().all(|share| share.0 < 1.0), "betas and dropout must be below 1");
        ensure!(
            self.batch_answers.is_none() || self.batch_tokens.is_none(),
            "set batch_answers or batch_tokens, not both"
        );
        ensure!(
            self.data.iter().all(|set| !set.files.is_empty())
                && self.synthetic.iter().all(|set| set.files.len() + set.kinds.len() > 0),
            "a table's files must not be empty"
        );
        ensure!(
            self.data.iter().any(|set| set.validation.0 > 0.0),
            "the best epoch is picked on rows that are held out, so a [[data]] table needs a \
             share such as validation = 0.1"
        );
        Ok(self)
    }

    pub fn tuning(&self) -> Tuning {
        Tuning {
            lora_rank: self.lora_rank.map(|rank| rank.get().into()),
            frozen_layers: self.frozen_layers,
            adds_kind_head: self.kind_weight > 0.0,
        }
    }

    /// `done` of `total` steps have been taken.
    pub fn step_size(&self, done: usize, total: usize) -> StepSize {
        let warmed = (done + 1) as f64 / (total as f64 * self.warmup.0).ceil().max(1.0);
        let left = match self.schedule {
            Schedule::Linear => 1.0 - done as f64 / total as f64,
            Schedule::Constant => 1.0,
        };
        StepSize {
            number: done + 1,
            rate: self.rate * warmed.min(left),
            betas: self.betas.map(|beta| beta.0),
            weight_decay: self.weight_decay.0,
            clip: (self.clip > 0.0).then_some(self.clip),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_recipes_are_valid_and_the_docs_list_every_key() {
        let docs = include_str!("../../../docs/training.md");
        let mut count = 0;
        for file in glob::glob("recipes/**/*.toml").unwrap() {
            let recipe = serde_json::json!(Recipe::read(&file.unwrap(), &[]).unwrap());
            let tables = [&recipe, &recipe["data"][0], &recipe["synthetic"][0]];
            for key in tables.iter().filter_map(|table| table.as_object()).flat_map(|it| it.keys())
            {
                assert!(
                    docs.contains(&format!("`{key}`")) || docs.contains(&format!("[[{key}]]")),
                    "{key}"
                );
            }
            count += 1;
        }
        assert!(count > 0);
    }

    #[test]
    fn the_rate_warms_up_and_then_falls() {
        let recipe = Recipe { rate: 1.0, warmup: Share(0.25), ..Recipe::default() };
        assert_eq!(
            [0, 1, 4, 7].map(|done| recipe.step_size(done, 8).rate),
            [0.5, 0.875, 0.5, 0.125]
        );
    }
}
