//! Attention over the keys that each segment of a batch sees.

mod flash;
mod fused;
mod recorded;
mod sdpa;

use std::marker::PhantomData;

use tch::{TchError, Tensor};

pub use flash::{FlashAttention, FlashPlan};
pub use fused::FusedAttention;
pub use recorded::{AttentionHead, RecordedAttention, RecordedLayers, prompt_attention};
pub use sdpa::SdpaAttention;

use super::cpu::Isa;
use super::{CacheShape, KvCache};

/// Decides which tokens see which, so that an encoder knows nothing of layouts or caches.
pub trait Attention {
    /// All tensors are `[tokens, heads, head size]`, and a key head serves a run of query heads.
    /// `keys` and `values` cover the whole batch; `queries` and the result cover either that, or
    /// its scored tokens alone. In a local layer, no token sees further than `reach` to a side.
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionKernel {
    /// One call for each segment, on any device. The other two are checked against it.
    Sdpa,
    /// One call for all segments, on a GPU in bf16.
    Flash,
    /// One call for all segments, on the CPU in f32.
    Fused(Isa),
}

impl AttentionKernel {
    pub fn name(self) -> String {
        match self {
            Self::Sdpa => "sdpa".into(),
            Self::Flash => "flash".into(),
            Self::Fused(isa) => format!("fused-{}", isa.name()),
        }
    }
}

/// The KV cache, as libtorch's kernels read and write it during one pass.
pub struct CachedKeys<'a> {
    slots: Tensor,
    /// The slot of each of the batch's tokens.
    written: Tensor,
    /// `slots` is a view of its memory.
    _borrowed: PhantomData<&'a KvCache>,
}

impl<'a> CachedKeys<'a> {
    pub fn new(cache: &'a KvCache, shape: CacheShape, written: Tensor) -> Result<Self, TchError> {
        Ok(Self { slots: cache.slots(shape)?, written, _borrowed: PhantomData })
    }
}

/// Adds a batch's keys and values to the cache, and returns all of that layer's. Without a cache,
/// the batch's own are all that there are.
fn all_keys_and_values(
    cache: Option<&CachedKeys>,
    layer: usize,
    keys: &Tensor,
    values: &Tensor,
) -> Result<(Tensor, Tensor), TchError> {
    let Some(cache) = cache else { return Ok((keys.shallow_clone(), values.shallow_clone())) };
    let layer = cache.slots.f_select(1, layer as i64)?;
    let store = |part, new| layer.f_select(1, part)?.f_index_copy_(0, &cache.written, new);
    Ok((store(0, keys)?, store(1, values)?))
}
