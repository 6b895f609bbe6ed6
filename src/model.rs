//! A checkpoint as it is served: its encoder on a device, and what sessions need to know of it.

mod detector;
mod evidence;
mod probe;
mod random;
mod runner;
mod score;
mod templates;

use anyhow::Result;

pub use detector::Detector;
pub use runner::{ModelRunner, RunnerOptions};
pub use score::{Attended, Score};

use crate::checkpoint::{AllowedSources, Checkpoint, Family, File, ModelSpec, Store};
use crate::device::{self, Backend, Kernels};
use crate::encoder::{self, Encoder, Weights};

/// The weights on their device. They move between threads, but only one can use them at a time,
/// since tensors are not `Sync`.
pub struct Model {
    encoder: Box<dyn Encoder>,
    kernels: Kernels,
    backend: Backend,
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
        if spec.has_random_weights {
            return random::load(&spec.name, backends);
        }
        let templates = detector::read_templates(spec, allowed)?;
        let checkpoint = spec.checkpoint(allowed)?;
        device::ensure_free(checkpoint.host_bytes(backends)?)?;
        let digest = checkpoint.digest(spec.digest.as_deref())?;

        let copies = backends.iter().map(|&backend| Self::read(&checkpoint, backend));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let shape = copies[0].encoder.shape();
        let tokenizer = checkpoint.tokenizer_within(shape.vocabulary)?;
        checkpoint.ensure_unchanged()?;

        let manifest = checkpoint.manifest();
        manifest.ensure_fits(&shape)?;
        let layout = detector::layout(&checkpoint, spec, &shape, &tokenizer)?;
        let detector = Detector {
            source: checkpoint.source().clone(),
            thresholds: manifest.thresholds,
            calibration: manifest.calibration,
            evidence_head: manifest.evidence_head,
            templates,
            ..Detector::new(spec.name.clone(), digest, layout, tokenizer, &copies[0])
        };
        Ok((copies, detector))
    }

    fn read(checkpoint: &Checkpoint, backend: Backend) -> Result<Self> {
        let stored = checkpoint.stored()?;
        let model = Self::build(checkpoint.family(), checkpoint.config(), &stored, backend)?;
        stored.ensure_adapter_is_used()?;
        // An incremental checkpoint was made for spanwatch, so spare tensors are no sign of a
        // layer that is missing here.
        if checkpoint.manifest().incremental.is_none() {
            stored.ensure_base_is_used()?;
        }
        Ok(model)
    }

    fn build(family: Family, config: &File, store: &dyn Store, backend: Backend) -> Result<Self> {
        let kernels = Kernels::for_linear_layers(backend)?;
        let weights = Weights::to_serve(store, backend, kernels.linear);
        let encoder = encoder::build(family, config, &weights)?;
        Ok(Self { kernels: kernels.with_attention(encoder.shape(), backend)?, encoder, backend })
    }
}
