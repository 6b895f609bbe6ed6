//! Flags the spans of a streaming LLM answer that its prompt does not support.
//!
//! Most programs call a `spanwatch serve` process, in Rust through
//! [`proto::verifier_client::VerifierClient`]. [`Verifier`] does the same work in process.

#![cfg_attr(fuzzing, allow(missing_docs, reason = "only the fuzz targets see those items"))]

// Data flows one way: api → session → engine → model → encoder → device.
mod api;
mod arguments;
mod capture;
mod chat;
mod checkpoint;
mod cli;
mod decode;
mod device;
mod encoder;
mod engine;
mod files;
mod lab;
mod model;
mod policy;
pub mod proto;
mod session;
mod settings;
mod stats;
mod telemetry;
mod text;
mod training;

pub use api::{Prefill, Reports, Verifier};
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use settings::Settings;

/// The private parts that the targets in `fuzz/` drive.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::text::{CharacterScores, Flag, Offset, Offsets, sentences, stable_prefix};
}
