//! Tests of the real binary, over real gRPC and HTTP on loopback.
//!
//! Tests of what is flagged use the shipped detectors. The rest use tiny models with seeded random
//! weights, which run the same code.

#![allow(clippy::unwrap_used, reason = "a failed unwrap fails the test")]

mod access;
mod admin;
mod admin_access;
mod architectures;
mod bad_input;
mod calibration;
mod capture;
mod checkpoints;
mod command_line;
mod config_watch;
mod conversations;
mod default_detector;
mod detector;
mod doctor;
mod evaluation;
mod explanations;
mod faults;
mod golden;
mod gpu_path;
mod hub;
mod lifecycle;
mod limits;
mod load;
mod pair;
mod pair_windows;
mod prefix_cache;
mod properties;
mod recipes;
mod settings;
mod shadow;
mod shutdown;
mod soak;
mod streaming;
mod support;
mod swaps;
mod synthesis;
mod telemetry;
mod templates;
mod traces;
mod training;
mod translation;
