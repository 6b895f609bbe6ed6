//! Attention by one variable-length flash call a layer. CUDA only.

use std::ops::Range;

use anyhow::ensure;
use tch::{Device, Kind, TchError, Tensor};

use super::{Attention, BatchAttention, Kernel, Operands, upload};
use crate::device::Shape;
use crate::device::shim::{self, FlashRanges};
use crate::device::{Backend, Batch, Cache, CacheShape, Region, Segment, Slots};

/// A batch's ranges, with `key_starts` as `[layers, segments + 1]`.
pub struct Flash(FlashRanges);

impl Flash {
    pub fn new(
        queries: &[Range<usize>],
        keys: &[Vec<Range<usize>>],
        device: Device,
    ) -> Result<Self, TchError> {
        let query_starts = [0].into_iter().chain(queries.iter().map(|rows| rows.end));
        let key_starts =
            keys.iter().flat_map(|layer| layer.iter().map(|rows| rows.start).chain([0]));
        let key_counts = keys.iter().take(1).flatten().map(Range::len);
        Ok(Self(FlashRanges {
            query_starts: upload(query_starts, Kind::Int, device)?,
            key_starts: upload(key_starts, Kind::Int, device)?.f_view([keys.len() as i64, -1])?,
            key_counts: upload(key_counts.clone(), Kind::Int, device)?,
            max_queries: queries.iter().map(Range::len).max().unwrap_or(0) as i64,
            max_keys: key_counts.max().unwrap_or(0) as i64,
        }))
    }

    /// Attends for the batch's first `segments`.
    pub fn attend(
        &self,
        &Operands { queries, keys, values, reach }: &Operands,
        layer: usize,
        segments: usize,
    ) -> Result<Tensor, TchError> {
        shim::flash_attention(queries, keys, values, &self.ranges(layer, segments)?, reach)
    }

    fn ranges(&self, layer: usize, segments: usize) -> Result<FlashRanges, TchError> {
        let (all, segments) = (&self.0, segments as i64);
        Ok(FlashRanges {
            query_starts: all.query_starts.f_narrow(0, 0, segments + 1)?,
            key_starts: all.key_starts.f_get(layer as i64)?.f_narrow(0, 0, segments + 1)?,
            key_counts: all.key_counts.f_narrow(0, 0, segments)?,
            ..*all
        })
    }
}

/// Compares flash attention with SDPA, since libtorch does not document that it takes key ranges
/// that repeat and come out of order, or where it puts a local window in them.
pub fn verify(shape: Shape, backend: Backend) -> anyhow::Result<()> {
    const TOLERANCE: f64 = 0.05;
    let cache_shape = CacheShape::new(&shape, backend.kind);
    let (cached, cache) = overlapping_batch(cache_shape, backend)?;
    let alone = cached.segments().iter().map(|segment| Segment { slots: None, ..segment.clone() });
    let alone = Batch::new(alone.collect());
    let random = |heads| {
        let sizes = [cached.tokens(), heads, shape.head_size].map(|size| size as i64);
        Tensor::f_randn(sizes, (backend.kind, backend.device))
    };
    let queries = random(shape.query_heads)?;
    let (keys, values) = (random(shape.key_heads)?, random(shape.key_heads)?);
    for batch in [&cached, &alone] {
        for reach in [None, shape.reach] {
            let attend = |kernel| {
                let attention = BatchAttention::new(batch, &cache, cache_shape, kernel)?;
                attention.attend(shape.layers - 1, reach, &queries, &keys, &values)
            };
            let difference = attend(Kernel::Flash)?.f_sub(&attend(Kernel::Sdpa)?)?;
            let error = difference.f_abs()?.f_max()?.f_double_value(&[])?;
            ensure!(error < TOLERANCE, "its result differs from SDPA's by {error}");
        }
    }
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
            slots: Some(Slots { region: Region { first_byte, slots: SLOTS }, keys: 0..own.end }),
            scored: own.start > 0,
        })
    });
    Ok((Batch::new(segments.collect()), Cache::new(2 * region_bytes, backend)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPU: Backend = Backend { device: Device::Cpu, kind: Kind::Float, is_int8: false };

    #[test]
    fn ranges_name_each_segments_rows() {
        let (batch, cache) = overlapping_batch(CacheShape::SMALL, CPU).unwrap();
        let attention =
            BatchAttention::new(&batch, &cache, CacheShape::SMALL, Kernel::Flash).unwrap();
        let scored = attention.asking(batch.scored_tokens());
        let ranges = attention.flash.unwrap().ranges(1, scored).unwrap();

        let numbers = |tensor: &Tensor| Vec::<i32>::try_from(tensor).unwrap();
        assert_eq!(numbers(&ranges.query_starts), [0, 5, 20, 25, 40]);
        assert_eq!(numbers(&ranges.key_starts)[..4], [480, 480, 160, 160]);
        assert_eq!(numbers(&ranges.key_counts), [145, 160, 145, 160]);
        assert_eq!((ranges.max_queries, ranges.max_keys), (140, 160));
    }

    #[test]
    fn a_device_without_flash_attention_gives_an_error_and_no_crash() {
        let shape = Shape {
            vocabulary: 1,
            positions: 160,
            first_position: 0,
            layers: 2,
            query_heads: 2,
            key_heads: 1,
            head_size: 8,
            reach: Some(4),
        };
        let error = verify(shape, CPU).unwrap_err();
        assert!(error.to_string().contains("_flash_attention_forward"), "{error}");
    }
}
