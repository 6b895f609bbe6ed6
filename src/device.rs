//! The CPU or GPU that a model runs on: its kernels, and the KV cache in its memory.

mod attention;
mod backend;
mod batch;
mod cache;
mod linear;
mod memory;
mod shape;
mod shim;

use tch::TchError;

pub use attention::{Attention, BatchAttention, Kernel};
pub use backend::{Backend, DeviceChoice, Devices, Precision};
pub use batch::{Batch, Segment, Slots};
pub use cache::{Cache, CacheShape, Region};
pub use linear::Linear;
pub use memory::{NoMemory, ensure_free};
pub use shape::Shape;
pub use shim::{exit_at_once, trim_heap};

/// A forward pass failed. Only the first line of libtorch's message is kept; a C++ trace follows.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string().lines().next().unwrap_or_default())]
pub struct ForwardError(#[from] TchError);
