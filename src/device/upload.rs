//! All the integers that a forward pass needs, in one buffer, so that they take one copy.

use std::ops::Range;

use tch::{Kind, TchError, Tensor};

use super::shim;

/// Where one array stands in the buffer.
pub type Section = Range<usize>;

#[derive(Default)]
pub struct Upload(Vec<i32>);

impl Upload {
    pub fn push(&mut self, numbers: &[usize]) -> Section {
        let start = self.0.len();
        // Token ids, positions and slots are far below 2^31. One that is not fails a kernel's
        // check.
        self.0.extend(numbers.iter().map(|&number| i32::try_from(number).unwrap_or(-1)));
        start..self.0.len()
    }

    /// A tensor on `device` that can hold the buffer.
    pub fn allocate(&self, device: tch::Device) -> Result<Tensor, TchError> {
        Tensor::f_empty([self.0.len() as i64], (Kind::Int, device))
    }

    /// For a GPU, the copy goes through pinned memory, and this does not wait for it.
    pub fn copy_to(&self, buffer: &Tensor) -> Result<(), TchError> {
        shim::upload(&self.0, buffer)
    }
}

/// The buffer on its device, in the two widths that libtorch's operators ask for.
pub struct Uploaded {
    narrow: Tensor,
    wide: Tensor,
}

impl Uploaded {
    pub fn new(buffer: &Tensor) -> Result<Self, TchError> {
        Ok(Self { narrow: buffer.shallow_clone(), wide: buffer.f_to_kind(Kind::Int64)? })
    }

    pub fn i32(&self, section: &Section) -> Result<Tensor, TchError> {
        self.narrow.f_narrow(0, section.start as i64, section.len() as i64)
    }

    pub fn i64(&self, section: &Section) -> Result<Tensor, TchError> {
        self.wide.f_narrow(0, section.start as i64, section.len() as i64)
    }
}
