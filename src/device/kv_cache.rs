//! The memory that holds the keys and values of all streams on one device.
//!
//! It is plain bytes, so models of any shape can share it. A model sees it as slots, each with one
//! token's keys and values for every layer.

#![allow(unsafe_code, reason = "a tensor borrows mapped memory, whose pages are given back")]

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use tch::{Device, Kind, TchError, Tensor};

use super::{Backend, Batch, Segment, Shape};

/// A multiple of every page size that Linux uses on x86-64 and Arm.
const PAGE_BYTES: usize = 64 << 10;
/// Room past the budget, for the padding of CUDA graphs and for checking them while streams run.
const SCRATCH_BYTES: usize = 16 << 20;

/// The size of one model's keys and values.
#[derive(Clone, Copy, Debug)]
pub struct CacheShape {
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) head_size: usize,
    kind: Kind,
}

impl CacheShape {
    pub fn new(shape: &Shape, backend: Backend) -> Self {
        let Shape { layers, key_heads: heads, head_size, .. } = *shape;
        Self { layers, heads, head_size, kind: backend.kind() }
    }

    /// What one token takes. A region must start at a multiple of this.
    pub fn slot_bytes(&self) -> usize {
        self.layers * 2 * self.heads * self.head_size * self.kind.elt_size_in_bytes()
    }

    pub(super) fn first_slot(&self, region: Region) -> usize {
        region.first_byte / self.slot_bytes()
    }

    /// The slots that a segment attends to, with neighbouring regions joined.
    pub(super) fn visible_slots(&self, segment: &Segment) -> Vec<Range<usize>> {
        let mut ranges = Vec::<Range<usize>>::new();
        for (region, count) in segment.visible() {
            let first = self.first_slot(region);
            match ranges.last_mut() {
                Some(last) if last.end == first => last.end += count,
                _ => ranges.push(first..first + count),
            }
        }
        ranges
    }
}

/// Consecutive slots: those of one prompt window, or of one stream's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub first_byte: usize,
    pub slots: usize,
}

pub struct KvCache {
    /// Declared first, so that it is dropped before the mapping that it may point into.
    bytes: Tensor,
    /// On the CPU. Mapped pages cost no memory until they are written.
    mapping: Option<MmapMut>,
    budget: usize,
}

impl KvCache {
    pub fn new(budget: usize, backend: Backend) -> anyhow::Result<Self> {
        let size = budget + SCRATCH_BYTES;
        let shape = [i64::try_from(size)?];
        if backend.is_gpu() {
            let bytes = Tensor::f_zeros(shape, (Kind::Uint8, backend.device))?;
            return Ok(Self { bytes, mapping: None, budget });
        }
        let mut mapping = MmapOptions::new().len(size).no_reserve_swap().map_anon()?;
        // Huge pages take fewer page faults to fill. This is only a hint, so it may fail.
        let _ = mapping.advise(Advice::HugePage);
        // SAFETY: the mapping holds `size` bytes and outlives the tensor. Views of the tensor live
        // only within a forward pass, which borrows the cache.
        let bytes = unsafe {
            Tensor::f_from_blob(mapping.as_mut_ptr(), &shape, &[], Kind::Uint8, Device::Cpu)?
        };
        Ok(Self { bytes, mapping: Some(mapping), budget })
    }

    /// Returns the pages within `unused` to the system. A GPU keeps its memory.
    pub fn release(&mut self, unused: Range<usize>) -> io::Result<()> {
        let start = unused.start.next_multiple_of(PAGE_BYTES);
        let end = unused.end / PAGE_BYTES * PAGE_BYTES;
        match &self.mapping {
            // SAFETY: the pages are within the mapping, and `&mut self` rules out a forward pass
            // that could be reading them. They read as zeros afterwards.
            Some(mapping) if start < end && end <= mapping.len() => unsafe {
                mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start)
            },
            _ => Ok(()),
        }
    }

    /// The slot that all padding writes its keys and values to, and that nothing reads.
    pub(super) fn padding_slot(&self, shape: CacheShape) -> usize {
        self.budget.div_ceil(shape.slot_bytes())
    }

    /// The first byte of the slots after that, which no stream is ever given.
    pub fn scratch_start(&self, shape: CacheShape) -> usize {
        (self.padding_slot(shape) + 1) * shape.slot_bytes()
    }

    /// The kernels check no bounds, so a batch must pass this before it reaches one.
    pub(super) fn check(&self, batch: &Batch, shape: CacheShape) -> Result<(), TchError> {
        let slots = self.bytes.numel() / shape.slot_bytes();
        let is_sound = |(region, seen): (Region, usize)| {
            region.first_byte.is_multiple_of(shape.slot_bytes())
                && (1..=region.slots).contains(&seen)
                && shape.first_slot(region).saturating_add(region.slots) <= slots
        };
        let fits = |it: &Segment| it.placement.is_some() && it.visible().all(is_sound);
        if batch.segments().iter().all(fits) {
            Ok(())
        } else {
            Err(TchError::Shape("a segment lies outside the KV cache".into()))
        }
    }

    pub(super) fn device(&self) -> Device {
        self.bytes.device()
    }

    /// A view of everything as `[slots, layers, key or value, heads, head size]`.
    pub(super) fn slots(&self, shape: CacheShape) -> Result<Tensor, TchError> {
        let slots = self.bytes.numel() / shape.slot_bytes();
        let bytes = self.bytes.f_narrow(0, 0, (slots * shape.slot_bytes()) as i64)?;
        let sizes = [slots, shape.layers, 2, shape.heads, shape.head_size];
        bytes.f_view_dtype(shape.kind)?.f_view(sizes.map(|size| size as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Placement;

    #[test]
    fn a_segment_outside_its_region_or_the_cache_is_refused() {
        let shape = CacheShape { layers: 2, heads: 1, head_size: 1, kind: Kind::Float };
        let cache = KvCache::new(0, Backend::CPU).unwrap();
        let check = |first_byte, slots| {
            let placement = Some(Placement::alone(Region { first_byte, slots }));
            let segment = Segment {
                ids: [0; 4].into(),
                first_position: 0,
                placement,
                scored: true,
                wants_evidence: false,
            };
            cache.check(&Batch::new(vec![segment]), shape).is_ok()
        };
        assert!(check(0, 4) && check(SCRATCH_BYTES - 64, 4));
        assert!(!check(0, 3) && !check(8, 4) && !check(SCRATCH_BYTES - 48, 4));
    }
}
