//! A checkpoint with edited JSON files is either refused as it loads, or checks an answer.

#![no_main]

mod edit;
mod tiny;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use arbitrary::Arbitrary;
use serde_json::json;
use spanwatch::proto::{CheckRequest, Start};
use spanwatch::{Settings, Verifier};
use tiny::Tiny;
use tokio::runtime::{Builder, Runtime};
use tonic::Code;

const PASSAGE: &str = "The bridge opened in 1931. It is 1,500 metres long.";
const ANSWER: &str =
    "It opened in 1947, they say. 大桥全长1500米。<pad> Each day 14,000 cars cross";
/// libtorch's libraries, the stacks and the heaps take about a third of this.
const MAX_ADDRESS_SPACE_KIB: u64 = 4 << 20;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().expect("it starts"));

#[derive(Arbitrary, Debug)]
enum Dtype {
    F32,
    Bf16,
    Int16,
    Int8,
}

libfuzzer_sys::fuzz_target!(
    // An edit may name a base model on the Hub. No cache can exist below /dev/null.
    // SAFETY: no other thread runs yet.
    init: unsafe {
        env::set_var("HF_HUB_OFFLINE", "1");
        env::set_var("HF_HUB_CACHE", "/dev/null/hub");
    },
    |input: (Dtype, Tiny)| {
        let (dtype, tiny) = input;
        let parent = tempfile::tempdir().expect("there is a temporary folder");
        let model = tiny.write(parent.path()).expect("the checkpoint is written");
        RUNTIME.block_on(async {
            match Verifier::load(settings(&model, dtype)).await {
                Ok(verifier) => assert_checks(&verifier).await,
                Err(error) => assert!(tiny.is_edited(), "a sound checkpoint is refused: {error:#}"),
            }
        });
        assert!(peak_address_space_kib() < MAX_ADDRESS_SPACE_KIB, "an allocation is huge");
    }
);

fn settings(model: &Path, dtype: Dtype) -> Settings {
    let model = json!(model);
    let toml = format!("model={model}\ndtype='{dtype:?}'\ndevice='cpu'\nthreads=1\ncache_mib=8");
    Settings::from_toml(&toml).expect("the settings are valid")
}

async fn assert_checks(verifier: &Verifier) {
    let mut start = Start::new("When did it open?");
    start.context.push(PASSAGE.into());
    start.token_scores = true;
    let report = match verifier.check(CheckRequest::new(start, ANSWER)).await {
        Ok(report) => report,
        // An edited layout may have no room for the prompt.
        Err(status) if status.code() == Code::OutOfRange => return,
        Err(status) => panic!("a model that loaded cannot check an answer: {status}"),
    };
    assert!(report.done && report.received_bytes as usize == ANSWER.len(), "{report:?}");
    assert!(!report.tokens.is_empty(), "nothing was scored: {report:?}");
    let probabilities = report.tokens.iter().map(|token| token.probability);
    assert!(probabilities.chain([report.risk]).all(|p| (0.0..=1.0).contains(&p)), "{report:?}");
    for span in &report.spans {
        assert_eq!(ANSWER[span.start_byte as usize..span.end_byte as usize], span.text);
    }
}

/// Unlike libFuzzer's limit on resident memory, this sees an allocation that is never written.
fn peak_address_space_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("this is Linux");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmPeak:")?.strip_suffix("kB"));
    peak.and_then(|kib| kib.trim().parse().ok()).expect("the status has VmPeak")
}
