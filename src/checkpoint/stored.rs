//! A checkpoint's tensors, with its adapter merged.

use anyhow::{Result, bail};
use tch::Tensor;

use super::adapter::Adapter;
use super::tensors::Tensors;
use crate::device::Lora;

/// What pretraining leaves in a checkpoint, and a token classifier never reads.
const LEFTOVERS: [&str; 5] = ["lm_head", "decoder", "pooler", "position_ids", "inv_freq"];

/// Where tensors come from: files, or a training run.
pub trait Store {
    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor>;

    fn has(&self, name: &str) -> bool;

    /// An update of this module that is still learning, and so is not merged into its weight.
    fn lora(&self, _module: &str) -> Option<Lora> {
        None
    }
}

pub struct Stored<'a> {
    pub(super) base: Tensors<'a>,
    pub adapter: Option<Adapter<'a>>,
}

impl Store for Stored<'_> {
    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        match &self.adapter {
            Some(adapter) => adapter.read(&self.base, name, shape),
            None => self.base.read(name, shape),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.base.contains(name) || self.adapter.as_ref().is_some_and(|adapter| adapter.has(name))
    }
}

impl Store for Tensors<'_> {
    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        Tensors::read(self, name, shape)
    }

    fn has(&self, name: &str) -> bool {
        self.contains(name)
    }
}

impl Stored<'_> {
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
