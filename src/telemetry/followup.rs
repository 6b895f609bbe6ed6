//! The metrics of captures and of the shadow model.

use metrics::{counter, gauge};

use super::catalog::{CAPTURE_STORE, CAPTURES, SHADOW_ANSWERS};
use crate::settings::Shadow;

/// What became of a capture.
#[derive(Clone, Copy)]
pub enum Kept {
    Stored,
    Backlog,
    Full,
    Error,
}

const KEPT: [&str; 4] = ["stored", "backlog", "full", "error"];

/// Which of the two models flagged an answer, or why the shadow did not judge it.
#[derive(Clone, Copy)]
pub enum Comparison {
    Neither,
    Both,
    ModelOnly,
    ShadowOnly,
    Shed,
    Failed,
}

const COMPARISONS: [&str; 6] = ["neither", "both", "model_only", "shadow_only", "shed", "failed"];

impl Comparison {
    pub fn of(model_flags: bool, shadow_flags: bool) -> Self {
        match (model_flags, shadow_flags) {
            (false, false) => Self::Neither,
            (true, true) => Self::Both,
            (true, false) => Self::ModelOnly,
            (false, true) => Self::ShadowOnly,
        }
    }
}

pub fn count_capture(kept: Kept) {
    counter!(CAPTURES, "result" => KEPT[kept as usize]).increment(1);
}

pub fn set_store_bytes(bytes: u64) {
    gauge!(CAPTURE_STORE).set(bytes as f64);
}

pub fn count_shadowed(shadow: &Shadow, comparison: Comparison) {
    shadowed(shadow, COMPARISONS[comparison as usize]).increment(1);
}

pub fn start_shadow_at_zero(shadow: &Shadow) {
    let _ = COMPARISONS.map(|result| shadowed(shadow, result));
}

pub(super) fn start_at_zero() {
    let _ = KEPT.map(|result| counter!(CAPTURES, "result" => result));
    let _ = gauge!(CAPTURE_STORE);
}

fn shadowed(Shadow { model, of, .. }: &Shadow, result: &'static str) -> metrics::Counter {
    counter!(SHADOW_ANSWERS, "model" => of.clone(), "shadow" => model.clone(), "result" => result)
}
