//! Many swaps under traffic, some of them broken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use spanwatch::proto::{LoadModelRequest, Report, Start};

use crate::support::{ENGLISH, Server, Shape, Tiny, assert_same_result, scoring, words};

const STREAMS: usize = 32;
/// Sent before, during and after each swap.
const PARTS: [&str; 3] = ["The bridge ", "opened in 1947. It is ", "long."];

fn start() -> Start {
    scoring("The bridge opened in 1931.")
}

/// Loads that fail before the files are read, while they are, and after.
fn broken_loads(source: &str, weights: &str) -> Vec<(LoadModelRequest, Option<Tiny>)> {
    let (truncated, nan) = (Tiny::copy_of(source), Tiny::copy_of(source));
    truncated.edit_bytes(weights, |bytes| bytes.truncate(bytes.len() / 2));
    nan.edit_bytes(weights, |bytes| bytes.last_chunk_mut::<4>().unwrap().fill(0xff));
    let mut unexpected = LoadModelRequest::new("", source);
    unexpected.digest = "sha256:0".into();
    let copies =
        [nan, truncated].map(|copy| (LoadModelRequest::new("", copy.source()), Some(copy)));
    copies
        .into_iter()
        .chain([(unexpected, None), (LoadModelRequest::new("", "./missing"), None)])
        .collect()
}

/// Makes `request` while streams are open, and while new calls keep coming. Gives the streams' last
/// reports, then those of the new calls, and whether the load succeeded.
async fn load_under_traffic(
    server: &Server,
    request: LoadModelRequest,
) -> ([Vec<Report>; 2], bool) {
    let opened = (0..STREAMS).map(async |_| {
        let mut call = server.call(&start()).await;
        call.exchange(PARTS[0]).await;
        call
    });
    let mut calls = join_all(opened).await;
    let is_over = Cell::new(false);
    let load = async {
        let succeeded = server.load(request).await.is_ok();
        is_over.set(true);
        succeeded
    };
    let streams = join_all(calls.iter_mut().map(async |call| {
        for word in words(PARTS[1]) {
            call.exchange(word).await;
        }
    }));
    let newcomers = async {
        let mut reports = Vec::new();
        while !is_over.get() {
            reports.push(server.check(&start(), &PARTS.concat()).await.unwrap());
        }
        reports
    };
    let (succeeded, _, newcomers) = tokio::join!(load, streams, newcomers);
    let finished = calls.iter_mut().map(async |call| {
        call.send(PARTS[2]);
        call.finish().await.unwrap()
    });
    ([join_all(finished).await, newcomers], succeeded)
}

/// Once retired models are gone, and their memory has stopped falling.
async fn settled_mib(server: &Server) -> u64 {
    server.until(async || server.models().await.len() == 1).await;
    loop {
        let before = server.memory_mib("VmRSS");
        tokio::time::sleep(Duration::from_secs(1)).await;
        if server.memory_mib("VmRSS") >= before {
            return before;
        }
    }
}

/// Every fifth swap is broken. The first and the last good one load the same source.
async fn swap_many_times(server: &Server, sources: [&str; 3], weights: &str, swaps: usize) {
    let broken = broken_loads(sources[0], weights);
    let (mut good, mut broken) = (sources.into_iter().cycle(), broken.iter().cycle());
    let mut expected = BTreeMap::new();
    let mut serving = async || {
        let report = server.check(&start(), &PARTS.concat()).await.unwrap();
        expected.entry(report.model_digest.clone()).or_insert(report).clone()
    };
    let (mut old, mut first_mib, mut calls) = (serving().await, None, 0);
    for swap in 1..=swaps {
        let is_good = swap % 5 != 0;
        let request = match is_good {
            true => LoadModelRequest::new("", good.next().unwrap()),
            false => broken.next().unwrap().0.clone(),
        };
        let ([streams, newcomers], succeeded) = load_under_traffic(server, request).await;
        let new = serving().await;
        assert_eq!((succeeded, new.model_digest != old.model_digest), (is_good, is_good));
        assert!(streams.iter().all(|report| report.model_digest == old.model_digest));
        for report in streams.iter().chain(&newcomers) {
            assert_same_result(
                report,
                if report.model_digest == old.model_digest { &old } else { &new },
            );
            calls += 1;
        }
        if first_mib.is_none() {
            first_mib = Some(settled_mib(server).await);
        }
        old = new;
    }
    let (first_mib, last_mib) = (first_mib.unwrap(), settled_mib(server).await);
    let peak_mib = server.memory_mib("VmHWM");
    println!(
        "{calls} calls; {first_mib} MiB after the first swap, {last_mib} at the end, {peak_mib} at most"
    );
    assert!(last_mib.abs_diff(first_mib) <= first_mib / 10);
}

#[tokio::test]
async fn swaps_lose_no_stream_and_no_memory() {
    // Any one of these that stayed in memory would pass the tenth that is allowed.
    let first = Tiny::shaped(Shape { spare_mib: 48, ..Shape::SMALLEST });
    let (paged, pair) = (Tiny::copy_of(&first.source()), Tiny::copy_of(&first.source()));
    paged
        .edit_json("spanwatch.json", |manifest| manifest["incremental"]["page_tokens"] = json!(24));
    pair.edit_json("spanwatch.json", |manifest| manifest["incremental"] = Value::Null);
    let server = Server::tiny(&[]).await;
    let sources = [&first.source()[..], &paged.source(), &pair.source()];
    swap_many_times(&server, sources, "model.safetensors", 20).await;
}

#[tokio::test]
#[ignore = "takes about ten minutes"]
async fn fifty_swaps_of_full_size_models_lose_nothing() {
    let (server, pair) = (Server::full_size(&[("cache_mib", "4096")]).await, Tiny::english_pair());
    let sources = [ENGLISH, "multilingual-base", &pair.source()];
    swap_many_times(&server, sources, "adapter_model.safetensors", 50).await;
}
