//! Many streams, a third of them from clients that misbehave.

use futures::{StreamExt, stream};
use spanwatch::proto::verifier_client::VerifierClient;

use crate::support::{Call, Server, assert_same_result, scoring};

const AT_ONCE: usize = 16;
const ROUNDS: usize = 10;
const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";

async fn soak(streams: usize) {
    let server = Server::tiny(&[("idle_timeout_seconds", "2")]).await;
    let start = scoring("the bridge in 1931");
    let expected = server.check(&start, &SENTENCE.repeat(2)).await.unwrap();
    let mut resident_mib = Vec::new();
    for _ in 0..ROUNDS {
        let client = server.client().await;
        // Its window fills with the first report.
        let narrow = server.endpoint().initial_stream_window_size(1).connect().await.unwrap();
        let run = async |index: usize| {
            let is_deaf = index.is_multiple_of(9);
            let client = if is_deaf { VerifierClient::new(narrow.clone()) } else { client.clone() };
            let mut call = Call::open(client).await;
            call.start(&start);
            if is_deaf {
                call.send(&SENTENCE.repeat(4));
                call.end();
                return Some(call);
            }
            call.exchange(SENTENCE).await;
            call.send(SENTENCE);
            match index % 9 {
                3 => drop(call),
                6 => return Some(call),
                _ => assert_same_result(&call.finish().await.unwrap(), &expected),
            }
            None
        };
        let calls = stream::iter(0..streams / ROUNDS).map(run).buffer_unordered(AT_ONCE);
        // The server must end these by itself.
        let _left_open: Vec<_> = calls.collect().await;
        server.await_metric("streams_open", |open| open == 0.0).await;
        server.await_no_cache_in_use().await;
        resident_mib.push(server.memory_mib("VmRSS"));
    }

    let ended = |outcome| format!(r#"streams_total{{outcome="{outcome}"}}"#);
    let completed = server.metric(&ended("completed")).await - 1.0;
    let (client, idle) =
        (server.errors("cancelled", "client").await, server.errors("cancelled", "idle").await);
    println!("{completed} completed, {client} cancelled, {idle} idle; MiB: {resident_mib:?}");
    assert_eq!(completed + client + idle, streams as f64);
    // The allocator's own pools fill in the first rounds.
    assert!(resident_mib[ROUNDS - 1] <= resident_mib[2] + 8);
}

#[tokio::test]
async fn streams_leave_nothing_behind() {
    soak(900).await;
}

#[tokio::test]
#[ignore = "takes about two minutes"]
async fn ten_thousand_streams_leave_nothing_behind() {
    soak(10_000).await;
}
