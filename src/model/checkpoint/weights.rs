//! Builds an encoder's layers from a checkpoint's tensors.

use anyhow::Result;
use tch::Tensor;

use super::adapter::Adapter;
use super::tensors::Tensors;
use crate::model::Backend;
use crate::model::nn::{LayerNorm, Linear};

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

    /// One layer whose outputs are those of all `modules` side by side, each `outputs` wide.
    pub fn linear(&self, modules: &[impl AsRef<str>], inputs: u32, outputs: u32) -> Result<Linear> {
        let joined = |part: &str, shape: &[u32]| -> Result<Tensor> {
            let names = modules.iter().map(|module| format!("{}.{part}", module.as_ref()));
            let parts: Vec<_> =
                names.map(|name| self.tensor(&name, shape)).collect::<Result<_>>()?;
            Ok(Tensor::f_cat(&parts, 0)?)
        };
        Ok(Linear::new(joined("weight", &[outputs, inputs])?, joined("bias", &[outputs])?)?)
    }

    pub fn layer_norm(&self, module: &str, width: u32, epsilon: f64) -> Result<LayerNorm> {
        let part = |part| self.tensor(&format!("{module}.{part}"), &[width]);
        Ok(LayerNorm { weight: part("weight")?, bias: part("bias")?, epsilon })
    }

    pub fn ensure_adapter_is_used(&self) -> Result<()> {
        self.adapter.as_ref().map_or(Ok(()), Adapter::ensure_used)
    }
}
