//! Attention over the key ranges of a batch.

use anyhow::ensure;
use tch::{Kind, TchError, Tensor};

use crate::model::shim::{self, FlashRanges};
use crate::model::{Backend, Batch, Cache, CacheShape, Region, Segment};

/// Decides which tokens see which, so that an encoder knows nothing of layouts or caches.
pub trait Attention {
    /// All tensors are `[tokens, heads, head size]`. `keys` and `values` cover the whole batch;
    /// `queries` and the result cover either that, or its scored tokens alone.
    fn attend(
        &self,
        layer: usize,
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
    pub fn fastest(shape: CacheShape, backend: Backend) -> Self {
        if !backend.is_gpu() {
            return Self::Sdpa;
        }
        match verify_flash(shape, backend) {
            Ok(()) => Self::Flash,
            Err(error) => {
                tracing::warn!("using SDPA, since flash attention is not usable: {error}");
                Self::Sdpa
            }
        }
    }
}

/// Attention for serving: it adds a batch's keys and values to the cache, and reads them there.
pub struct CachedAttention<'a> {
    batch: &'a Batch,
    shape: CacheShape,
    keys: Tensor,
    values: Tensor,
    /// `[layers, tokens]`: the cache row that each token writes.
    rows: Tensor,
    /// Present for [`Kernel::Flash`], with `key_starts` as `[layers, segments + 1]`.
    flash: Option<FlashRanges>,
}

impl<'a> CachedAttention<'a> {
    pub fn new(
        batch: &'a Batch,
        cache: &'a Cache,
        shape: CacheShape,
        kernel: Kernel,
    ) -> Result<Self, TchError> {
        let (keys, values) = cache.keys_and_values(shape)?;
        let upload = |numbers: Vec<usize>, kind| {
            let numbers: Vec<i64> = numbers.into_iter().map(|number| number as i64).collect();
            Tensor::f_from_slice(&numbers)?.f_to_kind(kind)?.f_to_device(keys.device())
        };
        let by_layer = [shape.layers as i64, -1];
        let segments = batch.segments();

        let rows = (0..shape.layers).flat_map(|layer| {
            segments.iter().flat_map(move |segment| {
                segment.own_slots().map(move |slot| shape.row(segment.region, layer, slot))
            })
        });
        let rows = upload(rows.collect(), Kind::Int64)?.f_view(by_layer)?;

        let flash = match kernel {
            Kernel::Sdpa => None,
            Kernel::Flash => {
                let query_counts = segments.iter().map(|segment| segment.ids.len());
                let key_counts = segments.iter().map(|segment| segment.keys.len());
                let key_starts = (0..shape.layers).flat_map(|layer| {
                    segments.iter().map(move |segment| first_key(shape, segment, layer)).chain([0])
                });
                Some(FlashRanges {
                    query_starts: upload(running_totals(query_counts.clone()), Kind::Int)?,
                    key_starts: upload(key_starts.collect(), Kind::Int)?.f_view(by_layer)?,
                    key_counts: upload(key_counts.clone().collect(), Kind::Int)?,
                    max_queries: query_counts.max().unwrap_or(0) as i64,
                    max_keys: key_counts.max().unwrap_or(0) as i64,
                })
            }
        };
        Ok(Self { batch, shape, keys, values, rows, flash })
    }

    /// The segments whose queries are the batch's first `tokens`.
    fn asking(&self, tokens: usize) -> &[Segment] {
        let segments = self.batch.segments();
        if tokens == self.batch.tokens() {
            segments
        } else {
            &segments[..segments.partition_point(|segment| segment.scored)]
        }
    }

    fn sdpa(&self, layer: usize, queries: &Tensor, asking: &[Segment]) -> Result<Tensor, TchError> {
        let heads_first = |all: &Tensor, first: usize, count: usize| {
            all.f_narrow(0, first as i64, count as i64)?.f_transpose(0, 1)?.f_unsqueeze(0)
        };
        let mut attended = Vec::with_capacity(asking.len());
        let mut first_query = 0;
        for segment in asking {
            let first_key = first_key(self.shape, segment, layer);
            let output = Tensor::f_scaled_dot_product_attention(
                &heads_first(queries, first_query, segment.ids.len())?,
                &heads_first(&self.keys, first_key, segment.keys.len())?,
                &heads_first(&self.values, first_key, segment.keys.len())?,
                None::<Tensor>,
                0.0,
                false,
                None,
                false,
            )?;
            attended.push(output.f_squeeze_dim(0)?.f_transpose(0, 1)?);
            first_query += segment.ids.len();
        }
        Tensor::f_cat(&attended, 0)
    }
}

impl Attention for CachedAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let rows = self.rows.f_get(layer as i64)?;
        let _ = self.keys.shallow_clone().f_index_copy_(0, &rows, keys)?;
        let _ = self.values.shallow_clone().f_index_copy_(0, &rows, values)?;

        let asking = self.asking(queries.size3()?.0 as usize);
        match &self.flash {
            _ if asking.is_empty() => Ok(queries.shallow_clone()),
            Some(all) => {
                let ranges = layer_ranges(all, layer, asking.len())?;
                shim::flash_attention(queries, &self.keys, &self.values, &ranges)
            }
            None => self.sdpa(layer, queries, asking),
        }
    }
}

fn first_key(shape: CacheShape, segment: &Segment, layer: usize) -> usize {
    shape.row(segment.region, layer, segment.keys.start)
}

/// Zero, then the sum after each count.
fn running_totals(counts: impl Iterator<Item = usize>) -> Vec<usize> {
    let sums = counts.scan(0, |sum, count| {
        *sum += count;
        Some(*sum)
    });
    [0].into_iter().chain(sums).collect()
}

/// The ranges of the first `segments` in one layer.
fn layer_ranges(all: &FlashRanges, layer: usize, segments: usize) -> Result<FlashRanges, TchError> {
    let segments = segments as i64;
    Ok(FlashRanges {
        query_starts: all.query_starts.f_narrow(0, 0, segments + 1)?,
        key_starts: all.key_starts.f_get(layer as i64)?.f_narrow(0, 0, segments + 1)?,
        key_counts: all.key_counts.f_narrow(0, 0, segments)?,
        ..*all
    })
}

/// Compares flash attention with SDPA, since libtorch does not document that it takes key ranges
/// that repeat and come out of order.
fn verify_flash(shape: CacheShape, backend: Backend) -> anyhow::Result<()> {
    const TOLERANCE: f64 = 0.05;
    let (batch, cache) = overlapping_batch(shape, backend)?;
    let sizes = [batch.tokens(), shape.heads, shape.head_size].map(|size| size as i64);
    let random = || Tensor::f_randn(sizes, (backend.kind, backend.device));
    let (queries, keys, values) = (random()?, random()?, random()?);
    let attend = |kernel| {
        CachedAttention::new(&batch, &cache, shape, kernel)?.attend(
            shape.layers - 1,
            &queries,
            &keys,
            &values,
        )
    };
    let difference = attend(Kernel::Flash)?.f_sub(&attend(Kernel::Sdpa)?)?;
    let error = difference.f_abs()?.f_max()?.f_double_value(&[])?;
    ensure!(error < TOLERANCE, "its result differs from SDPA's by {error}");
    Ok(())
}

/// Two streams, the later region first, each with a prompt and two blocks.
fn overlapping_batch(shape: CacheShape, backend: Backend) -> anyhow::Result<(Batch, Cache)> {
    const SLOTS: usize = 160;
    let region_bytes = SLOTS * shape.slot_bytes();
    let segments = [region_bytes, 0].into_iter().flat_map(|first_byte| {
        [0..140, 140..145, 145..SLOTS].map(|own| Segment {
            ids: vec![0; own.len()],
            first_position: 0,
            region: Region { first_byte, slots: SLOTS },
            keys: 0..own.end,
            scored: own.start > 0,
        })
    });
    Ok((Batch::new(segments.collect()), Cache::new(2 * region_bytes, backend)?))
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    const CPU: Backend = Backend { device: Device::Cpu, kind: Kind::Float };

    #[test]
    fn flash_ranges_name_each_segments_rows() {
        let (batch, cache) = overlapping_batch(CacheShape::SMALL, CPU).unwrap();
        let attention =
            CachedAttention::new(&batch, &cache, CacheShape::SMALL, Kernel::Flash).unwrap();
        let scored = attention.asking(batch.scored_tokens()).len();
        let ranges = layer_ranges(attention.flash.as_ref().unwrap(), 1, scored).unwrap();

        let numbers = |tensor: &Tensor| Vec::<i32>::try_from(tensor).unwrap();
        assert_eq!(numbers(&ranges.query_starts), [0, 5, 20, 25, 40]);
        assert_eq!(numbers(&ranges.key_starts)[..4], [480, 480, 160, 160]);
        assert_eq!(numbers(&ranges.key_counts), [145, 160, 145, 160]);
        assert_eq!((ranges.max_queries, ranges.max_keys), (140, 160));
    }

    #[test]
    fn a_device_without_flash_attention_gives_an_error_and_no_crash() {
        let error = verify_flash(CacheShape::SMALL, CPU).unwrap_err();
        assert!(error.to_string().contains("_flash_attention_forward"), "{error}");
    }
}
