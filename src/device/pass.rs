//! A batch, turned into the inputs of one forward pass.

use tch::{TchError, Tensor};

use super::attention::{CachedKeys, FlashAttention, FlashPlan, FusedAttention, SdpaAttention};
use super::upload::{Section, Upload, Uploaded};
use super::{Attention, AttentionKernel, Batch, CacheShape, KvCache, Region};

/// How one model's batches are computed.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub kernel: AttentionKernel,
    pub cache: &'a KvCache,
    /// `None` for a model that keeps nothing in the cache.
    pub cache_shape: Option<CacheShape>,
    /// How far its local layers see, if it has any.
    pub reach: Option<usize>,
}

/// What an encoder takes.
pub struct PassInputs<'a> {
    pub ids: Tensor,
    pub positions: Tensor,
    /// Scores are wanted for this many tokens, which come first.
    pub scored: usize,
    pub attention: Box<dyn Attention + 'a>,
}

/// All that the host knows of a pass with flash attention. Two batches with equal plans run the
/// same operators on the same shapes, which is what lets one CUDA graph serve both.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    ids: Section,
    positions: Section,
    /// The slot that each token writes.
    written: Section,
    scored: usize,
    flash: Option<FlashPlan>,
}

impl<'a> Pass<'a> {
    /// Uploads a batch as it is, with no padding.
    pub fn inputs(&self, batch: &'a Batch) -> Result<PassInputs<'a>, TchError> {
        self.check(batch)?;
        let (upload, plan) = self.plan(batch, None).expect("only a bucket can be too small");
        let buffer = upload.allocate(self.cache.device())?;
        upload.copy_to(&buffer)?;
        self.bind(batch, &plan, &buffer)
    }

    /// One layer's keys in a region of a batch that has run, as `[slots, heads, head size]`. It is a
    /// view of the cache, which the next pass may overwrite.
    pub fn cached_keys(&self, region: Region, layer: usize) -> Result<Tensor, TchError> {
        let shape = self.cache_shape.ok_or(TchError::Shape("the model has no KV cache".into()))?;
        let (first, count) = (shape.first_slot(region) as i64, region.slots as i64);
        let slots = self.cache.slots(shape)?.f_narrow(0, first, count)?;
        let slots = match self.kernel {
            AttentionKernel::Fused(_) => FusedAttention::by_slot(&slots)?,
            AttentionKernel::Sdpa | AttentionKernel::Flash => slots,
        };
        slots.f_select(1, layer as i64)?.f_select(1, 0)
    }

    pub(super) fn check(&self, batch: &Batch) -> Result<(), TchError> {
        self.cache_shape.map_or(Ok(()), |shape| self.cache.check(batch, shape))
    }

    /// With a `bucket`, pads the batch to that many tokens, or gives `None` if it does not fit.
    pub(super) fn plan(&self, batch: &Batch, bucket: Option<usize>) -> Option<(Upload, Plan)> {
        let (mut ids, mut positions, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for segment in batch.segments() {
            ids.extend(segment.ids.iter().map(|&id| id as usize));
            positions.extend((segment.first_position..).take(segment.ids.len()));
            if let Some((shape, placement)) = self.cache_shape.zip(segment.placement.as_ref()) {
                let first = shape.first_slot(placement.region) + placement.first_slot;
                written.extend((first..).take(segment.ids.len()));
            }
        }
        if let Some(tokens) = bucket {
            // The last token must be padding, since it takes the results of padded queries.
            (ids.len() < tokens).then_some(())?;
            ids.resize(tokens, 0);
            positions.resize(tokens, 0);
            if let Some(shape) = self.cache_shape {
                written.resize(tokens, self.cache.padding_slot(shape));
            }
        }
        let mut upload = Upload::default();
        let plan = Plan {
            ids: upload.push(&ids),
            positions: upload.push(&positions),
            written: upload.push(&written),
            scored: bucket.unwrap_or_else(|| batch.scored_tokens()),
            flash: match self.kernel {
                AttentionKernel::Flash => {
                    Some(FlashPlan::new(batch, self.cache_shape, self.reach, bucket, &mut upload)?)
                }
                AttentionKernel::Sdpa | AttentionKernel::Fused(_) => None,
            },
        };
        Some((upload, plan))
    }

    /// `buffer` holds the upload that came with `plan`. Flash attention does not read `batch`.
    pub(super) fn bind(
        &self,
        batch: &'a Batch,
        plan: &Plan,
        buffer: &Tensor,
    ) -> Result<PassInputs<'a>, TchError> {
        let numbers = Uploaded::new(buffer)?;
        let cached = |shape| CachedKeys::new(self.cache, shape, numbers.i64(&plan.written)?);
        let cached = || self.cache_shape.map(cached).transpose();
        let attention: Box<dyn Attention> = match (self.kernel, &plan.flash) {
            (_, Some(flash)) => Box::new(FlashAttention::new(flash, &numbers, cached()?)?),
            (AttentionKernel::Fused(isa), None) => {
                Box::new(FusedAttention::new(isa, batch, self.cache, self.cache_shape)?)
            }
            (_, None) => Box::new(SdpaAttention::new(batch, self.cache_shape, cached()?)),
        };
        let (ids, positions) = (numbers.i64(&plan.ids)?, numbers.i64(&plan.positions)?);
        Ok(PassInputs { ids, positions, scored: plan.scored, attention })
    }
}
