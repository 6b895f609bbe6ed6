//! Metrics, traces and the log. Labels are fixed words or facts about a model, never users' text. Until
//! [`install`] has run, the functions here record nothing.

mod catalog;
mod ending;
pub mod followup;
pub mod gateway;
mod log;
pub mod otel;

use std::time::Duration;

use metrics::{counter, gauge, histogram};

pub use catalog::{ModelState, Present, install};
pub use ending::{COMPLETED, Failure};
pub use log::{start_buffered_logging, start_logging};

use crate::proto::Coverage;
use catalog::*;

pub fn stream_opened() {
    gauge!(STREAMS_OPEN).increment(1);
}

pub fn stream_completed(model: &str, coverage: Coverage, risk: f32, is_flagged: bool) {
    let model = [("model", model.to_owned())];
    histogram!(ANSWER_RISK, &model).record(risk);
    counter!(FLAGGED_ANSWERS, &model).increment(is_flagged.into());
    counter!(ANSWERS, "coverage" => coverage_label(coverage)).increment(1);
    stream_ended(COMPLETED);
}

pub fn stream_failed(failure: Failure) {
    let (outcome, reason) = failure.labels();
    counter!(STREAM_ERRORS, "outcome" => outcome, "reason" => reason).increment(1);
    stream_ended(outcome);
}

fn stream_ended(outcome: &'static str) {
    counter!(STREAMS, "outcome" => outcome).increment(1);
    gauge!(STREAMS_OPEN).decrement(1);
}

pub fn coverage_label(coverage: Coverage) -> &'static str {
    match coverage {
        Coverage::Full => "full",
        Coverage::Partial => "partial",
        Coverage::None | Coverage::Unspecified => "none",
    }
}

pub fn count_auth_failure(listener: &'static str) {
    counter!(AUTH_FAILURES, "listener" => listener).increment(1);
}

pub fn count_provisional_span(is_confirmed: bool) {
    let fate = if is_confirmed { "confirmed" } else { "retracted" };
    counter!(PROVISIONAL_SPANS, "fate" => fate).increment(1);
}

pub fn record_report_lag(lag: Duration) {
    histogram!(REPORT_LAG).record(lag);
}

pub fn record_settle_lag(lag: Duration) {
    histogram!(SETTLE_LAG).record(lag);
}

pub fn record_queue_wait(wait: Duration) {
    histogram!(QUEUE_WAIT).record(wait);
}

pub fn record_tokenize(text: &'static str, time: Duration) {
    histogram!(TOKENIZE, "text" => text).record(time);
}

pub fn record_forward(model: &str, time: Duration) {
    histogram!(FORWARD, "model" => model.to_owned()).record(time);
}

pub fn record_batch(streams: usize, tokens: usize) {
    histogram!(BATCH_STREAMS).record(streams as f64);
    histogram!(BATCH_TOKENS).record(tokens as f64);
}

pub fn count_failed_batch() {
    counter!(FAILED_BATCHES).increment(1);
}

pub fn count_model_tokens(purpose: &'static str, tokens: usize) {
    counter!(MODEL_TOKENS, "purpose" => purpose).increment(tokens as u64);
}

pub fn count_skipped_update() {
    counter!(SKIPPED_UPDATES).increment(1);
}

pub fn count_eviction() {
    counter!(EVICTIONS).increment(1);
}

pub fn count_window_eviction() {
    counter!(WINDOW_EVICTIONS).increment(1);
}

pub fn count_prefix_cache_query(tokens: usize, hit_tokens: usize) {
    counter!(PREFIX_QUERIES).increment(tokens as u64);
    counter!(PREFIX_HITS).increment(hit_tokens as u64);
}

pub fn set_cache_bytes(used: usize, stored: usize) {
    gauge!(CACHE_USED).set(used as f64);
    gauge!(PREFIX_STORED).set(stored as f64);
}

pub fn set_cache_budget(bytes: usize) {
    gauge!(CACHE_BUDGET).set(bytes as f64);
}

pub fn set_expected_wait(wait: Duration) {
    gauge!(EXPECTED_WAIT).set(wait);
}

/// Also starts the model's own series at zero.
pub fn count_load(model: &str) {
    counter!(MODEL_LOADS, "result" => "loaded").increment(1);
    let model = [("model", model.to_owned())];
    let _ = counter!(FLAGGED_ANSWERS, &model);
    let _ = histogram!(ANSWER_RISK, &model);
    let _ = histogram!(FORWARD, &model);
}

pub fn count_failed_load() {
    counter!(MODEL_LOADS, "result" => "failed").increment(1);
}

pub fn set_config_applied(is_applied: bool) {
    gauge!(CONFIG_APPLIED).set(u8::from(is_applied));
}
