//! Every metric, in one place. Labels are fixed words or facts about the model, never users' text.

use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use crate::proto::Coverage;

const STREAMS_OPEN: &str = "spanwatch_streams_open";
const STREAMS: &str = "spanwatch_streams_total";
const ANSWERS: &str = "spanwatch_answers_total";
const REPORT_LAG: &str = "spanwatch_report_lag_seconds";
const BATCH_STREAMS: &str = "spanwatch_batch_streams";
const BATCH_TOKENS: &str = "spanwatch_batch_tokens";
const MODEL_TOKENS: &str = "spanwatch_model_tokens_total";
const SKIPPED_UPDATES: &str = "spanwatch_skipped_updates_total";
const CACHE_USED: &str = "spanwatch_cache_used_bytes";
const CACHE_BUDGET: &str = "spanwatch_cache_budget_bytes";
const EVICTIONS: &str = "spanwatch_cache_evictions_total";
const MODEL_INFO: &str = "spanwatch_model_info";
const MODEL_LOADS: &str = "spanwatch_model_loads_total";
const CONFIG_APPLIED: &str = "spanwatch_config_applied";

const LAG_BUCKETS: [f64; 15] =
    [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.125, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
/// Samples pile up between scrapes unless they are folded into their buckets.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Completed(Coverage),
    Cancelled,
    Invalid,
    Refused,
    Failed,
}

/// Starts recording for this process. Without it, the functions below do nothing.
pub fn install() -> anyhow::Result<PrometheusHandle> {
    let powers_of_two = |count| (0..count).map(|power| 2f64.powi(power)).collect::<Vec<_>>();
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Full(REPORT_LAG.into()), &LAG_BUCKETS)?
        .set_buckets_for_metric(Matcher::Full(BATCH_STREAMS.into()), &powers_of_two(11))?
        .set_buckets_for_metric(Matcher::Full(BATCH_TOKENS.into()), &powers_of_two(15))?
        .install_recorder()?;
    describe();
    start_at_zero();

    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_PERIOD).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

fn describe() {
    describe_gauge!(STREAMS_OPEN, "Verify and Check calls in progress.");
    describe_counter!(STREAMS, "Verify and Check calls that ended, by outcome.");
    describe_counter!(ANSWERS, "Completed answers, by coverage.");
    describe_histogram!(REPORT_LAG, "Time from reading a chunk until its report is ready.");
    describe_histogram!(BATCH_STREAMS, "Streams in one forward pass.");
    describe_histogram!(BATCH_TOKENS, "Tokens in one forward pass.");
    describe_counter!(MODEL_TOKENS, "Tokens that reached the model, by purpose.");
    describe_counter!(SKIPPED_UPDATES, "Provisional updates skipped under load.");
    describe_gauge!(CACHE_USED, "Cache that open streams have reserved.");
    describe_gauge!(CACHE_BUDGET, "Cache that streams may reserve.");
    describe_counter!(EVICTIONS, "Times that a silent stream lost its cache.");
    describe_counter!(MODEL_LOADS, "Attempts to load a model, by result.");
    describe_gauge!(CONFIG_APPLIED, "0 while a change to the settings file is not fully applied.");
}

/// `rate()` misses the first event of a series that did not exist before it.
fn start_at_zero() {
    for outcome in ["completed", "cancelled", "invalid", "refused", "failed"] {
        counter!(STREAMS, "outcome" => outcome).absolute(0);
    }
    for coverage in ["full", "partial", "none"] {
        counter!(ANSWERS, "coverage" => coverage).absolute(0);
    }
    for purpose in ["prompt", "settled", "provisional"] {
        count_model_tokens(purpose, 0);
    }
    for result in ["loaded", "failed"] {
        counter!(MODEL_LOADS, "result" => result).absolute(0);
    }
    set_config_applied(true);
    for name in [SKIPPED_UPDATES, EVICTIONS] {
        counter!(name).absolute(0);
    }
    for name in [STREAMS_OPEN, CACHE_USED] {
        gauge!(name).set(0);
    }
    for name in [REPORT_LAG, BATCH_STREAMS, BATCH_TOKENS] {
        let _ = histogram!(name);
    }
}

pub fn stream_opened() {
    gauge!(STREAMS_OPEN).increment(1);
}

pub fn stream_ended(ending: Ending) {
    let outcome = match ending {
        Ending::Completed(coverage) => {
            let coverage = match coverage {
                Coverage::Full => "full",
                Coverage::Partial => "partial",
                Coverage::None | Coverage::Unspecified => "none",
            };
            counter!(ANSWERS, "coverage" => coverage).increment(1);
            "completed"
        }
        Ending::Cancelled => "cancelled",
        Ending::Invalid => "invalid",
        Ending::Refused => "refused",
        Ending::Failed => "failed",
    };
    counter!(STREAMS, "outcome" => outcome).increment(1);
    gauge!(STREAMS_OPEN).decrement(1);
}

pub fn record_report_lag(lag: Duration) {
    histogram!(REPORT_LAG).record(lag);
}

pub fn record_batch(streams: usize, tokens: usize) {
    histogram!(BATCH_STREAMS).record(streams as f64);
    histogram!(BATCH_TOKENS).record(tokens as f64);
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

/// Each worker adds its own part to this gauge and the next.
pub fn add_cache_used(bytes: f64) {
    gauge!(CACHE_USED).increment(bytes);
}

pub fn add_cache_budget(bytes: usize) {
    gauge!(CACHE_BUDGET).increment(bytes as f64);
}

pub fn count_load(succeeded: bool) {
    counter!(MODEL_LOADS, "result" => if succeeded { "loaded" } else { "failed" }).increment(1);
}

pub fn set_config_applied(is_applied: bool) {
    gauge!(CONFIG_APPLIED).set(u8::from(is_applied));
}

/// Each model is its name, digest, device and dtype. They go to a recorder of their own, since
/// none can forget the series of a model that is gone.
pub fn render_models(models: impl Iterator<Item = [String; 4]>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_gauge!(MODEL_INFO, "Each model that serves, and where it runs. Always 1.");
        for values in models {
            let labels: Vec<_> =
                ["model", "digest", "device", "dtype"].into_iter().zip(values).collect();
            gauge!(MODEL_INFO, &labels).set(1);
        }
    });
    recorder.handle().render()
}
