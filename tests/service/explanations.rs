//! What format 3 of `spanwatch.json` adds to reports, on a tiny model.

use serde_json::{Value, json};
use spanwatch::proto::{Report, SpanKind, Start};

use crate::support::{Server, Shape, Tiny, flagged, scoring, stand_in, words};

const ANSWER: &str =
    "the bridge opened in 1931. a day is long, and 大桥 is in the way. the end is near";

fn explaining(more: Value) -> Tiny {
    let tiny = Tiny::shaped(Shape { has_kind_head: true, ..Shape::SMALLEST });
    tiny.edit_json("spanwatch.json", |manifest| {
        (manifest["format"], manifest["windows"]) = (json!(3), json!("aligned"));
        manifest["evidence_head"] = json!({ "layer": 1, "head": 1 });
        manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    });
    tiny
}

fn asking() -> Start {
    let mut start = scoring("when did the bridge open?");
    let context = ["", "大桥全长 is 1931 m. é is a letter in it.\n  the rest is a road.", " "];
    (start.context, start.evidence) = (context.map(String::from).into(), true);
    start
}

fn explanations(report: &Report) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    report.spans.iter().map(|span| (span.start, span.kind, span.evidence.clone())).collect()
}

#[tokio::test]
async fn settled_spans_name_a_part_of_the_request_however_the_answer_is_cut() {
    let (tiny, start) = (explaining(json!({})), asking());
    let server = Server::of(&tiny.source(), &[("dtype", "f32")]).await;
    let whole = server.check(&start, ANSWER).await.unwrap();
    assert!(whole.spans.len() > 2);
    for span in &whole.spans {
        let evidence = span.evidence.as_ref().unwrap();
        let entry = evidence.context.map_or(&start.prompt, |it| &start.context[it as usize]);
        let characters = entry.chars().take(evidence.end as usize).skip(evidence.start as usize);
        assert_eq!(String::from_iter(characters), evidence.text);
        assert_eq!(entry[evidence.start_byte as usize..evidence.end_byte as usize], evidence.text);
        assert_ne!(span.kind(), SpanKind::Unspecified);
    }

    let mut call = server.call(&start).await;
    for word in words(ANSWER) {
        let report = call.exchange(word).await;
        assert!(report.spans.iter().all(|span| span.evidence.is_some() == span.settled));
    }
    assert_eq!(explanations(&call.finish().await.unwrap()), explanations(&whole));
    let as_on_a_gpu = Server::of(&tiny.source(), &[stand_in()]).await;
    assert_eq!(
        explanations(&as_on_a_gpu.check(&start, ANSWER).await.unwrap()),
        explanations(&whole)
    );
}

#[tokio::test]
async fn evidence_needs_a_request_a_prompt_and_a_model_that_has_it() {
    let server = Server::of(&explaining(json!({})).source(), &[]).await;
    let (mut unasked, mut empty) = (asking(), Start::new(""));
    (unasked.evidence, empty.evidence) = (false, true);
    for start in [unasked, empty] {
        let spans = server.check(&start, ANSWER).await.unwrap().spans;
        assert!(!spans.is_empty() && spans.iter().all(|span| span.evidence.is_none()));
    }
    let report = Server::tiny(&[]).await.check(&asking(), ANSWER).await.unwrap();
    assert_eq!((report.threshold, report.block_threshold), (0.5, 0.9));
    let span = json!(report.spans[0]);
    assert!(span.get("kind").is_none() && span.get("evidence").is_none(), "{span}");
}

#[tokio::test]
async fn scores_are_calibrated_and_weak_flags_wait_until_they_settle() {
    let plain = Server::of(&explaining(json!({})).source(), &[]).await;
    let raw = plain.check(&asking(), ANSWER).await.unwrap();
    let calibrated = explaining(json!({
        "calibration": { "scale": 2.0, "bias": -0.5 },
        "threshold": 0.1, "provisional_threshold": 1.0, "block_threshold": 0.7,
    }));
    let server = Server::of(&calibrated.source(), &[]).await;
    let mut call = server.call(&asking()).await;
    for word in words(ANSWER) {
        assert!(call.exchange(word).await.spans.iter().all(|span| span.settled));
    }
    let report = call.finish().await.unwrap();
    assert!(!report.spans.is_empty());
    assert_eq!((report.threshold, report.block_threshold), (0.1, 0.7));
    let log_odds = |probability: f32| (probability / (1.0 - probability)).ln();
    for (token, raw) in report.tokens.iter().zip(&raw.tokens) {
        assert!(
            (log_odds(token.probability) - (2.0 * log_odds(raw.probability) - 0.5)).abs() < 0.01
        );
    }
}

#[tokio::test]
async fn a_provisional_flag_shows_once_two_updates_agree() {
    let tiny = explaining(json!({ "threshold": 0, "provisional_threshold": 0 }));
    let server = Server::of(&tiny.source(), &[]).await;
    let mut call = server.call(&asking()).await;
    assert_eq!(flagged(&call.exchange("the ").await), [""; 0]);
    assert_eq!(flagged(&call.exchange("bridge ").await), ["the bridge"]);
}
