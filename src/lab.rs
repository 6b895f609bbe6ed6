//! Offline work on detectors: data sets, measuring and training. Serving never imports it.

pub mod data;
pub mod endpoint;
pub mod eval;
pub mod metrics;
mod progress;
pub mod synth;
pub mod train;
pub mod translate;
