//! The shipped detectors against Hugging Face transformers, run on them without a cache.

use futures::future::join_all;
use serde::Deserialize;
use spanwatch::proto::Report;

use crate::support::{BASE, ENGLISH, Server, assert_sound, scoring, stand_in, words};

const F32_TOLERANCE: f32 = 1e-4;
const INT16_TOLERANCE: f32 = 0.01;
const BF16_TOLERANCE: f32 = 0.1;
const INT8_TOLERANCE: f32 = 0.2;
const DETECTORS: [&str; 2] = [BASE, ENGLISH];

/// Offsets are code points.
#[derive(Deserialize)]
struct Case {
    prompt: String,
    answer: String,
    /// Id, start, end, probability.
    tokens: Vec<(u32, u32, u32, f32)>,
    /// Start, end, score.
    spans: Vec<(u32, u32, f32)>,
}

impl Case {
    fn all(detector: &str) -> Vec<Self> {
        let name = detector.trim_start_matches("detectors/");
        let text = std::fs::read_to_string(format!("tests/fixtures/{name}.jsonl")).unwrap();
        let cases: Vec<Self> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(cases.len(), 16);
        cases
    }

    /// Requires the same tokens, and returns the largest error in their probabilities.
    fn error(&self, report: &Report) -> f32 {
        assert_sound(report, &self.answer);
        let actual: Vec<_> = report.tokens.iter().map(|t| (t.id, t.start, t.end)).collect();
        let expected: Vec<_> = self.tokens.iter().map(|t| (t.0, t.1, t.2)).collect();
        assert_eq!(actual, expected, "{}", self.answer);
        let pairs = report.tokens.iter().zip(&self.tokens);
        pairs.map(|(actual, expected)| (actual.probability - expected.3).abs()).fold(0.0, f32::max)
    }

    fn assert_matches(&self, report: &Report) {
        let error = self.error(report);
        assert!(error <= F32_TOLERANCE, "off by {error}: {}", self.answer);
        let actual: Vec<_> = report.spans.iter().map(|span| (span.start, span.end)).collect();
        let expected: Vec<_> = self.spans.iter().map(|span| (span.0, span.1)).collect();
        assert_eq!(actual, expected, "{}", self.answer);
        for (actual, expected) in report.spans.iter().zip(&self.spans) {
            assert!((actual.score - expected.2).abs() <= F32_TOLERANCE, "{actual:?}");
        }
    }
}

async fn largest_error(server: &Server, cases: &[Case]) -> f32 {
    let errors = cases.iter().map(async |case| {
        case.error(&server.check(&scoring(&case.prompt), &case.answer).await.unwrap())
    });
    let error = join_all(errors).await.into_iter().fold(0.0, f32::max);
    println!("largest error: {error}");
    error
}

#[tokio::test]
async fn each_case_matches_alone_and_when_all_are_streamed_together() {
    for detector in DETECTORS {
        let (server, cases) = (
            Server::full_size(&[("model", detector), ("dtype", "f32")]).await,
            Case::all(detector),
        );
        for case in &cases {
            case.assert_matches(&server.check(&scoring(&case.prompt), &case.answer).await.unwrap());
        }
        let calls = cases.iter().map(async |case| {
            let mut call = server.call(&scoring(&case.prompt)).await;
            for chunk in words(&case.answer).collect::<Vec<_>>().chunks(5) {
                call.exchange(&chunk.concat()).await;
            }
            case.assert_matches(&call.finish().await.unwrap());
        });
        join_all(calls).await;
        let passes = server.metric("batch_streams_count").await;
        assert!(server.metric("batch_streams_sum").await > passes, "no pass was shared");
    }
}

/// Only short cases, since many CPUs have no bf16 instructions.
#[tokio::test]
async fn short_cases_agree_in_bf16() {
    for detector in DETECTORS {
        let server = Server::full_size(&[("model", detector), ("dtype", "bf16")]).await;
        assert!(largest_error(&server, &Case::all(detector)[..3]).await <= BF16_TOLERANCE);
    }
}

#[tokio::test]
async fn all_cases_agree_in_int8() {
    let server = Server::full_size(&[("model", BASE), ("dtype", "int8")]).await;
    assert!(largest_error(&server, &Case::all(BASE)).await <= INT8_TOLERANCE);
}

#[tokio::test]
async fn all_cases_agree_in_the_default_dtype() {
    for detector in DETECTORS {
        let server = Server::full_size(&[("model", detector)]).await;
        assert!(largest_error(&server, &Case::all(detector)).await <= INT16_TOLERANCE);
    }
}

/// With no graphs, since capturing them on a CPU at this size would take minutes.
#[tokio::test]
async fn all_cases_match_through_flash_attention() {
    for detector in DETECTORS {
        let server =
            Server::full_size(&[("model", detector), ("cuda_graphs", "false"), stand_in()]).await;
        assert!(server.models().await[0].kernels.contains(&"attention=flash".into()));
        assert!(largest_error(&server, &Case::all(detector)).await <= F32_TOLERANCE);
    }
}

#[tokio::test]
#[ignore = "needs an NVIDIA GPU"]
async fn all_cases_agree_on_cuda() {
    for detector in DETECTORS {
        // f32 goes through SDPA, and bf16 through flash attention.
        for (dtype, tolerance) in [("f32", F32_TOLERANCE), ("bf16", BF16_TOLERANCE)] {
            let settings = [("model", detector), ("device", "cuda"), ("dtype", dtype)];
            let server = Server::full_size(&settings).await;
            if dtype == "bf16" {
                server.assert_uses_the_gpu_path().await;
            }
            let error = largest_error(&server, &Case::all(detector)).await;
            assert!(error <= tolerance, "{detector} in {dtype}");
        }
    }
}
