//! What an OpenTelemetry collector gets, and what it does not.

use std::collections::BTreeMap;
use std::net::TcpListener;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use serde_json::json;
use spanwatch::proto::CheckRequest;

use crate::support::collector::Collector;
use crate::support::lab::Llm;
use crate::support::review::{CaptureFile, http, request};
use crate::support::{Server, Tiny, spanwatch};

const ANSWER: &str = "the bridge in Zanzibar";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PARENT: &str = "00-01010101010101010101010101010101-0202020202020202-01";

fn attributes(pairs: &[KeyValue]) -> BTreeMap<&str, String> {
    let text = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
        Value::StringValue(text) => text,
        Value::DoubleValue(number) => format!("{number:.3}"),
        other => panic!("{other:?}"),
    };
    pairs.iter().map(|pair| (&*pair.key, text(pair))).collect()
}

/// A server sends what it still has when it stops.
async fn stop(server: &mut Server) {
    server.signal("TERM");
    assert_eq!(server.exit_code().await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_in_gives_a_span_under_its_caller_and_no_text_is_left_anywhere() {
    let (model, llm) = (Tiny::new(), Llm::start(|_, _| Llm::reply(ANSWER, "stop")).await);
    for protocol in ["http/protobuf", "grpc"] {
        let ((collector, url), home, mut command) =
            (Collector::start().await, CaptureFile::new(), spanwatch());
        command
            .env(ENDPOINT, url)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("NO_PROXY", "*");
        command.env("OTEL_BSP_SCHEDULE_DELAY", "10").env("OTEL_BLRP_SCHEDULE_DELAY", "10");
        command.env("SPANWATCH_UPSTREAM", &llm.url).env("SPANWATCH_PROXY_LISTEN", "127.0.0.1:0");
        command.env("SPANWATCH_LOG_LEVEL", "trace").current_dir(&home.0);
        command.env("HOME", home.0.path()).env("TMPDIR", home.0.path());
        let server = Server::start_with(command, &["--model", &model.source()], "ready").await;

        let mut call = tonic::Request::new(CheckRequest::new(request("grpc", true), ANSWER));
        call.metadata_mut().insert("traceparent", PARENT.parse().unwrap());
        let report = server.client().await.check(call).await.unwrap().into_inner().report.unwrap();
        let chat = json!({ "messages": [{ "role": "user", "content": ANSWER }] });
        for (url, body) in [
            (format!("{}/v1/check", server.http), json!({ "answer": ANSWER, "model": "absent" })),
            (format!("{}/v1/chat/completions", server.proxy), chat),
        ] {
            let post = http().post(format!("http://{url}")).header("traceparent", PARENT);
            post.json(&body).send().await.unwrap().text().await.unwrap();
        }
        let (spans, events) = (&collector.spans, &collector.events);
        server.until(async || [spans.lock().len(), events.lock().len()] == [3, 3]).await;

        let (spans, events) = (spans.lock().clone(), events.lock().clone());
        for (span, event) in spans.iter().zip(&events) {
            assert_eq!([&span.trace_id, &event.trace_id], [&[1; 16]; 2]);
            assert_eq!([&span.parent_span_id, &event.span_id], [&[2; 8]; 2]);
            assert_eq!(event.event_name, "gen_ai.evaluation.result");
            assert_eq!(attributes(&span.attributes), attributes(&event.attributes));
        }
        let [flagged, failed, proxied] = [0, 1, 2].map(|it| attributes(&spans[it].attributes));
        assert_eq!(flagged["gen_ai.evaluation.score.label"], "flagged");
        let risk: f32 = flagged["gen_ai.evaluation.score.value"].parse().unwrap();
        assert!((risk - report.risk).abs() < 1e-3);
        assert_eq!(
            [&failed["gen_ai.evaluation.score.label"], &failed["error.type"]],
            ["unchecked", "unknown_model"]
        );
        assert_eq!(
            [&flagged["spanwatch.route"], &proxied["spanwatch.route"]],
            ["direct", "default"]
        );
        assert!(!(collector.dump() + &server.log()).contains("Zanzibar"));
        assert_eq!(home.0.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn variables_add_the_flagged_text_or_switch_a_signal_off() {
    for (variable, value, counts) in [
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True", [1, 1]),
        ("OTEL_LOGS_EXPORTER", "none", [1, 0]),
        ("OTEL_SDK_DISABLED", "true", [0, 0]),
    ] {
        let (collector, url) = Collector::start().await;
        let mut server =
            Server::tiny(&[(ENDPOINT, &url), ("NO_PROXY", "*"), (variable, value)]).await;
        server.check(&request("a", true), ANSWER).await.unwrap();
        stop(&mut server).await;
        assert_eq!([collector.spans.lock().len(), collector.events.lock().len()], counts);
        assert_eq!(collector.dump().contains("Zanzibar"), variable.ends_with("CONTENT"));
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    // Whatever waited for an export would outlast the test's own limits.
    let mut server = Server::tiny(&[
        (ENDPOINT, &url),
        ("NO_PROXY", "*"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_SCHEDULE_DELAY", "1"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "4"),
    ])
    .await;
    for _ in 0..50 {
        server.check(&request("a", true), ANSWER).await.unwrap();
    }
    stop(&mut server).await;
}
