//! Checkpoints, and the forward pass over libtorch. The only module that names `tch` or is unsafe.
//!
//! A [`Batch`] is packed tokens plus segments, each a run of queries with one range of keys in the
//! [`Cache`]. Nothing here knows what the segments mean: prompt windows, answer blocks and whole
//! prompt-answer pairs differ only in their key ranges.

mod backend;
mod batch;
mod cache;
mod checkpoint;
mod encoder;
mod nn;
mod shim;

use anyhow::{Context, Result, ensure};
use tch::{Kind, TchError};

pub use backend::{Backend, DeviceChoice, Precision};
pub use batch::{Batch, Segment};
pub use cache::{Cache, CacheShape, Region};
pub use checkpoint::{Checkpoint, DEFAULT_MODEL, Source};

use crate::text::{Layout, Tokenizer};
use encoder::{Encoder, Inputs};
use nn::{CachedAttention, Kernel};

/// The side of a model that holds no tensors, which any thread may share.
pub struct Detector {
    pub name: String,
    pub digest: String,
    pub threshold: f32,
    pub layout: Layout,
    pub tokenizer: Tokenizer,
    pub cache_shape: CacheShape,
}

/// A forward pass failed. Only the first line of libtorch's message is kept; a C++ trace follows.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string().lines().next().unwrap_or_default())]
pub struct ForwardError(TchError);

/// The weights on their device. One thread owns them, since tensors are not `Sync`.
pub struct Model {
    encoder: Box<dyn Encoder>,
    cache_shape: CacheShape,
    backend: Backend,
    kernel: Kernel,
}

impl Model {
    pub fn load(checkpoint: &Checkpoint, backend: Backend) -> Result<(Self, Detector)> {
        let _no_grad = tch::no_grad_guard();
        let weights = checkpoint.weights(backend)?;
        let encoder = encoder::build(checkpoint.config(), &weights)?;
        weights.ensure_adapter_is_used()?;

        let shape = encoder.shape();
        let (manifest, tokenizer) = (checkpoint.manifest(), checkpoint.tokenizer()?);
        let layout = manifest.layout;
        layout
            .validate(shape.vocabulary, shape.positions)
            .map_err(anyhow::Error::msg)
            .context("spanwatch.json")?;
        // On CUDA, an id past the table would ruin the device for every stream.
        ensure!(
            (tokenizer.highest_id() as usize) < shape.vocabulary,
            "tokenizer.json has ids past the model's vocabulary of {}",
            shape.vocabulary
        );

        let cache_shape = CacheShape::new(&shape, backend.kind);
        let detector = Detector {
            name: checkpoint.name().to_owned(),
            digest: checkpoint.digest()?,
            threshold: manifest.threshold,
            layout,
            tokenizer,
            cache_shape,
        };
        let kernel = Kernel::fastest(cache_shape, backend);
        // Merging and packing leave their temporaries scattered among the weights.
        shim::trim_heap();
        Ok((Self { encoder, cache_shape, backend, kernel }, detector))
    }

    /// Writes the batch's keys and values to `cache`, and returns for each token of its scored
    /// segments, in order, the probability that it is unsupported.
    pub fn score(&self, batch: &Batch, cache: &Cache) -> Result<Vec<f32>, ForwardError> {
        self.forward(batch, cache).map_err(ForwardError)
    }

    fn forward(&self, batch: &Batch, cache: &Cache) -> Result<Vec<f32>, TchError> {
        let _no_grad = tch::no_grad_guard();
        let inputs = Inputs::new(batch, self.backend.device)?;
        let attention = CachedAttention::new(batch, cache, self.cache_shape, self.kernel)?;
        let logits = self.encoder.logits(&inputs, &attention)?;
        Vec::try_from(logits.f_softmax(-1, Kind::Float)?.f_select(-1, 1)?)
    }
}
