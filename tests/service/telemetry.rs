//! What metrics and the log say of each call.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spanwatch::proto::{LoadModelRequest, ShadowModelRequest, Start};

use crate::support::{Server, Tiny, scoring, spanwatch, words};

const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";

/// A thread of its own writes the log, so a line may follow the reply.
async fn logged_verdict(server: &Server) -> String {
    server.until(async || server.log().contains("verdict") && server.log().ends_with('\n')).await;
    server.log()
}

async fn verdicts(server: &Server) -> Vec<Value> {
    let log = logged_verdict(server).await;
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["message"] == "verdict").collect()
}

fn with_id(request_id: &str) -> Start {
    let mut start = Start::new("Zanzibar");
    start.request_id = request_id.into();
    start
}

#[tokio::test]
async fn a_verdict_has_the_offsets_of_the_last_report_and_no_text() {
    let server = Server::tiny(&[("log_format", "JSON")]).await;
    let answer = format!("é Zanzibar {}", SENTENCE.repeat(3));
    let report = server.check(&with_id("first"), &answer).await.unwrap();
    assert!(report.spans.len() > 1);
    let spans: Vec<_> =
        report.spans.iter().map(|span| format!("{}..{}", span.start, span.end)).collect();

    let [verdict] = verdicts(&server).await.try_into().unwrap();
    let expected = json!({
        "request_id": "first", "outcome": "completed", "model": "tiny", "coverage": "full",
        "model_digest": report.model_digest, "closed_book": true, "answer_bytes": answer.len(),
        "settled_bytes": answer.len(), "span_count": spans.len(), "spans": spans.join(","),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&verdict[key], value, "{key}");
    }
    assert!((verdict["risk"].as_f64().unwrap() - f64::from(report.risk)).abs() < 1e-4);
    assert!(!server.log().contains("Zanzibar"));
    assert_eq!(server.metric("flagged_answers_total").await, 1.0);
    assert_eq!(server.metric("answer_risk_sum").await as f32, report.risk);
}

#[tokio::test]
async fn a_cancelled_call_has_a_verdict_on_what_had_settled() {
    let server = Server::tiny(&[("log_format", "json")]).await;
    let report = server.call(&with_id("left")).await.exchange(SENTENCE).await;
    server.await_metric("streams_open", |open| open == 0.0).await;
    let [verdict] = verdicts(&server).await.try_into().unwrap();
    assert_eq!([&verdict["outcome"], &verdict["reason"]], ["cancelled", "client"]);
    assert_eq!(verdict["settled_bytes"], report.settled_bytes);
    assert_eq!(server.metric("answer_risk_count").await, 0.0);
}

#[tokio::test]
async fn a_request_id_cannot_forge_a_line_or_steer_a_terminal() {
    for format in ["text", "json"] {
        let server = Server::tiny(&[("log_format", format)]).await;
        let lines = server.log().lines().count();
        server.check(&with_id("a\"\r\nINFO forged\u{1b}[2J"), "").await.unwrap();
        assert_eq!(logged_verdict(&server).await.lines().count(), lines + 1);
        assert!(!server.log().contains(['\r', '\u{1b}']));
    }
}

#[test]
fn a_failed_start_is_json_too() {
    let mut command = spanwatch();
    command.env("SPANWATCH_LOG_FORMAT", "json").args(["serve", "--model", "./missing"]);
    let output = command.output().unwrap();
    let lines = serde_json::Deserializer::from_slice(&output.stderr).into_iter::<Value>();
    let last = lines.map(Result::unwrap).last().unwrap();
    assert!(last["cause"].as_str().unwrap().contains("./missing"), "{last}");
    assert_eq!(output.status.code(), Some(1));
}

#[tokio::test]
async fn provisional_spans_are_counted_by_what_became_of_them() {
    let server = Server::tiny(&[]).await;
    let mut call = server.call(&scoring("a")).await;
    for word in words(&"in a 1931 the day x bridge er a 19 in the q. ".repeat(8)) {
        call.exchange(word).await;
    }
    let last = call.finish().await.unwrap();
    let drafts = call.reports.iter().flat_map(|report| &report.spans).filter(|span| !span.settled);
    let (kept, gone): (Vec<_>, Vec<_>) = drafts.partition(|draft| {
        last.spans.iter().any(|span| span.start < draft.end && draft.start < span.end)
    });
    for (fate, drafts) in [("confirmed", kept), ("retracted", gone)] {
        let count = server.metric(&format!(r#"provisional_spans_total{{fate="{fate}"}}"#)).await;
        assert!((1.0..=drafts.len() as f64).contains(&count), "{count} {fate} of {}", drafts.len());
    }
    assert_eq!(server.metric("settle_lag_seconds_count").await, 9.0);
}

#[tokio::test]
async fn the_docs_list_exactly_the_metrics_that_are_exported() {
    let server = Server::tiny(&[]).await;
    server.call(&scoring("")).await.exchange(SENTENCE).await;
    assert_eq!(server.metric("report_lag_seconds_count").await, 1.0);
    let candidate = Tiny::new();
    server.load(LoadModelRequest::new("candidate", candidate.source())).await.unwrap();
    server.admin().await.shadow_model(ShadowModelRequest::new("candidate", 1.0)).await.unwrap();

    let (_, page) = server.get("/metrics").await;
    let after = |text: &'_ str, prefix: &str, end: char| -> BTreeSet<String> {
        let lines = text.lines().filter_map(|line| line.strip_prefix(prefix));
        lines.map(|rest| rest.split(end).next().unwrap().to_owned()).collect()
    };
    let mut sections = include_str!("../../docs/reference.md").split("\n## ");
    let metrics = sections.find(|section| section.starts_with("Metrics")).unwrap();
    let documented = after(metrics, "| `spanwatch_", '`');
    assert_eq!(after(&page, "# TYPE spanwatch_", ' '), documented);
    assert_eq!(after(&page, "# HELP spanwatch_", ' '), documented);
}
