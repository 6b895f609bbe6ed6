//! Training, over the encoders that serve.
//!
//! An encoder is built anew from the parameters for each pass. So whatever it does with its
//! weights, such as fusing them, is part of the graph, and it needs no code for training.

mod adamw;
mod archive;
mod attention;
mod export;
mod parameters;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tch::{Kind, Reduction, Tensor};

pub use adamw::StepSize;

use crate::checkpoint::{Checkpoint, Source};
use crate::device::{Backend, Shape};
use crate::encoder::{self, Encoder, Inputs, Weights, pair_layout};
use crate::text::{Example, IncrementalLayout, Layout, Tokenizer};
use adamw::AdamW;
use attention::ExampleAttention;
use parameters::Parameters;

/// A model to start from: a pretrained encoder, or a detector.
pub struct Base {
    checkpoint: Checkpoint,
    parameters: Parameters,
    shape: Shape,
    pub tokenizer: Tokenizer,
}

impl Base {
    /// With `lora_rank`, only an adapter and the classifier will learn.
    pub fn open(source: Source, lora_rank: Option<u32>, seed: u64) -> Result<Self> {
        let checkpoint = Checkpoint::open_to_train(source)?;
        tch::manual_seed(seed as i64);
        let (parameters, shape) = Parameters::read(&checkpoint, lora_rank)?;
        let tokenizer = checkpoint.tokenizer_within(shape.vocabulary)?;
        Ok(Self { checkpoint, parameters, shape, tokenizer })
    }

    /// `window` is that of a pair, or of a prompt. By default it is as the model allows, or for an
    /// incremental detector as it has it.
    pub fn layout(&self, is_incremental: bool, window: Option<usize>) -> Result<Layout> {
        if !is_incremental {
            return pair_layout(window, &self.shape, &self.tokenizer);
        }
        let Shape { vocabulary, positions, first_position, reach, .. } = self.shape;
        let frame = self.tokenizer.pair_frame().context("tokenizer.json cannot encode a pair")?;
        let layout = match self.checkpoint.manifest().incremental.filter(|_| window.is_none()) {
            Some(own) => own,
            None => IncrementalLayout::fitting(
                first_position..positions,
                reach.is_some(),
                window,
                &frame,
            )
            .context("window is too large, or tokenizer.json puts no tokens around a pair")?,
        };
        layout.validate(vocabulary, positions, reach.is_some()).map_err(|it| anyhow!(it))?;
        Ok(Layout::Incremental(layout))
    }
}

pub struct Learner {
    base: Base,
    backend: Backend,
    optimizer: AdamW,
}

/// The dropout of a training pass, and the weights of its loss.
#[derive(Clone, Copy)]
pub struct Objective {
    pub dropout: f64,
    pub positive_weight: f32,
    /// The weights of all targets in the step, which may take several passes.
    pub total_weight: f32,
}

impl Objective {
    pub fn weight(self, target: f32) -> f32 {
        1.0 + (self.positive_weight - 1.0) * target
    }
}

impl Learner {
    /// `ids` are all that it will ever read, in order.
    pub fn new(mut base: Base, ids: Vec<u32>, backend: Backend) -> Result<Self> {
        base.parameters.prepare(ids, backend.device)?;
        let optimizer = AdamW::new(base.parameters.learned())?;
        Ok(Self { base, backend, optimizer })
    }

    /// Decides the dropout from here on.
    pub fn seed(&self, seed: u64) {
        tch::manual_seed(seed as i64);
    }

    /// Adds to the gradients, and returns this pass's share of the step's loss.
    pub fn learn(&mut self, examples: &[&Example], objective: Objective) -> Result<f64> {
        let targets: Vec<_> =
            examples.iter().flat_map(|it| &it.targets).map(|it| it.label).collect();
        let weights =
            targets.iter().map(|&target| objective.weight(target) / objective.total_weight);
        let upload =
            |values: &[f32]| Tensor::f_from_slice(values)?.f_to_device(self.backend.device);
        let (weights, targets) = (upload(&weights.collect::<Vec<_>>())?, upload(&targets)?);
        let odds = self.log_odds(examples, objective.dropout)?;
        let loss =
            odds.f_binary_cross_entropy_with_logits(&targets, Some(weights), None, Reduction::Sum)?;
        loss.f_backward()?;
        Ok(loss.f_double_value(&[])?)
    }

    /// Applies the gradients, and clears them.
    pub fn step(&mut self, size: StepSize) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        self.optimizer.step(self.base.parameters.learned(), size)
    }

    /// The probability of each target, in order.
    pub fn predict(&self, examples: &[&Example]) -> Result<Vec<f32>> {
        let _no_grad = tch::no_grad_guard();
        Ok(self.log_odds(examples, 0.0)?.f_sigmoid()?.try_into()?)
    }

    /// Writes a checkpoint that can be served.
    pub fn export(&self, folder: &Path, layout: &Layout) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        export::write(folder, &self.base.checkpoint, &self.base.parameters, layout)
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
        let learned = self.base.parameters.learned().iter();
        learned.map(|(name, it)| (name.clone(), it.shallow_clone())).chain(self.optimizer.state())
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>> {
        let weights = Weights::to_train(&self.base.parameters, self.backend);
        encoder::build(self.base.checkpoint.family(), self.base.checkpoint.config(), &weights)
    }

    /// For each target, that it is unsupported. The prompt's tokens are none.
    fn log_odds(&self, examples: &[&Example], dropout: f64) -> Result<Tensor> {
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
        let encoder = self.encoder()?;
        let attention = ExampleAttention::new(examples, &inputs.positions, encoder.shape().reach)?;
        let logits = encoder.logits(&inputs, &attention)?.f_index_select(0, &upload(&targets)?)?;
        let logits = logits.f_to_kind(Kind::Float)?;
        Ok(logits.f_select(1, 1)?.f_sub(&logits.f_select(1, 0)?)?)
    }
}
