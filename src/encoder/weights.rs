//! Builds an encoder's layers from named tensors.

use anyhow::{Context, Result, ensure};
use tch::{Kind, Tensor};

use super::classifier::{Classifier, KIND_HEAD};
use super::norm::Norm;
use super::rotary::Rotary;
use crate::checkpoint::Store;
use crate::device::{Backend, Frozen, Linear, LinearKernel};

/// Hands out layers by name, on the device.
pub struct Weights<'a> {
    store: &'a dyn Store,
    backend: Backend,
    linear: LinearKernel,
    is_training: bool,
}

impl<'a> Weights<'a> {
    pub fn to_serve(store: &'a dyn Store, backend: Backend, linear: LinearKernel) -> Self {
        Self { store, backend, linear, is_training: false }
    }

    pub fn to_train(store: &'a dyn Store, backend: Backend, linear: LinearKernel) -> Self {
        Self { store, backend, linear, is_training: true }
    }

    pub fn tensor(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        Ok(self.backend.adopt(&self.store.read(name, shape)?)?)
    }

    pub fn linear(&self, module: &str, inputs: u32, outputs: u32, bias: bool) -> Result<Linear> {
        self.fused(&[(module.into(), outputs)], inputs, bias)
    }

    /// One layer whose outputs are those of all `modules` side by side, each with its width.
    pub fn fused(&self, modules: &[(String, u32)], inputs: u32, bias: bool) -> Result<Linear> {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for &(ref module, outputs) in modules {
            let weight = self.tensor(&format!("{module}.weight"), &[outputs, inputs])?;
            biases.push(if bias {
                self.tensor(&format!("{module}.bias"), &[outputs])?
            } else {
                Tensor::f_zeros([i64::from(outputs)], (self.backend.kind(), self.backend.device))?
            });
            weights.push(weight);
        }
        let weight =
            if weights.len() == 1 { weights.remove(0) } else { Tensor::f_cat(&weights, 0)? };
        let bias = Tensor::f_cat(&biases, 0)?;
        if self.is_training && !weight.requires_grad() {
            let updates = modules.iter().filter_map(|(module, _)| self.store.lora(module));
            let frozen = Frozen::new(self.linear, weight, bias, updates.collect())?;
            return Ok(Linear::Frozen(frozen.into()));
        }
        Ok(Linear::new(self.linear, weight, bias)?)
    }

    pub fn classifier(&self, inputs: u32) -> Result<Classifier> {
        let support = self.head("classifier", inputs)?;
        let has_kinds = self.store.has(&format!("{KIND_HEAD}.weight"));
        Ok(Classifier {
            support,
            kind: has_kinds.then(|| self.head(KIND_HEAD, inputs)).transpose()?,
        })
    }

    pub fn layer_norm(&self, module: &str, width: u32, epsilon: f64, bias: bool) -> Result<Norm> {
        let part = |part| self.tensor(&format!("{module}.{part}"), &[width]);
        let weight = part("weight")?;
        Ok(Norm::Layer { weight, bias: bias.then(|| part("bias")).transpose()?, epsilon })
    }

    pub fn rms_norm(&self, module: &str, width: u32, epsilon: f64) -> Result<Norm> {
        Ok(Norm::Rms { weight: self.tensor(&format!("{module}.weight"), &[width])?, epsilon })
    }

    pub fn rotary(&self, theta: f64, head_size: u32) -> Result<Rotary> {
        ensure!(head_size.is_multiple_of(2), "config.json: a head's size must be even");
        ensure!(theta > 0.0, "config.json: rope_theta must be positive");
        Ok(Rotary::new(theta, head_size, self.backend.device)?)
    }

    /// Its labels are counted here, since a `config.json` with the usual two need not list them. It
    /// is in f32, since logits in bf16 would be too coarse for a threshold.
    fn head(&self, module: &str, inputs: u32) -> Result<Linear> {
        let read = |part, shape: &[u32]| {
            let tensor = self.store.read(&format!("{module}.{part}"), shape);
            let tensor = tensor.context("cannot read a token classifier with 2 labels")?;
            anyhow::Ok(tensor.f_to_kind(Kind::Float)?.f_to_device(self.backend.device)?)
        };
        let kernel = if self.is_training { LinearKernel::Plain } else { self.linear };
        Ok(Linear::new(kernel, read("weight", &[2, inputs])?, read("bias", &[2])?)?)
    }
}
