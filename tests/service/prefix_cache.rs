//! Prompts that share their windows.

use futures::future::join_all;
use futures::{TryStreamExt, stream};
use serde_json::json;
use spanwatch::proto::{CheckRequest, LoadModelRequest, Report, Start};
use spanwatch::{Prefill, Settings, Verifier};
use tonic::{Code, Status};

use crate::support::{
    Server, Tiny, assert_fails, assert_same_result, assert_status, scoring, spanwatch,
};

const ANSWER: &str = "the bridge in a day in 1931 a bridge. It is the bridge.";
const PREFILLED: &str = r#"model_tokens_total{purpose="prompt"}"#;

/// A text of this many tokens, which has no window twice, and none that another seed has.
fn text(seed: u64, tokens: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..tokens).map(|_| ["the ", "a ", "in ", "bridge "][rng.usize(..4)]).collect()
}

fn with_context(passages: &[&str], prompt: &str) -> Start {
    let mut start = scoring(prompt);
    start.context.extend(passages.iter().map(ToString::to_string));
    start
}

/// The tokens that a call makes the server prefill.
async fn prefilled(server: &Server, start: &Start) -> f64 {
    let before = server.metric(PREFILLED).await;
    server.check(start, ANSWER).await.unwrap();
    server.metric(PREFILLED).await - before
}

#[tokio::test]
async fn joined_prompts_share_an_equal_prefix_and_the_metrics_say_how_much() {
    // A window holds 14 tokens, and 2 special ones.
    let (server, system) = (Server::tiny(&[]).await, text(1, 28));
    assert_eq!(prefilled(&server, &with_context(&[&system], &text(2, 5))).await, 39.0);
    assert_eq!(prefilled(&server, &with_context(&[&system], &text(3, 6))).await, 8.0);
    assert_eq!(prefilled(&server, &with_context(&["a", &system], "")).await, 35.0);

    assert_eq!(server.metric("prefix_cache_queries_total").await, 39.0 + 40.0 + 35.0);
    assert_eq!(server.metric("prefix_cache_hits_total").await, 32.0);
    server.await_no_cache_in_use().await;
    assert_eq!(server.metric("prefix_cache_stored_bytes").await, 82.0 * 768.0);
}

#[tokio::test]
async fn an_aligned_passage_is_a_hit_wherever_it_stands() {
    let server = Server::of(&Tiny::aligned().source(), &[]).await;
    let [first, second, question] = [text(1, 20), text(2, 5), text(3, 3)];
    assert_eq!(prefilled(&server, &with_context(&[&first, "", " "], &question)).await, 24.0 + 5.0);
    let start = with_context(&[&second, &question, &first], "");
    assert_eq!(prefilled(&server, &start).await, 7.0);

    // Windows have no order, so only the cuts can change a score.
    let check = async |start: Start| server.check(&start, ANSWER).await.unwrap();
    let reordered = check(with_context(&[&first, &second], &question)).await;
    assert_same_result(&check(start).await, &reordered);
    assert_ne!(check(scoring(&[first, second, question].concat())).await.risk, reordered.risk);
}

#[tokio::test]
async fn passages_that_fill_whole_windows_score_alike_in_both_formats() {
    let start = with_context(&[&text(1, 28), &text(2, 14)], &text(3, 5));
    let mut reports = Vec::new();
    for model in [Tiny::new(), Tiny::aligned()] {
        reports.push(Server::of(&model.source(), &[]).await.check(&start, ANSWER).await.unwrap());
    }
    assert_eq!(reports[0].tokens, reports[1].tokens);
}

#[test]
fn a_manifest_that_cannot_have_aligned_windows_is_refused() {
    for (pointer, value, cause) in [
        ("/format", json!(1), "windows needs format 2"),
        ("/windows", json!("sliding"), "`joined` or `aligned`"),
        ("/incremental", json!(null), "windows needs incremental"),
        ("/incremental/answer_position", json!(null), "aligned windows need an answer_position"),
    ] {
        let model = Tiny::aligned();
        model.edit_json("spanwatch.json", |manifest| {
            *manifest.pointer_mut(pointer).unwrap() = value
        });
        assert_fails(spanwatch().args(["serve", "--model", &model.source()]), &[cause]);
    }
}

#[tokio::test]
async fn a_salt_keeps_tenants_apart_and_the_setting_keeps_everyone_apart() {
    for (setting, repeated) in [("true", 0.0), ("false", 32.0)] {
        let (server, mut start) =
            (Server::tiny(&[("prefix_caching", setting)]).await, scoring(&text(1, 28)));
        for salt in ["", "acme", "globex"] {
            start.cache_salt = salt.into();
            assert_eq!(
                [prefilled(&server, &start).await, prefilled(&server, &start).await],
                [32.0, repeated]
            );
        }
        server.await_no_cache_in_use().await;
        assert_eq!(server.metric("prefix_cache_stored_bytes").await > 0.0, repeated == 0.0);
    }
}

#[tokio::test]
async fn the_prefill_begins_at_start_and_runs_once_for_streams_that_come_together() {
    let (server, start) = (Server::tiny(&[]).await, scoring(&text(1, 700)));
    let mut calls = join_all((0..20).map(|_| server.call(&start))).await;
    server.await_metric(PREFILLED, |tokens| tokens >= 800.0).await;
    calls.iter_mut().for_each(|call| call.send(ANSWER));
    let reports = join_all(calls.iter_mut().map(|call| call.finish())).await;
    reports
        .iter()
        .for_each(|it| assert_same_result(it.as_ref().unwrap(), reports[0].as_ref().unwrap()));
    assert_eq!(server.metric(PREFILLED).await, 800.0);
}

#[tokio::test]
async fn a_models_windows_outlive_a_reload_of_its_files_but_not_a_swap() {
    let (model, other, start) = (Tiny::new(), Tiny::aligned(), scoring(&text(1, 28)));
    let server = Server::of(&model.source(), &[]).await;
    let mut call = server.call(&start).await;
    call.exchange(ANSWER).await;
    server.load(LoadModelRequest::new("", model.source())).await.unwrap();
    assert_eq!(prefilled(&server, &start).await, 0.0);

    call.finish().await.unwrap();
    server.load(LoadModelRequest::new("", other.source())).await.unwrap();
    server.await_metric("prefix_cache_stored_bytes", |bytes| bytes == 0.0).await;
    assert_eq!(prefilled(&server, &start).await, 32.0);
}

async fn last_report(prefill: &Prefill, answer: &str) -> Result<Report, Status> {
    let chunks = Vec::from_iter(answer.split_inclusive(' ').map(String::from));
    prefill.verify(stream::iter(chunks)).try_fold(Report::default(), async |_, last| Ok(last)).await
}

#[tokio::test]
async fn the_rust_api_attaches_answers_to_a_prompt_which_all_count_as_one_call() {
    let (model, start) = (Tiny::new(), scoring(&text(1, 100)));
    let toml =
        format!("model = '{}'\ndevice = 'cpu'\nthreads = 1\nmax_streams = 1", model.source());
    let verifier = Verifier::load(Settings::from_toml(&toml).unwrap()).await.unwrap();
    let (answers, mut expected) = ([ANSWER, "a bridge in 19.", ""], Vec::new());
    for answer in answers {
        expected.push(verifier.check(CheckRequest::new(start.clone(), answer)).await.unwrap());
    }

    let prefill = verifier.prefill(start.clone());
    let reports = join_all(answers.map(|answer| last_report(&prefill, answer))).await;
    for (report, expected) in reports.into_iter().zip(&expected) {
        assert_same_result(&report.unwrap(), expected);
    }
    let second = verifier.prefill(start.clone());
    assert_status(last_report(&second, ANSWER).await, Code::ResourceExhausted, "max_streams");

    drop(prefill);
    let mut unknown = start;
    unknown.model = "other".into();
    assert_status(
        last_report(&verifier.prefill(unknown), ANSWER).await,
        Code::NotFound,
        "unknown model",
    );
}
