//! The CPU or GPU that a model runs on: its kernels, and the KV cache in its memory.
//!
//! A [`Batch`] is packed tokens in segments, each of which attends to some regions of the
//! [`KvCache`]. Nothing here knows what a segment means: prompt windows, answer blocks and whole
//! prompt-answer pairs differ only in the keys that they see.

mod attention;
mod backend;
mod batch;
mod cpu;
mod cuda;
mod graphs;
mod kernels;
mod kv_cache;
mod linear;
mod memory;
mod pass;
mod shape;
mod shim;
mod upload;

use tch::TchError;

pub use attention::{
    Attention, AttentionHead, AttentionKernel, RecordedAttention, RecordedLayers, prompt_attention,
};
pub use backend::{Backend, DeviceChoice, Devices, Precision};
pub use batch::{Batch, Placement, Segment};
pub use graphs::Graphs;
pub use kernels::{KernelCheck, Kernels};
pub use kv_cache::{CacheShape, KvCache, Region};
pub use linear::{Frozen, Linear, LinearKernel, Lora};
pub use memory::{NoMemory, ensure_free};
pub use pass::{Pass, PassInputs};
pub use shape::Shape;
pub use shim::{exit_at_once, keep_freed_memory, trim_heap};

/// A forward pass failed. Only the first line of libtorch's message is kept; a C++ trace follows.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string().lines().next().unwrap_or_default())]
pub struct ForwardError(#[from] TchError);

/// libtorch's errors have no types, so only the text tells.
fn is_out_of_memory(error: &dyn std::fmt::Display) -> bool {
    let message = error.to_string();
    message.contains("out of memory") || message.contains("allocate memory")
}
