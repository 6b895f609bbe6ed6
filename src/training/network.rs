//! Forward passes over a model's parameters.
//!
//! When all weights learn, an encoder is built anew from them for each pass. So whatever it does
//! with its weights, such as fusing them, is part of the graph, and it needs no code for training.

use std::ops::Range;

use anyhow::Result;
use tch::Tensor;

use super::attention::ExampleAttention;
use super::{Base, Tuning};
use crate::device::{Backend, Kernels, LinearKernel, RecordedAttention, RecordedLayers};
use crate::encoder::{self, Encoder, Inputs, Weights};
use crate::text::Example;

pub struct Network {
    pub(super) base: Base,
    backend: Backend,
    /// One encoder serves for all passes if it has no copy of a weight that learns.
    encoder: Option<Box<dyn Encoder>>,
}

pub(super) struct Forward {
    /// `[targets, heads]`
    pub log_odds: Tensor,
    pub layers: RecordedLayers,
}

impl Network {
    /// `ids` are all that it will ever read, in order.
    pub fn new(mut base: Base, ids: Vec<u32>, backend: Backend) -> Result<Self> {
        base.parameters.prepare(ids, backend.device)?;
        let tuning = base.parameters.tuning;
        let is_reusable = tuning.lora_rank.is_some() || tuning == Tuning::NONE;
        let mut network = Self { base, backend, encoder: None };
        network.encoder = is_reusable.then(|| network.build_encoder()).transpose()?;
        Ok(network)
    }

    /// For each target in order, the log-odds that it is unsupported.
    pub fn predict(&self, examples: &[&Example]) -> Result<Vec<f32>> {
        let _no_grad = tch::no_grad_guard();
        let log_odds = self.forward(examples, 0.0, 0..0)?.log_odds;
        Ok(log_odds.f_select(1, 0)?.f_contiguous()?.try_into()?)
    }

    /// It also gives the queries and keys of `layers`.
    pub(super) fn forward(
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

    fn build_encoder(&self) -> Result<Box<dyn Encoder>> {
        let kernel = if self.backend.precision().is_quantized() {
            Kernels::for_linear_layers(self.backend)?.linear
        } else {
            LinearKernel::Plain
        };
        let weights = Weights::to_train(&self.base.parameters, self.backend, kernel);
        encoder::build(self.base.checkpoint.family(), self.base.checkpoint.config(), &weights)
    }
}
