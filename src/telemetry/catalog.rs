//! Every metric: its name, its help, and its buckets or the series that it starts with.

use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::ending::{COMPLETED, Failure};
use crate::Settings;

macro_rules! catalog {
    ($($describe:ident { $($constant:ident = $name:literal: $help:literal,)+ })+) => {
        $($(pub const $constant: &str = concat!("spanwatch_", $name);)+)+

        fn describe() {
            $($($describe!($constant, $help);)+)+
        }
    };
}

catalog! {
    describe_gauge {
        BUILD_INFO = "build_info": "The version of spanwatch. Always 1.",
        READY = "ready": "1 while the readiness probe passes.",
        MODEL_INFO = "model_info": "Each model that serves, and where it runs. Always 1.",
        KERNEL_FALLBACKS = "kernel_fallbacks": "Fast paths that a model does not use, since they failed their check.",
        CONFIG_APPLIED = "config_applied": "0 while a change to the settings file is not fully applied.",
        STREAMS_OPEN = "streams_open": "Verify and Check calls in progress.",
        STREAMS_LIMIT = "streams_limit": "The most calls that may be in progress.",
        CACHE_USED = "cache_used_bytes": "Cache that open streams have reserved.",
        CACHE_BUDGET = "cache_budget_bytes": "Cache that streams may reserve.",
        PREFIX_STORED = "prefix_cache_stored_bytes": "Encoded prompt windows in the cache, in use or not.",
        CAPTURE_STORE = "capture_store_bytes": "What the captures take of capture_mib.",
        EXPECTED_WAIT = "expected_wait_seconds": "How long a new call would wait for the work that is queued.",
    }
    describe_counter {
        STREAMS = "streams_total": "Verify and Check calls that ended, by outcome.",
        STREAM_ERRORS = "stream_errors_total": "Calls that did not complete, by outcome and reason.",
        AUTH_FAILURES = "auth_failures_total": "Requests without the right token or certificate.",
        ANSWERS = "answers_total": "Completed answers, by coverage.",
        FLAGGED_ANSWERS = "flagged_answers_total": "Completed answers with at least one span.",
        PROVISIONAL_SPANS = "provisional_spans_total": "Provisional spans, by what became of them.",
        MODEL_TOKENS = "model_tokens_total": "Tokens that reached the model, by purpose.",
        SKIPPED_UPDATES = "skipped_updates_total": "Provisional updates skipped under load.",
        FAILED_BATCHES = "failed_batches_total": "Batches whose first forward pass failed.",
        EVICTIONS = "cache_evictions_total": "Times that an open stream lost its cache.",
        PREFIX_QUERIES = "prefix_cache_queries_total": "Tokens of the prompts that were admitted.",
        PREFIX_HITS = "prefix_cache_hits_total": "Those of them that the cache had already.",
        WINDOW_EVICTIONS = "prefix_cache_evictions_total": "Prompt windows that were evicted to make room.",
        MODEL_LOADS = "model_loads_total": "Attempts to load a model, by result.",
        GATEWAY_RESPONSES = "gateway_responses_total": "Responses that a gateway showed, by result.",
        GATEWAY_UNCHECKED = "gateway_unchecked_total": "Responses not wholly checked, by reason.",
        GATEWAY_TOOL_CALLS = "gateway_tool_calls_total": "Tool calls that were checked, by result.",
        CAPTURES = "captures_total": "Answers that were drawn for capture, by result.",
        SHADOW_ANSWERS = "shadow_answers_total": "Answers that were drawn for the shadow model, by which model flagged them.",
        DROPPED_LOG_LINES = "log_lines_dropped_total": "Log lines that standard error was too slow for.",
    }
    describe_histogram {
        REPORT_LAG = "report_lag_seconds": "Time from reading a chunk until its report is ready.",
        SETTLE_LAG = "settle_lag_seconds": "Time from a sentence's closing until it has settled.",
        QUEUE_WAIT = "queue_wait_seconds": "Time that a stream's work waited for a forward pass.",
        TOKENIZE = "tokenize_seconds": "Time to tokenize a prompt, or an update of an answer.",
        FORWARD = "forward_seconds": "Time of one forward pass.",
        BATCH_STREAMS = "batch_streams": "Streams in one forward pass.",
        BATCH_TOKENS = "batch_tokens": "Tokens in one forward pass.",
        ANSWER_RISK = "answer_risk": "The risk of completed answers.",
    }
}

const SECONDS_BUCKETS: [f64; 15] =
    [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.125, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const TOKENIZE_BUCKETS: [f64; 10] = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];
const RISK_BUCKETS: [f64; 13] =
    [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0];
/// Samples pile up between scrapes unless they are folded into their buckets.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

/// Starts recording for this process.
pub fn install(settings: &Settings) -> anyhow::Result<PrometheusHandle> {
    let powers_of_two = |count| (0..count).map(|power| 2f64.powi(power)).collect::<Vec<_>>();
    let named = |name: &str| Matcher::Full(name.into());
    let handle = PrometheusBuilder::new()
        .set_buckets(&SECONDS_BUCKETS)?
        .set_buckets_for_metric(named(TOKENIZE), &TOKENIZE_BUCKETS)?
        .set_buckets_for_metric(named(ANSWER_RISK), &RISK_BUCKETS)?
        .set_buckets_for_metric(named(BATCH_STREAMS), &powers_of_two(11))?
        .set_buckets_for_metric(named(BATCH_TOKENS), &powers_of_two(15))?
        .install_recorder()?;
    describe();
    start_at_zero();
    super::gateway::start_at_zero();
    super::followup::start_at_zero();
    gauge!(BUILD_INFO, "version" => env!("CARGO_PKG_VERSION")).set(1);
    gauge!(STREAMS_LIMIT).set(settings.max_streams.get());
    gauge!(CONFIG_APPLIED).set(1);

    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_PERIOD).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

/// `rate()` misses the first event of a series that did not exist before it.
fn start_at_zero() {
    for (name, label, values) in [
        (STREAMS, "outcome", &[COMPLETED][..]),
        (AUTH_FAILURES, "listener", &["data", "admin"]),
        (ANSWERS, "coverage", &["full", "partial", "none"]),
        (PROVISIONAL_SPANS, "fate", &["confirmed", "retracted"]),
        (MODEL_TOKENS, "purpose", &["prompt", "settled", "provisional", "shadow"]),
        (MODEL_LOADS, "result", &["loaded", "failed"]),
    ] {
        for &value in values {
            let _ = counter!(name, label => value);
        }
    }
    for (outcome, reason) in Failure::ALL.iter().map(|failure| failure.labels()) {
        let _ = counter!(STREAMS, "outcome" => outcome);
        let _ = counter!(STREAM_ERRORS, "outcome" => outcome, "reason" => reason);
    }
    let _ =
        [SKIPPED_UPDATES, FAILED_BATCHES, EVICTIONS, DROPPED_LOG_LINES].map(|name| counter!(name));
    let _ = [PREFIX_QUERIES, PREFIX_HITS, WINDOW_EVICTIONS].map(|name| counter!(name));
    let _ = [STREAMS_OPEN, CACHE_USED, PREFIX_STORED, EXPECTED_WAIT].map(|name| gauge!(name));
    let _ = ["prompt", "answer"].map(|text| histogram!(TOKENIZE, "text" => text));
    let _ = [REPORT_LAG, SETTLE_LAG, QUEUE_WAIT, BATCH_STREAMS, BATCH_TOKENS]
        .map(|name| histogram!(name));
}

/// The state that is read anew at each scrape, and not recorded as it changes.
pub struct Present {
    pub is_ready: bool,
    pub models: Vec<ModelState>,
}

pub struct ModelState {
    /// Its name, digest, device and dtype.
    pub labels: [String; 4],
    pub fallbacks: usize,
}

impl Present {
    /// It uses a new recorder each time, since a recorder cannot forget the series of an unloaded
    /// model.
    pub fn render(self) -> String {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            describe();
            gauge!(READY).set(u8::from(self.is_ready));
            for ModelState { labels: values, fallbacks } in self.models {
                gauge!(KERNEL_FALLBACKS, "model" => values[0].clone()).set(fallbacks as f64);
                let labels: Vec<_> =
                    ["model", "digest", "device", "dtype"].into_iter().zip(values).collect();
                gauge!(MODEL_INFO, &labels).set(1);
            }
        });
        recorder.handle().render()
    }
}
