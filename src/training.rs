//! Training, over the encoders that serve.
//!
//! When all weights learn, an encoder is built anew from them for each pass. So whatever it does
//! with its weights, such as fusing them, is part of the graph, and it needs no code for training.

mod adamw;
mod archive;
mod attention;
mod base;
mod evidence;
mod export;
mod objective;
mod parameters;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use tch::{Kind, Tensor};

pub use adamw::StepSize;
pub use base::Base;
pub use objective::Objective;
pub use parameters::Tuning;

use crate::checkpoint::Manifest;
use crate::device::{
    AttentionHead, Backend, Kernels, LinearKernel, RecordedAttention, RecordedLayers,
    keep_freed_memory,
};
use crate::encoder::{self, Encoder, Inputs, Weights};
use crate::text::Example;
use adamw::AdamW;
use attention::ExampleAttention;

/// Enough to tell the heads apart, in a few seconds.
const HEAD_SEARCH_EXAMPLES: usize = 24;

pub struct Learner {
    base: Base,
    backend: Backend,
    /// With an adapter, which an encoder reads afresh in each pass, one encoder serves for all.
    encoder: Option<Box<dyn Encoder>>,
    optimizer: AdamW,
    pub evidence_head: Option<AttentionHead>,
}

/// What a forward pass gives.
struct Forward {
    /// `[targets, heads]`
    log_odds: Tensor,
    layers: RecordedLayers,
}

impl Learner {
    /// `ids` are all that it will ever read, in order.
    pub fn new(mut base: Base, ids: Vec<u32>, backend: Backend) -> Result<Self> {
        keep_freed_memory();
        base.parameters.prepare(ids, backend.device)?;
        let optimizer = AdamW::new(&base.parameters.learned())?;
        let evidence_head = base.checkpoint.manifest().evidence_head;
        let mut learner = Self { base, backend, encoder: None, optimizer, evidence_head };
        if learner.base.parameters.tuning.lora_rank.is_some() {
            learner.encoder = Some(learner.build_encoder()?);
        }
        Ok(learner)
    }

    /// Decides the dropout from here on.
    pub fn seed(&self, seed: u64) {
        tch::manual_seed(seed as i64);
    }

    /// Of the heads that learn, the one that already attends most to true values.
    pub fn best_evidence_head<'a>(
        &self,
        examples: impl Iterator<Item = &'a Example>,
    ) -> Result<AttentionHead> {
        let _no_grad = tch::no_grad_guard();
        let layers = self.base.parameters.tuning.frozen_layers..self.base.shape.layers;
        let useful = examples.filter(|example| evidence::targets(example).next().is_some());
        let mut sums = BTreeMap::<_, f32>::new();
        for example in useful.take(HEAD_SEARCH_EXAMPLES) {
            for (layer, [queries, keys]) in self.forward(&[example], 0.0, layers.clone())?.layers {
                let shares = evidence::log_shares(&[example], &queries, &keys)?.f_exp()?;
                let means = Vec::<f32>::try_from(shares.f_mean_dim(1, false, Kind::Float)?)?;
                (0..)
                    .zip(means)
                    .for_each(|(head, it)| *sums.entry((layer, head)).or_default() += it);
            }
        }
        let best = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let ((layer, head), _) = best.context("no span has a truth that stands in its evidence")?;
        Ok(AttentionHead { layer, head })
    }

    /// Adds to the gradients, and returns this pass's share of the step's loss on support.
    pub fn learn(&mut self, examples: &[&Example], objective: Objective) -> Result<f64> {
        let head = self.evidence_head.filter(|_| objective.evidence_weight > 0.0);
        let layers = head.map_or(0..0, |head| head.layer..head.layer + 1);
        let Forward { log_odds, layers } = self.forward(examples, objective.dropout, layers)?;
        let support = objective.support_loss(examples, &log_odds)?;
        let mut losses = vec![support.shallow_clone()];
        losses.extend(objective.kind_loss(examples, &log_odds)?);
        if let Some((head, [queries, keys])) = head.zip(layers.into_values().next()) {
            losses.extend(objective.evidence_loss(examples, head.narrow(&queries, &keys)?)?);
        }
        Tensor::f_stack(&losses, 0)?.f_sum(None)?.f_backward()?;
        Ok(support.f_double_value(&[])?)
    }

    /// Applies the gradients, and clears them.
    pub fn step(&mut self, size: StepSize) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        self.optimizer.step(&self.base.parameters.learned(), size)
    }

    /// For each target in order, the log-odds that it is unsupported.
    pub fn predict(&self, examples: &[&Example]) -> Result<Vec<f32>> {
        let _no_grad = tch::no_grad_guard();
        let log_odds = self.forward(examples, 0.0, 0..0)?.log_odds;
        Ok(log_odds.f_select(1, 0)?.f_contiguous()?.try_into()?)
    }

    /// Writes a checkpoint that can be served.
    pub fn export(&self, folder: &Path, manifest: Manifest) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        export::write(folder, &self.base.checkpoint, &self.base.parameters, manifest)
    }

    /// Writes all that changes as it learns, and `progress`, in one step.
    pub fn save(&self, file: &Path, progress: String) -> Result<()> {
        archive::write(file, self.state(), ("progress", progress))
    }

    /// The `progress` that was saved.
    pub fn progress_in(file: &Path) -> Result<String> {
        archive::note(file, "progress")
    }

    pub fn restore(&mut self, file: &Path) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        archive::read_into(file, self.state())
    }

    fn state(&self) -> impl Iterator<Item = (String, Tensor)> {
        self.base.parameters.learned().into_iter().chain(self.optimizer.state())
    }

    fn build_encoder(&self) -> Result<Box<dyn Encoder>> {
        let kernel = if self.backend.precision().is_quantized() {
            Kernels::for_linear_layers(self.backend)?.linear
        } else {
            LinearKernel::Plain
        };
        let weights = Weights::to_train(&self.base.parameters, self.backend, kernel);
        encoder::build(self.base.checkpoint.family(), self.base.checkpoint.config(), &weights)
    }

    fn forward(
        &self,
        examples: &[&Example],
        dropout: f64,
        layers: Range<usize>,
    ) -> Result<Forward> {
        let (mut ids, mut positions, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        for example in examples {
            targets.extend(example.targets.iter().map(|target| (ids.len() + target.index) as i64));
            ids.extend(example.ids.iter().map(|&id| self.base.parameters.row_of(id)));
            positions.extend(example.positions.iter().map(|&position| i64::from(position)));
        }
        let upload =
            |values: &[i64]| Tensor::f_from_slice(values)?.f_to_device(self.backend.device);
        let scored = ids.len() as i64;
        let inputs = Inputs { ids: upload(&ids)?, positions: upload(&positions)?, scored, dropout };
        let encoder = match &self.encoder {
            Some(encoder) => encoder,
            None => &self.build_encoder()?,
        };
        let attention = ExampleAttention::new(examples, &inputs.positions, self.base.shape.reach)?;
        let attention = RecordedAttention::new(&attention, layers);
        let log_odds =
            encoder.log_odds(&inputs, &attention)?.f_index_select(0, &upload(&targets)?)?;
        Ok(Forward { log_odds, layers: attention.into_layers() })
    }
}
