//! The memory that holds every stream's keys and values on one device.
//!
//! It is plain bytes, so models of any shape can share it. A model sees it as rows, each the key
//! and value of one token in one layer. A stream's rows are contiguous, layer after layer.

#![allow(unsafe_code, reason = "a tensor borrows mapped memory, whose pages are given back")]

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use tch::{Device, Kind, TchError, Tensor};

use super::Backend;
use super::Shape;

/// A multiple of every page size that Linux uses on x86-64 and Arm.
const PAGE_BYTES: usize = 64 << 10;

/// How one model lays out its keys and values.
#[derive(Clone, Copy, Debug)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    pub kind: Kind,
}

impl CacheShape {
    pub fn new(shape: &Shape, kind: Kind) -> Self {
        Self { layers: shape.layers, heads: shape.key_heads, head_size: shape.head_size, kind }
    }

    /// A region must start at a multiple of this.
    pub fn row_bytes(&self) -> usize {
        2 * self.heads * self.head_size * self.kind.elt_size_in_bytes()
    }

    /// What one token takes, over all layers.
    pub fn slot_bytes(&self) -> usize {
        self.layers * self.row_bytes()
    }

    pub fn row(&self, region: Region, layer: usize, slot: usize) -> usize {
        region.first_byte / self.row_bytes() + layer * region.slots + slot
    }
}

#[cfg(test)]
impl CacheShape {
    /// Rows of 8 bytes, and slots of 16.
    pub const SMALL: Self = Self { layers: 2, heads: 1, head_size: 1, kind: Kind::Float };
}

/// One stream's part of the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub first_byte: usize,
    pub slots: usize,
}

pub struct Cache {
    /// Declared first, so that it is dropped before the mapping that it may point into.
    bytes: Tensor,
    /// On the CPU. Mapped pages cost no memory until they are written.
    mapping: Option<MmapMut>,
}

impl Cache {
    pub fn new(size: usize, backend: Backend) -> anyhow::Result<Self> {
        let shape = [i64::try_from(size)?];
        if backend.device.is_cuda() {
            let bytes = Tensor::f_zeros(shape, (Kind::Uint8, backend.device))?;
            return Ok(Self { bytes, mapping: None });
        }
        let mut mapping = MmapOptions::new().len(size).no_reserve_swap().map_anon()?;
        // Attention strides across many pages. This is only a hint, so it may fail.
        let _ = mapping.advise(Advice::HugePage);
        // SAFETY: the mapping holds `size` bytes and outlives the tensor. Views of the tensor live
        // only within a forward pass, which borrows the cache.
        let bytes = unsafe {
            Tensor::f_from_blob(mapping.as_mut_ptr(), &shape, &[], Kind::Uint8, Device::Cpu)?
        };
        Ok(Self { bytes, mapping: Some(mapping) })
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

    pub fn device(&self) -> Device {
        self.bytes.device()
    }

    /// Views of all keys and of all values, each `[rows, heads, head size]`.
    pub fn keys_and_values(&self, shape: CacheShape) -> Result<(Tensor, Tensor), TchError> {
        let rows = self.bytes.numel() / shape.row_bytes();
        let bytes = self.bytes.f_narrow(0, 0, (rows * shape.row_bytes()) as i64)?;
        let sizes = [rows, 2, shape.heads, shape.head_size].map(|size| size as i64);
        let rows = bytes.f_view_dtype(shape.kind)?.f_view(sizes)?;
        Ok((rows.f_select(1, 0)?, rows.f_select(1, 1)?))
    }
}
