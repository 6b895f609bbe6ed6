//! Starting up, and clients that leave, stall or find the server full.

use std::process::Command;

use spanwatch::proto::Start;
use tempfile::TempDir;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::support::{
    Server, Tiny, assert_fails, assert_same_result, scoring, spanwatch, stdout, words,
};

const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";

async fn assert_health(server: &Server, expected: ServingStatus, readyz: u16) {
    let mut health = HealthClient::new(server.channel().await);
    for service in ["", "spanwatch.v1.Verifier"] {
        let response = health.check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(response.unwrap().into_inner().status(), expected);
    }
    assert_eq!(server.get("/readyz").await.0, readyz);
    assert_eq!(server.get("/healthz").await.0, 200);
}

/// Two of these do not fit in a cache of 1 MiB.
fn large_prompt() -> Start {
    scoring(&"the bridge ".repeat(400))
}

#[tokio::test]
async fn the_server_is_ready_only_once_the_model_has_loaded() {
    // Opening a named pipe blocks, so this model loads forever.
    let model = TempDir::new().unwrap();
    stdout(Command::new("mkfifo").arg(model.path().join("spanwatch.json")).output().unwrap());
    let mut command = spanwatch();
    command.env("SPANWATCH_MODEL", model.path());
    let loading = Server::start(command, "listening").await;
    assert_health(&loading, ServingStatus::NotServing, 503).await;
    assert_eq!(loading.check(&scoring(""), "").await.unwrap_err().code(), Code::Unavailable);

    assert_health(&Server::tiny(&[]).await, ServingStatus::Serving, 200).await;
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let server = Server::tiny(&[]).await;
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut client = ServerReflectionClient::new(server.channel().await);
    let responses = client.server_reflection_info(tokio_stream::once(request)).await.unwrap();
    let response = responses.into_inner().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = response else {
        panic!("{response:?}")
    };
    for name in ["spanwatch.v1.Verifier", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
    }
}

#[tokio::test]
async fn asking_for_a_gpu_that_is_not_there_stops_the_start() {
    let mut command = spanwatch();
    command.env("CUDA_VISIBLE_DEVICES", "").args(["serve", "--device", "cuda"]);
    assert_fails(&mut command, &["cannot use the device cuda:0"]);

    let server = Server::tiny(&[("dtype", "f32")]).await;
    assert!(server.get("/metrics").await.1.contains(r#"device="cpu",dtype="f32"} 1"#));
}

/// CUDA is loaded at start instead, so that the same binary runs where it is absent.
#[test]
fn the_binary_links_only_the_cpu_part_of_libtorch() {
    let output = Command::new("readelf").args(["-d", env!("CARGO_BIN_EXE_spanwatch")]).output();
    let links = stdout(output.unwrap());
    assert!(links.contains("[libtorch_cpu.so]") && links.contains("$ORIGIN/../lib/spanwatch"));
    assert!(!links.contains("[libtorch_cuda.so]") && !links.contains("[libtorch.so]"), "{links}");
}

#[tokio::test]
async fn a_cancelled_stream_frees_its_cache_for_the_next() {
    let server = Server::tiny(&[("cache_mib", "1"), ("prefix_caching", "false")]).await;
    let mut call = server.call(&large_prompt()).await;
    call.exchange(SENTENCE).await;
    let refusal = server.check(&large_prompt(), "").await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    let never = server.check(&scoring(&"a ".repeat(2000)), "").await.unwrap_err();
    assert!(never.code() == Code::OutOfRange && never.message().contains("cache_mib"), "{never}");

    call.send(&SENTENCE.repeat(6000));
    drop(call);
    server.await_no_cache_in_use().await;
    assert!(server.check(&large_prompt(), SENTENCE).await.unwrap().done);
    for outcome in ["cancelled", "refused", "invalid", "completed"] {
        assert_eq!(server.metric(&format!("streams_total{{outcome=\"{outcome}\"")).await, 1.0);
    }
    assert_eq!(server.metric("streams_open").await, 0.0);
}

#[tokio::test]
async fn an_evicted_stream_keeps_its_results_and_goes_on() {
    let server = Server::tiny(&[
        ("cache_mib", "1"),
        ("evict_after_seconds", "1"),
        ("prefix_caching", "false"),
    ])
    .await;
    let mut call = server.call(&large_prompt()).await;
    call.exchange(&SENTENCE.repeat(4)).await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    server.check(&scoring(&"a ".repeat(800)), "Something else overwrites it.").await.unwrap();
    assert_eq!(server.metric("cache_evictions_total").await, 1.0);

    call.exchange(&SENTENCE.repeat(2)).await;
    let report = call.finish().await.unwrap();
    assert_same_result(&report, &server.check(&large_prompt(), &SENTENCE.repeat(6)).await.unwrap());
}

#[tokio::test]
async fn a_stream_keeps_its_model_when_the_files_are_overwritten() {
    let model = Tiny::new();
    let mut command = spanwatch();
    command.env("SPANWATCH_MODEL", model.path());
    let server = Server::start(command, "ready").await;
    let expected = server.check(&scoring("a"), &SENTENCE.repeat(2)).await.unwrap();

    let mut call = server.call(&scoring("a")).await;
    call.exchange(SENTENCE).await;
    std::fs::write(model.path().join("model.safetensors"), "").unwrap();
    call.send(SENTENCE);
    let report = call.finish().await.unwrap();
    assert_same_result(&report, &expected);
    assert_eq!(report.model_digest, expected.model_digest);
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_nobody_and_gets_merged_reports() {
    let server = Server::tiny(&[]).await;
    let mut start = scoring("a");
    // Large reports soon fill every buffer on the way to the client.
    start.request_id = "x".repeat(256);
    let mut stalled = server.call(&start).await;
    let answer = SENTENCE.repeat(6000);
    for _ in 0..200_000 {
        stalled.send("");
    }
    words(&answer).for_each(|word| stalled.send(word));
    let settled = r#"model_tokens_total{purpose="settled"}"#;
    server.await_metric(settled, |tokens| tokens == 14.0 * 6000.0).await;
    assert!(server.check(&start, SENTENCE).await.unwrap().done);

    let report = stalled.finish().await.unwrap();
    assert_eq!(report.tokens.len(), 14 * 6000);
    assert!(stalled.reports.len() < 20_000, "{} reports", stalled.reports.len());
}
