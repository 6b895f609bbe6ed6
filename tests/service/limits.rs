//! The stated limits on size, number and time. Each is tried with little memory to spare.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use spanwatch::proto::verifier_client::VerifierClient;
use spanwatch::proto::{CheckRequest, Start, VerifyRequest};
use tokio::time::sleep;
use tonic::{Code, Request};

use crate::support::{Call, Server, assert_status, scoring};

const SPARE_MIB: u64 = 256;
const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";
const PAUSE: Duration = Duration::from_millis(100);

async fn capped(settings: &[(&str, &str)]) -> Server {
    let server = Server::tiny(settings).await;
    server.cap_memory(SPARE_MIB);
    server
}

fn sockets(server: &Server) -> Vec<String> {
    let files = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
    let names = targets.map(|target| target.display().to_string());
    names.filter(|name| name.starts_with("socket:")).collect()
}

#[tokio::test]
async fn input_past_a_limit_on_size_is_refused_by_that_name() {
    let server = capped(&[]).await;
    let passages = |count| {
        let mut start = Start::default();
        start.context = vec![String::new(); count];
        start
    };
    let refused = [
        (Start::new("a".repeat((SPARE_MIB as usize + 1) << 20)), 0, "max_message_bytes"),
        (passages(10_001), 0, "10000 passages (max_passages)"),
        // As many as a message can hold.
        (passages(2_400_000), 0, "max_passages"),
        (Start::new("a".repeat(524_289)), 0, "max_prompt_bytes"),
        // As many tokens as a prompt can have.
        (Start::new("z".repeat(524_288)), 0, "max_prompt_tokens"),
        (Start::default(), 262_145, "max_answer_bytes"),
    ];
    for (start, answer_bytes, limit) in &refused {
        let answer = "a".repeat(*answer_bytes);
        assert_status(server.check(start, &answer).await, Code::OutOfRange, limit);
        let mut call = server.call(start).await;
        call.send(&answer);
        assert_status(call.finish().await, Code::OutOfRange, limit);
    }
    assert_eq!(server.errors("invalid", "too_long").await, 2.0 * refused.len() as f64);
    assert!(server.check(&passages(10_000), SENTENCE).await.unwrap().done);
}

#[tokio::test]
async fn a_call_past_max_streams_is_refused_until_another_ends() {
    let server = capped(&[]).await;
    let client = server.client().await;
    let mut calls = join_all((0..4096).map(|_| Call::open(client.clone()))).await;
    server.await_metric("streams_open", |open| open == 4096.0).await;
    let check = async || server.check(&scoring(""), SENTENCE).await;
    assert_status(check().await, Code::ResourceExhausted, "4096 calls are open");
    assert_eq!(server.errors("refused", "streams").await, 1.0);

    calls[0].start(&scoring(""));
    calls[0].finish().await.unwrap();
    assert!(check().await.unwrap().done);
}

#[tokio::test]
async fn a_client_that_sends_or_reads_nothing_loses_its_call() {
    let server = capped(&[("idle_timeout_seconds", "1")]).await;
    let mut unstarted = Call::open(server.client().await).await;
    let mut silent = server.call(&scoring("")).await;
    silent.exchange(SENTENCE).await;
    for call in [&mut unstarted, &mut silent] {
        assert_status(call.read().await, Code::DeadlineExceeded, "sent nothing for 1 seconds");
    }

    let narrow = server.endpoint().initial_stream_window_size(1).connect().await.unwrap();
    let mut deaf = Call::open(VerifierClient::new(narrow)).await;
    deaf.start(&scoring(""));
    deaf.send(&SENTENCE.repeat(1000));
    deaf.end();
    server.await_metric("streams_open", |open| open == 0.0).await;
    assert_eq!(server.errors("cancelled", "idle").await, 3.0);
    server.await_no_cache_in_use().await;
}

#[tokio::test]
async fn a_busy_call_ends_at_its_deadline_or_at_the_greatest_age() {
    let server = capped(&[("max_stream_seconds", "2")]).await;
    for (seconds, cause, reason) in [(1, "deadline", "deadline"), (60, "max_stream_seconds", "age")]
    {
        let chunks = stream::repeat(VerifyRequest::chunk("a ")).then(async |chunk| {
            sleep(PAUSE).await;
            chunk
        });
        let mut request =
            Request::new(stream::iter([VerifyRequest::start(scoring(""))]).chain(chunks));
        request.set_timeout(Duration::from_secs(seconds));
        let replies = server.client().await.verify(request).await.unwrap().into_inner();
        let last = replies.collect::<Vec<_>>().await.pop().unwrap();
        assert_status(last.map(|reply| reply.report.unwrap()), Code::DeadlineExceeded, cause);
        assert_eq!(server.errors("cancelled", reason).await, 1.0);
    }
}

#[tokio::test]
async fn an_old_connection_finishes_its_calls_while_new_ones_go_elsewhere() {
    let server = capped(&[("max_connection_seconds", "1")]).await;
    let (unconnected, client) = (sockets(&server).len(), server.client().await);
    let mut old = Call::open(client.clone()).await;
    old.start(&scoring(""));
    let first = sockets(&server);
    assert_eq!(first.len(), unconnected + 1);

    let reconnects = async || {
        if let Err(status) = client.clone().check(CheckRequest::new(scoring(""), "")).await {
            // tonic drops, unsent, the call that finds its connection retired.
            assert_eq!(status.code(), Code::Cancelled);
        }
        sleep(PAUSE).await;
        sockets(&server).len() > first.len()
    };
    server.until(reconnects).await;
    old.send(SENTENCE);
    assert!(old.finish().await.unwrap().done);
    server.until(async || sockets(&server).len() == unconnected).await;
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_is_disconnected() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const PING_HEADER: &[u8] = b"\0\0\x08\x06\0\0\0\0\0";

    let server = capped(&[("keepalive_seconds", "1")]).await;
    let mut peer = TcpStream::connect(&server.grpc).unwrap();
    peer.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    peer.write_all(PREFACE_AND_SETTINGS).unwrap();
    let mut received = Vec::new();
    io::copy(&mut peer, &mut received).unwrap();
    assert!(received.windows(PING_HEADER.len()).any(|bytes| bytes == PING_HEADER));
}
