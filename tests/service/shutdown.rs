//! What a signal does to probes, open calls and new ones.

use std::net::TcpStream;

use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::{Call, Server, assert_same_result, assert_status, scoring};

const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";

/// A server that has had `signal` while the call was open.
async fn draining(signal: &str, settings: &[(&str, &str)]) -> (Server, Call) {
    let server = Server::tiny(settings).await;
    let mut call = server.call(&scoring("a")).await;
    call.exchange(SENTENCE).await;
    server.signal(signal);
    server.until(async || server.log().contains("draining")).await;
    (server, call)
}

#[tokio::test]
async fn an_open_call_finishes_while_readiness_fails() {
    let expected = Server::tiny(&[]).await.check(&scoring("a"), &SENTENCE.repeat(2)).await.unwrap();
    for signal in ["TERM", "INT"] {
        let (mut server, mut call) = draining(signal, &[("drain_seconds", "600")]).await;
        server.until(async || TcpStream::connect(&server.grpc).is_err()).await;
        assert_eq!((server.get("/readyz").await.0, server.get("/healthz").await.0), (503, 200));
        assert_eq!(server.metric("ready").await, 0.0);

        call.send(SENTENCE);
        assert_same_result(&call.finish().await.unwrap(), &expected);
        assert_eq!(server.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_is_told() {
    let (mut server, mut call) = draining("TERM", &[("drain_seconds", "1")]).await;
    assert_status(call.read().await, Code::Unavailable, "drain_seconds");
    assert_eq!(server.exit_code().await, Some(0));
    assert!(server.log().contains(r#"outcome="failed" reason="shutdown""#));
}

#[tokio::test]
async fn new_calls_are_served_during_the_delay_and_a_second_signal_ends_it() {
    let (mut server, mut call) = draining("TERM", &[("drain_delay_seconds", "600")]).await;
    server.until(async || server.get("/readyz").await.0 == 503).await;
    assert!(server.check(&scoring(""), SENTENCE).await.unwrap().done);
    server.signal("TERM");
    assert_status(call.read().await, Code::Unavailable, "shut down");
    assert_eq!(server.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_client_that_only_watches_health_hears_of_the_drain_and_does_not_hold_it_up() {
    let mut server = Server::tiny(&[("drain_seconds", "600")]).await;
    let mut health = HealthClient::new(server.channel().await);
    let mut changes = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    server.signal("TERM");
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(server.exit_code().await, Some(0));
}
