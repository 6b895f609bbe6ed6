//! A checkpoint as it is served: its encoder on a device, and what sessions need to know of it.

mod detector;
mod templates;

use std::sync::Once;

use anyhow::Result;
use tch::{Kind, TchError};

pub use detector::Detector;

use crate::checkpoint::{AllowedSources, Checkpoint, ModelSpec};
use crate::device::{
    self, Backend, Batch, BatchAttention, Cache, CacheShape, ForwardError, Kernel,
};
use crate::encoder::{self, Encoder, Inputs, Weights};

/// The weights on their device. One thread at a time uses them, since tensors are not `Sync`.
pub struct Model {
    encoder: Box<dyn Encoder>,
    cache_shape: CacheShape,
    backend: Backend,
    kernel: Kernel,
}

impl Model {
    /// Gives a copy for each of `backends`, of which there must be at least one, all of one format.
    /// The quick checks come first, so that most mistakes are reported at once.
    pub fn load(
        spec: &ModelSpec,
        allowed: &AllowedSources,
        backends: &[Backend],
    ) -> Result<(Vec<Self>, Detector)> {
        let _no_grad = tch::no_grad_guard();
        let templates = detector::read_templates(spec, allowed)?;
        let checkpoint = spec.checkpoint(allowed)?;
        device::ensure_free(checkpoint.host_bytes(backends)?)?;
        let digest = checkpoint.digest(spec.digest.as_deref())?;

        let copies = backends.iter().map(|&backend| Self::build(&checkpoint, backend));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let (shape, cache_shape) = (copies[0].encoder.shape(), copies[0].cache_shape);
        let tokenizer = checkpoint.tokenizer_within(shape.vocabulary)?;
        checkpoint.ensure_unchanged()?;

        let detector = Detector {
            name: spec.name.clone(),
            digest,
            source: checkpoint.source().clone(),
            threshold: checkpoint.manifest().threshold,
            layout: detector::layout(&checkpoint, spec, &shape, &tokenizer)?,
            tokenizer,
            cache_shape,
            templates,
            template_warning: Once::new(),
        };
        Ok((copies, detector))
    }

    fn build(checkpoint: &Checkpoint, backend: Backend) -> Result<Self> {
        let stored = checkpoint.stored()?;
        let weights = Weights::to_serve(&stored, backend);
        let encoder = encoder::build(checkpoint.family(), checkpoint.config(), &weights)?;
        stored.ensure_adapter_is_used()?;
        // An incremental manifest vouches for its checkpoint, spare tensors and all.
        if checkpoint.manifest().incremental.is_none() {
            stored.ensure_base_is_used()?;
        }
        let shape = encoder.shape();
        let cache_shape = CacheShape::new(&shape, backend.kind);
        Ok(Self { encoder, cache_shape, backend, kernel: Kernel::fastest(shape, backend) })
    }

    /// Fills the batch's slots in `cache`, and returns for each token of its scored segments, in
    /// order, the probability that it is unsupported.
    pub fn score(&self, batch: &Batch, cache: &Cache) -> Result<Vec<f32>, ForwardError> {
        Ok(self.forward(batch, cache)?)
    }

    fn forward(&self, batch: &Batch, cache: &Cache) -> Result<Vec<f32>, TchError> {
        let _no_grad = tch::no_grad_guard();
        let inputs = Inputs::new(batch, self.backend.device)?;
        let attention = BatchAttention::new(batch, cache, self.cache_shape, self.kernel)?;
        let logits = self.encoder.logits(&inputs, &attention)?;
        Vec::try_from(logits.f_softmax(-1, Kind::Float)?.f_select(-1, 1)?)
    }
}
