//! Training, over the encoders that serve.

mod adamw;
mod archive;
mod attention;
mod base;
mod evidence;
mod export;
mod network;
mod objective;
mod parameters;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tch::{Kind, Tensor};

pub use adamw::StepSize;
pub use base::Base;
pub use network::Network;
pub use objective::Objective;
pub use parameters::Tuning;

use crate::checkpoint::Manifest;
use crate::device::{AttentionHead, keep_freed_memory};
use crate::text::Example;
use adamw::AdamW;
use network::Forward;

/// Enough to tell the heads apart, in a few seconds.
const HEAD_SEARCH_EXAMPLES: usize = 24;

/// A network with its optimizer.
pub struct Learner {
    pub network: Network,
    pub evidence_head: Option<AttentionHead>,
    optimizer: AdamW,
}

impl Learner {
    pub fn new(network: Network) -> Result<Self> {
        let Base { parameters, checkpoint, shape, .. } = &network.base;
        let layers = shape.layers;
        ensure!(parameters.tuning.frozen_layers < layers, "frozen_layers must be below {layers}");
        keep_freed_memory();
        let optimizer = AdamW::new(&parameters.learned())?;
        Ok(Self { evidence_head: checkpoint.manifest().evidence_head, optimizer, network })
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
        let Base { parameters, shape, .. } = &self.network.base;
        let learning = parameters.tuning.frozen_layers..shape.layers;
        let useful = examples.filter(|example| evidence::targets(example).next().is_some());
        let mut sums = BTreeMap::<_, f32>::new();
        for example in useful.take(HEAD_SEARCH_EXAMPLES) {
            let Forward { layers, .. } = self.network.forward(&[example], 0.0, learning.clone())?;
            for (layer, [queries, keys]) in layers {
                let shares = evidence::log_shares(&[example], &queries, &keys)?.f_exp()?;
                let means = Vec::<f32>::try_from(shares.f_mean_dim(1, false, Kind::Float)?)?;
                for (head, mean) in means.into_iter().enumerate() {
                    *sums.entry((layer, head)).or_default() += mean;
                }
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
        let Forward { log_odds, layers } =
            self.network.forward(examples, objective.dropout, layers)?;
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
        self.optimizer.step(&self.network.base.parameters.learned(), size)
    }

    /// Writes a checkpoint that can be served.
    pub fn export(&self, folder: &Path, manifest: Manifest) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        let Base { checkpoint, parameters, .. } = &self.network.base;
        export::write(folder, checkpoint, parameters, manifest)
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
        self.network.base.parameters.learned().into_iter().chain(self.optimizer.state())
    }
}
