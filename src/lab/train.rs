//! Trains a detector by a recipe, and keeps its best epoch.

mod corpus;
mod distill;
mod encode;
mod plan;
mod recipe;
mod record;
mod targets;
mod validate;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use recipe::Recipe;

use super::metrics::mean;
use super::progress;
use crate::checkpoint::Manifest;
use crate::device::Backend;
use crate::files::{self, cannot_write};
use crate::text::Example;
use crate::training::{Base, Learner, Network, Objective};
use distill::distill;
use plan::{Plan, pack};
use recipe::LayoutKind;
use record::{Epoch, Record};
use validate::{Validation, validate};

/// The file that a run resumes from. It is removed when the run ends.
const STATE_FILE: &str = "training-state.safetensors";
const RECORD_FILE: &str = "training.json";
const SAVE_PERIOD: Duration = Duration::from_mins(5);

pub fn train(recipe: &Recipe, data: &Path, out: &Path, backend: Backend) -> Result<()> {
    let state = out.join(STATE_FILE);
    fs::create_dir_all(out).context(cannot_write(out))?;
    let is_vacant = fs::read_dir(out)?.next().is_none();
    ensure!(
        is_vacant || state.exists(),
        "{} is not empty, and has no run to resume",
        out.display()
    );

    let open = || Base::open(recipe.base.parse()?, recipe.tuning(), recipe.seed.into());
    let base = open().context("cannot open the recipe's base")?;
    let window = recipe.window.map(Into::into);
    let layout = match recipe.layout {
        LayoutKind::Incremental => base.incremental_layout(window, recipe.windows)?,
        LayoutKind::Pair => base.pair_layout(window)?,
    };
    let mut plan = Plan::new(recipe, data, &base.tokenizer, &layout)?;
    // It is of the labels alone, since a teacher's scores vary with the device.
    let data_fingerprint = plan.fingerprint();
    if let Some(teacher) = &recipe.teacher {
        distill(&mut plan, teacher, (&base.tokenizer, &layout), recipe.pass_tokens.get(), backend)?;
    }
    let mut learner = Learner::new(Network::new(base, plan.ids(), backend)?)?;
    if recipe.evidence_weight > 0.0 && learner.evidence_head.is_none() {
        let head = learner.best_evidence_head(plan.epochs.iter().flatten().flatten());
        learner.evidence_head = Some(head.context("evidence_weight has nothing to learn from")?);
    }
    let mut record = Record::new(recipe, data_fingerprint);
    if state.exists() {
        record = record.resumed(&state)?;
        learner.restore(&state)?;
        tracing::info!(step = record.losses.len(), "resuming");
    }

    let total = plan.epochs.iter().map(Vec::len).sum();
    let bar = progress::bar("training", total).with_position(record.losses.len() as u64);
    for (epoch, steps) in plan.epochs.iter().enumerate().skip(record.epochs.len()) {
        let first_step = plan.epochs[..epoch].iter().map(Vec::len).sum::<usize>();
        let mut saved_at = None::<Instant>;
        for step in &steps[record.losses.len() - first_step..] {
            if saved_at.is_none_or(|time| time.elapsed() > SAVE_PERIOD) {
                learner.save(&state, json!(record).to_string())?;
                saved_at = Some(Instant::now());
            }
            let loss = take_step(&mut learner, recipe, step, record.losses.len(), total)?;
            record.losses.push(loss);
            bar.set_message(format!("epoch {}, loss {loss:.3}", epoch + 1));
            bar.inc(1);
        }
        let loss = mean(record.losses[first_step..].iter().copied().map(f64::from));
        let Validation { figures, calibration, thresholds } =
            validate(&learner.network, &plan, recipe)?;
        let ended = Epoch { loss, validation: figures };
        let is_best = record.add(ended, recipe.best_by);
        if is_best {
            let incremental = layout.incremental();
            let evidence_head = incremental.and(learner.evidence_head);
            let manifest = Manifest {
                thresholds,
                calibration,
                incremental,
                evidence_head,
                base_revision: None,
            };
            learner.export(out, manifest)?;
        }
        files::replace_text(&out.join(RECORD_FILE), &format!("{:#}\n", json!(record)))?;
        let mark = if is_best { "; the best so far" } else { "" };
        bar.suspend(|| tracing::info!("epoch {}: {ended}{mark}", epoch + 1));
    }
    drop(bar);
    tracing::info!("{} holds epoch {}", out.display(), record.best_epoch.unwrap_or_default());
    Ok(fs::remove_file(state)?)
}

/// Returns the loss.
fn take_step(
    learner: &mut Learner,
    recipe: &Recipe,
    examples: &[Example],
    done: usize,
    total: usize,
) -> Result<f32> {
    let objective = Objective {
        dropout: recipe.dropout.0,
        kind_weight: recipe.kind_weight,
        evidence_weight: recipe.evidence_weight,
        total_weight: examples.iter().flat_map(|it| &it.targets).map(|it| it.weight).sum(),
    };
    // A seed for each step lets a resumed run repeat the dropout.
    learner.seed(fastrand::Rng::with_seed(u64::from(recipe.seed) << 32 | done as u64).u64(..));
    let passes = pack(examples, recipe.pass_tokens.get(), |example| example.ids.len());
    let loss = passes.iter().map(|pass| learner.learn(pass, objective)).sum::<Result<f64>>()?;
    learner.step(recipe.step_size(done, total))?;
    Ok(loss as f32)
}
