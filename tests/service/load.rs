//! `spanwatch bench`, several workers, and more load than a server can take.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;
use tonic::Code;

use crate::support::{
    Server, Shape, Tiny, assert_fails, assert_same_result, assert_status, fixture, scoring,
    spanwatch, stdout,
};

fn bench(server: &Server, flags: &str) -> String {
    let mut command = spanwatch();
    command.args(["bench", "--server", &server.grpc]).args(flags.split(' '));
    stdout(command.output().unwrap())
}

fn figures(server: &Server, flags: &str) -> Value {
    serde_json::from_str(&bench(server, &format!("--json {flags}"))).unwrap()
}

#[tokio::test]
async fn bench_counts_what_the_server_does_in_lockstep_and_paced() {
    // The first scores only 24 tokens of an open sentence, so it leaves chunks unscored.
    for (server, skips) in
        [(Server::tiny(&[]).await, true), (Server::of(&fixture("modernbert"), &[]).await, false)]
    {
        for pace in ["--streams 3", "--streams 3 --rate 400"] {
            let run = figures(
                &server,
                &format!("{pace} --prompt-tokens 50 --answer-tokens 80 --recheck"),
            );
            assert!(run["answers"] == 6 && run["updates"] == 60 && run["failed"] == 0, "{run}");
            assert!(run["largest_difference"].as_f64().unwrap() < 1e-3, "{run}");
        }
        let run = figures(&server, "--streams 1");
        assert_eq!(run["skipped_updates"] != 0, skips, "{run}");
        assert!(bench(&server, "--answers 1").contains("sentence end to settled  p50 "));
    }
}

#[tokio::test]
async fn the_work_has_the_asked_sizes_and_prompts_differ_unless_asked() {
    let server = Server::of(&fixture("modernbert"), &[]).await;
    for (flags, prompts) in [("--print-work", 16), ("--print-work --same-prompt", 1)] {
        let lines = bench(&server, flags);
        let jobs: Vec<Value> =
            lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let distinct: BTreeSet<_> =
            jobs.iter().map(|job| job["prompt"].as_str().unwrap()).collect();
        assert_eq!((distinct.len(), jobs[0]["chunks"].as_array().unwrap().len()), (prompts, 25));
        let report = server.check(&scoring(""), distinct.first().unwrap()).await.unwrap();
        assert_eq!(report.tokens.len(), 600);
    }
    for (flags, cause) in [(["--rate", "0"], "--rate"), (["--model", "other"], "unknown model")] {
        assert_fails(spanwatch().args(["bench", "--server", &server.grpc]).args(flags), &[cause]);
    }
}

#[tokio::test]
async fn conversations_share_most_of_their_prompts_but_not_with_an_earlier_run() {
    let server = Server::of(&Tiny::aligned().source(), &[]).await;
    let lines = bench(&server, "--conversations --streams 2 --print-work");
    let jobs: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let context = |job: usize| jobs[job]["context"].as_array().unwrap();
    assert_eq!((jobs.len(), context(0).len(), context(5).len()), (12, 4, 14));
    assert_eq!((&context(0)[0], &context(1)[4]), (&context(6)[0], &jobs[0]["prompt"]));
    assert_eq!((1..4).filter(|&passage| context(1)[passage] != context(2)[passage]).count(), 1);

    let mut prefilled = Vec::new();
    for _ in 0..2 {
        let run = figures(&server, "--conversations --streams 2 --settled-only");
        assert!(run["answers"] == 12 && run["first_sentence_ms"]["max"].is_number(), "{run}");
        prefilled.push(server.metric(r#"model_tokens_total{purpose="prompt"}"#).await);
    }
    assert!(prefilled[0] < 12.0 * 800.0 && prefilled[1] > 1.99 * prefilled[0], "{prefilled:?}");
}

#[tokio::test]
async fn past_max_queue_seconds_a_call_is_refused_before_it_is_tokenized() {
    // Each of these prompts takes seconds, and counts for a quarter of the limit.
    let slow = Tiny::shaped(Shape { intermediate: 1 << 15, ..Shape::SMALLEST });
    let server =
        Server::of(&slow.source(), &[("max_queue_seconds", "0.1"), ("prefix_caching", "false")])
            .await;
    let start = scoring(&"a ".repeat(30_000));
    let calls = join_all((0..4).map(|_| server.call(&start))).await;
    server.await_metric("expected_wait_seconds", |wait| wait == 0.1).await;

    assert_status(server.check(&start, "").await, Code::ResourceExhausted, "max_queue_seconds");
    assert_eq!(server.metric(r#"tokenize_seconds_count{text="prompt"}"#).await, 4.0);
    assert_eq!(server.errors("refused", "backlog").await, 1.0);
    drop(calls);
    server.await_metric("expected_wait_seconds", |wait| wait == 0.0).await;
    assert!(server.check(&scoring("a"), "").await.unwrap().done);
}

#[tokio::test]
async fn a_prompt_goes_to_the_worker_that_has_it() {
    let slow = Tiny::shaped(Shape { intermediate: 1 << 15, ..Shape::SMALLEST });
    let server = Server::of(&slow.source(), &[("device", "cpu,cpu")]).await;
    let start = scoring(&Vec::from_iter((1000..1300).map(|it| it.to_string())).join(" "));
    let mut calls = Vec::new();
    for _ in 0..3 {
        calls.push(server.call(&start).await);
        calls.last_mut().unwrap().exchange("the bridge ").await;
    }
    let queried = server.metric("prefix_cache_queries_total").await;
    assert_eq!(server.metric(r#"model_tokens_total{purpose="prompt"}"#).await, queried / 3.0);
}

#[tokio::test]
async fn in_overload_calls_are_refused_and_those_admitted_finish_right() {
    let server = Server::tiny(&[
        ("step_tokens", "32"),
        ("prefix_caching", "false"),
        ("max_backlog_steps", "8"),
    ])
    .await;
    let run = figures(&server, "--streams 100 --rate 100000 --recheck");
    let count = |key: &str| run[key].as_u64().unwrap();
    assert!(count("refused") > 0 && count("answers") >= 8 && count("failed") == 0, "{run}");
    assert!(run["largest_difference"].as_f64().unwrap() < 1e-3, "{run}");
    assert_eq!(server.metric(r#"streams_total{outcome="refused"}"#).await, count("refused") as f64);
    server.await_no_cache_in_use().await;
}

#[tokio::test]
async fn streams_go_to_the_least_loaded_worker_that_has_room() {
    let server =
        Server::tiny(&[("device", "cpu,cpu,cpu"), ("prefix_caching", "false"), ("cache_mib", "1")])
            .await;
    assert_eq!(server.models().await[0].device, "cpu,cpu,cpu");
    assert_eq!(server.metric("cache_budget_bytes").await, f64::from(3 << 20));
    let open = async |prompt_tokens: usize| {
        let mut call = server.call(&scoring(&"a ".repeat(prompt_tokens))).await;
        call.exchange("the bridge ").await;
        call
    };
    let fits = async |prompt_tokens: usize| {
        let result = server.check(&scoring(&"a ".repeat(prompt_tokens)), "").await;
        result.inspect_err(|status| assert_eq!(status.code(), Code::ResourceExhausted)).is_ok()
    };
    // A worker has 1,365 slots. A prompt of 1,100 tokens takes 1,318, and one of 100 takes 176.
    let mut calls = vec![open(100).await, open(100).await];
    assert!(fits(1100).await);
    calls.push(open(100).await);
    assert!(!fits(1100).await, "three streams must be on three workers");

    // Now the worker with the fewest streams is the fullest.
    calls.clear();
    server.await_no_cache_in_use().await;
    calls.push(open(1100).await);
    for _ in 0..6 {
        calls.push(open(100).await);
    }
    let expected = server.check(&scoring(&"a ".repeat(100)), "the bridge ").await.unwrap();
    for report in join_all(calls[1..].iter_mut().map(|call| call.finish())).await {
        assert_same_result(&report.unwrap(), &expected);
    }
}
