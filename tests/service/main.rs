//! Tests of the real binary, over real gRPC and HTTP on loopback.
//!
//! Tests of what is flagged use the default detector. The rest use a tiny model with seeded random
//! weights, which runs the same code.

#![allow(clippy::unwrap_used, reason = "a failed unwrap fails the test")]

mod bad_input;
mod checkpoints;
mod command_line;
mod detector;
mod golden;
mod lifecycle;
mod properties;
mod settings;
mod streaming;
mod support;
