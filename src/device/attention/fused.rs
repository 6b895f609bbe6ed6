//! Attention on the CPU by the kernel in `cpu/attention.cpp`.
//!
//! Within a region it stores `[layers, heads, key or value, slots, head size]`, so that each head's
//! keys are read in one sweep.

#![allow(unsafe_code, reason = "the kernel takes raw pointers")]

use std::marker::PhantomData;

use tch::{Device, Kind, TchError, Tensor};

use super::Attention;
use crate::device::cpu::{self, Heads, Isa, KeyRange};
use crate::device::{Batch, CacheShape, KvCache, Region};

pub struct FusedAttention<'a> {
    isa: Isa,
    batch: &'a Batch,
    cache: Option<(Tensor, CacheShape)>,
    /// `cache` is a view of its memory.
    _borrowed: PhantomData<&'a KvCache>,
}

impl<'a> FusedAttention<'a> {
    pub fn new(
        isa: Isa,
        batch: &'a Batch,
        cache: &'a KvCache,
        shape: Option<CacheShape>,
    ) -> Result<Self, TchError> {
        let view = |shape| {
            cache.check(batch, shape)?;
            Ok::<_, TchError>((cache.slots(shape)?, shape))
        };
        Ok(Self { isa, batch, cache: shape.map(view).transpose()?, _borrowed: PhantomData })
    }

    /// A region that this kernel has filled, with its axes in the order that the others store.
    pub fn by_slot(region: &Tensor) -> Result<Tensor, TchError> {
        let (slots, layers, parts, heads, head_size) = region.size5()?;
        region.f_view([layers, heads, parts, slots, head_size])?.f_permute([3, 0, 2, 1, 4])
    }

    /// `own` is the batch's keys and values.
    fn segments(&self, layer: usize, own: [Heads; 2]) -> (Vec<cpu::Segment>, Vec<KeyRange>) {
        let (mut segments, mut ranges) = (Vec::new(), Vec::new());
        for (rows, segment) in self.batch.rows() {
            let first_range = ranges.len();
            match &self.cache {
                Some((slots, shape)) => ranges.extend(segment.visible().map(|(region, count)| {
                    let [keys, values] = cached_heads(slots, *shape, region, layer);
                    KeyRange { keys, values, count: count as i64 }
                })),
                None => {
                    let [keys, values] = own.map(|heads| heads.skip(rows.start));
                    ranges.push(KeyRange { keys, values, count: rows.len() as i64 });
                }
            }
            segments.push(cpu::Segment {
                first_query: rows.start as i64,
                queries: rows.len() as i64,
                first_range: first_range as i64,
                ranges: (ranges.len() - first_range) as i64,
            });
        }
        (segments, ranges)
    }

    /// Whether the kernel would stay within these tensors and the cache.
    fn fits(&self, layer: usize, [queries, keys, values]: [&Tensor; 3]) -> Result<bool, TchError> {
        let ((asking, query_heads, size), (tokens, key_heads, key_size)) =
            (queries.size3()?, keys.size3()?);
        let is_f32 = |it: &Tensor| it.device() == Device::Cpu && it.kind() == Kind::Float;
        let fits_cache = |(slots, shape): &(Tensor, CacheShape)| {
            is_f32(slots)
                && layer < shape.layers
                && (shape.heads, shape.head_size) == (key_heads as usize, size as usize)
        };
        Ok([queries, keys, values]
            .iter()
            .all(|it| is_f32(it) && (size == 1 || it.stride()[2] == 1))
            && keys.size() == values.size()
            && (tokens as usize, key_size) == (self.batch.tokens(), size)
            && (asking == tokens || asking as usize == self.batch.scored_tokens())
            && query_heads.checked_rem(key_heads) == Some(0)
            && size <= cpu::MAX_HEAD_SIZE
            && self.cache.as_ref().is_none_or(fits_cache))
    }
}

impl Attention for FusedAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        if !self.fits(layer, [queries, keys, values])? {
            return Err(TchError::Shape(
                "the fused attention kernel cannot take this shape".into(),
            ));
        }
        let (asking, query_heads, head_size) = queries.size3()?;
        let output = Tensor::f_empty(queries.size(), (Kind::Float, Device::Cpu))?;
        let own = [keys, values].map(Heads::of);
        let (segments, ranges) = self.segments(layer, own);
        let mut call = cpu::Attention {
            queries: Heads::of(queries),
            output: Heads::of(&output),
            segments: segments.as_ptr(),
            ranges: ranges.as_ptr(),
            segment_count: segments.len() as i64,
            query_heads,
            key_heads: keys.size3()?.1,
            head_size,
            reach: reach.map_or(-1, |reach| reach as i64),
        };
        // SAFETY: `fits` has checked the tensors against the batch, and `new` has checked the
        // batch's regions against the cache. All that the call points to outlives it.
        unsafe {
            if self.cache.is_some() {
                (self.isa.kernels().store)(&call, &own[0], &own[1]);
            }
            call.segment_count = segments.partition_point(|it| it.first_query < asking) as i64;
            (self.isa.kernels().attend)(&call);
        }
        Ok(output)
    }
}

/// The keys and the values of one layer of a region.
fn cached_heads(slots: &Tensor, shape: CacheShape, region: Region, layer: usize) -> [Heads; 2] {
    let block = region.slots * shape.head_size;
    let start = slots.data_ptr().wrapping_byte_add(region.first_byte).cast::<f32>();
    [0, 1].map(|part| Heads {
        data: start.wrapping_add((2 * layer * shape.heads + part) * block),
        row_stride: shape.head_size as i64,
        head_stride: 2 * block as i64,
    })
}
