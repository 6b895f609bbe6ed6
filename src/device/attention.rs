//! Attention over the key ranges of a batch.

mod flash;
mod sdpa;

use std::marker::PhantomData;
use std::ops::Range;

use tch::{Device, Kind, TchError, Tensor};

use crate::device::Shape;
use crate::device::{Backend, Batch, Cache, CacheShape, Segment, Slots};
use flash::Flash;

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
pub enum Kernel {
    /// One call for all segments. It needs bf16, and an Ampere card or newer.
    Flash,
    /// One call for each segment, on any device.
    Sdpa,
}

impl Kernel {
    pub fn fastest(shape: Shape, backend: Backend) -> Self {
        if !backend.is_gpu() {
            return Self::Sdpa;
        }
        match flash::verify(shape, backend) {
            Ok(()) => Self::Flash,
            Err(error) => {
                tracing::warn!("using SDPA, since flash attention is not usable: {error}");
                Self::Sdpa
            }
        }
    }
}

/// Attention for serving. Segments with slots add their keys and values to the cache, and read them
/// there. Others read the batch's own.
pub struct BatchAttention<'a> {
    /// The rows of each segment's queries.
    queries: Vec<Range<usize>>,
    /// For each layer, the rows of each segment's keys.
    keys: Vec<Vec<Range<usize>>>,
    cache: Option<CacheRows>,
    flash: Option<Flash>,
    /// `cache` holds views of its memory.
    _borrowed: PhantomData<&'a Cache>,
}

struct CacheRows {
    keys: Tensor,
    values: Tensor,
    /// `[layers, tokens]`: the row that each token writes.
    written: Tensor,
}

impl<'a> BatchAttention<'a> {
    pub fn new(
        batch: &Batch,
        cache: &'a Cache,
        shape: CacheShape,
        kernel: Kernel,
    ) -> Result<Self, TchError> {
        let (segments, device) = (batch.segments(), cache.device());
        let queries = packed_rows(segments);
        let slots: Option<Vec<_>> = segments.iter().map(|segment| segment.slots.as_ref()).collect();
        let (keys, cache) = match slots {
            None => (vec![queries.clone(); shape.layers], None),
            Some(slots) => {
                let rows = cache_rows(&slots, shape);
                let own = rows.iter().flat_map(|layer| layer.iter().zip(&queries));
                let own = own.flat_map(|(keys, queries)| keys.end - queries.len()..keys.end);
                let written =
                    upload(own, Kind::Int64, device)?.f_view([shape.layers as i64, -1])?;
                let (keys, values) = cache.keys_and_values(shape)?;
                (rows, Some(CacheRows { keys, values, written }))
            }
        };
        let flash = (kernel == Kernel::Flash).then(|| Flash::new(&queries, &keys, device));
        Ok(Self { queries, keys, cache, flash: flash.transpose()?, _borrowed: PhantomData })
    }

    /// How many segments the batch's first `tokens` make up.
    fn asking(&self, tokens: usize) -> usize {
        self.queries.partition_point(|rows| rows.end <= tokens)
    }
}

impl Attention for BatchAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let (keys, values) = match &self.cache {
            None => (keys, values),
            Some(cache) => {
                let rows = cache.written.f_get(layer as i64)?;
                let _ = cache.keys.shallow_clone().f_index_copy_(0, &rows, keys)?;
                let _ = cache.values.shallow_clone().f_index_copy_(0, &rows, values)?;
                (&cache.keys, &cache.values)
            }
        };
        let asking = self.asking(queries.size3()?.0 as usize);
        let operands = Operands { queries, keys, values, reach };
        match &self.flash {
            _ if asking == 0 => Ok(queries.shallow_clone()),
            Some(flash) => flash.attend(&operands, layer, asking),
            None => sdpa::attend(&operands, &self.queries[..asking], &self.keys[layer][..asking]),
        }
    }
}

struct Operands<'a> {
    queries: &'a Tensor,
    keys: &'a Tensor,
    values: &'a Tensor,
    reach: Option<usize>,
}

/// Where each segment's tokens stand in the batch.
fn packed_rows(segments: &[Segment]) -> Vec<Range<usize>> {
    let rows = segments.iter().scan(0..0, |rows, segment| {
        *rows = rows.end..rows.end + segment.ids.len();
        Some(rows.clone())
    });
    rows.collect()
}

fn cache_rows(slots: &[&Slots], shape: CacheShape) -> Vec<Vec<Range<usize>>> {
    let rows = |layer, Slots { region, keys }: &Slots| {
        shape.row(*region, layer, keys.start)..shape.row(*region, layer, keys.end)
    };
    (0..shape.layers).map(|layer| slots.iter().map(|slots| rows(layer, slots)).collect()).collect()
}

fn upload(
    numbers: impl Iterator<Item = usize>,
    kind: Kind,
    device: Device,
) -> Result<Tensor, TchError> {
    let numbers: Vec<i64> = numbers.map(|number| number as i64).collect();
    Tensor::f_from_slice(&numbers)?.f_to_kind(kind)?.f_to_device(device)
}
