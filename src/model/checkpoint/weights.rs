//! Builds an encoder's layers from a checkpoint's tensors.

use anyhow::{Context, Result, bail, ensure};
use tch::Tensor;

use super::adapter::Adapter;
use super::tensors::Tensors;
use crate::model::Backend;
use crate::model::nn::{Linear, Norm, Rotary};

/// What pretraining leaves in a checkpoint, and a token classifier never reads.
const LEFTOVERS: [&str; 5] = ["lm_head", "decoder", "pooler", "position_ids", "inv_freq"];

/// Hands out tensors by name: checked for shape, with the adapter merged, and on the device.
pub struct Weights<'a> {
    base: Tensors<'a>,
    adapter: Option<Adapter<'a>>,
    backend: Backend,
}

impl<'a> Weights<'a> {
    pub(super) fn new(base: Tensors<'a>, adapter: Option<Adapter<'a>>, backend: Backend) -> Self {
        Self { base, adapter, backend }
    }

    pub fn tensor(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let tensor = match &self.adapter {
            Some(adapter) => adapter.read(&self.base, name, shape)?,
            None => self.base.read(name, shape)?,
        };
        Ok(tensor.f_to_kind(self.backend.kind)?.f_to_device(self.backend.device)?)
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
                Tensor::f_zeros([i64::from(outputs)], (self.backend.kind, self.backend.device))?
            });
            weights.push(weight);
        }
        let build = if self.backend.is_int8 { Linear::int8 } else { Linear::new };
        Ok(build(Tensor::f_cat(&weights, 0)?, Tensor::f_cat(&biases, 0)?)?)
    }

    /// Its labels are counted here, since a `config.json` with the usual two need not list them.
    pub fn classifier(&self, inputs: u32) -> Result<Linear> {
        self.linear("classifier", inputs, 2, true)
            .context("cannot read a token classifier with 2 labels")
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

    pub fn ensure_adapter_is_used(&self) -> Result<()> {
        self.adapter.as_ref().map_or(Ok(()), Adapter::ensure_used)
    }

    /// A tensor that nothing asked for is a layer that Python would run, and this would skip.
    pub fn ensure_base_is_used(&self) -> Result<()> {
        let is_spare = |name: &str| {
            name.split('.').any(|part| LEFTOVERS.contains(&part))
                || self.adapter.as_ref().is_some_and(|adapter| adapter.has(name))
        };
        match self.base.unread().iter().find(|name| !is_spare(name)) {
            Some(name) => bail!("the tensor {} fits nothing in config.json", name.escape_debug()),
            None => Ok(()),
        }
    }
}
