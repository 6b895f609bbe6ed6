//! Responses as real providers write them.

use std::time::Duration;

use serde_json::{Value, json};

use super::gateway::{BYTE_LIMIT, enforce, fail_closed, grounded, head, relay, request, run};
use super::provider::{APIS, Block, body, error, payloads, stream, text};
use super::{FAITHFUL, FIRST, FLAWED};
use crate::chat::Api;
use crate::policy::ResponseHead;

fn each_shape() -> impl Iterator<Item = (Api, bool)> {
    APIS.into_iter().flat_map(|api| [(api, true), (api, false)])
}

/// The faithful answer arrives byte for byte, and the flawed one ends before its second sentence.
#[track_caller]
fn assert_told_apart(api: Api, write: impl Fn(&str) -> String) {
    let faithful = relay(grounded(api, &fail_closed()), &write(FAITHFUL));
    assert_eq!((faithful.client.raw, faithful.counted), (write(FAITHFUL), vec!["clean".into()]));
    let flawed = relay(grounded(api, &fail_closed()), &write(FLAWED));
    let (client, counted) = (flawed.client, flawed.counted);
    let text = client.final_text.as_ref().unwrap_or(&client.text);
    assert!(
        text.ends_with(FIRST) && client.is_filtered && counted == ["blocked"],
        "{client:?} {counted:?}"
    );
    assert!(!client.raw.contains("Mondays"), "{client:?}");
}

#[test]
fn reasoning_between_tags_is_no_answer() {
    for (api, is_stream) in each_shape() {
        let write = |answer: &str| {
            body(api, is_stream, &[text(&format!("<think>From 1952?</think>{answer}"))])
        };
        assert_told_apart(api, write);
        let outcome = relay(grounded(api, &fail_closed()), &write(""));
        assert_eq!((outcome.client.raw, outcome.counted), (write(""), vec!["no_text".into()]));
    }
}

#[test]
fn blocks_and_parts_are_one_answer_however_many_there_are() {
    for (api, is_stream) in each_shape() {
        let each_character =
            |answer: &str| Vec::from_iter(answer.split_inclusive(|_| true).map(text));
        assert_told_apart(api, |answer| body(api, is_stream, &each_character(answer)));
        let outcome =
            relay(grounded(api, &enforce()), &body(api, is_stream, &each_character(FAITHFUL)));
        assert_eq!(outcome.scored, FAITHFUL);
    }
}

#[test]
fn text_after_any_number_of_tool_calls_is_checked() {
    for api in [Api::Responses, Api::Messages] {
        let step = |number| [text(&format!("Step {number} is done. ")), Block::Call("{}".into())];
        let steps = Vec::from_iter((0..40).flat_map(step));
        assert_told_apart(api, |answer| body(api, true, &[&steps[..], &[text(answer)]].concat()));
    }
}

#[test]
fn a_responses_text_is_checked_in_whichever_event_first_has_it() {
    for left_out in
        [&["delta"][..], &["delta", "text.done"], &["delta", "done"], &["output", "content"]]
    {
        assert_told_apart(Api::Responses, |answer| {
            let (mut events, _) = payloads(Api::Responses, &[text(answer)]);
            events.retain(|event| {
                !left_out.iter().any(|name| event["type"].as_str().unwrap().contains(name))
            });
            stream(&events)
        });
    }
}

#[test]
fn a_last_event_with_another_text_than_the_deltas_is_checked_too() {
    let (mut events, _) = payloads(Api::Responses, &[text(FAITHFUL)]);
    *events.last_mut().unwrap() = payloads(Api::Responses, &[text(FLAWED)]).0.pop().unwrap();
    let client = relay(grounded(Api::Responses, &enforce()), &stream(&events)).client;
    assert!(client.is_filtered && !client.raw.contains("1952"), "{client:?}");
}

#[test]
fn a_bridge_may_put_output_text_into_a_reasoning_item_and_number_items_anew() {
    let part = json!({ "type": "output_text", "text": "Maybe it dates from 1952?" });
    let item = json!({ "type": "reasoning", "id": "rs_1", "content": [part] });
    let (mut events, mut whole) = payloads(Api::Responses, &[text(FAITHFUL)]);
    whole["output"].as_array_mut().unwrap().insert(0, item.clone());
    events.last_mut().unwrap()["response"] = whole.clone();
    events.insert(1, json!({ "type": "response.output_item.added", "item": item }));
    events.insert(
        2,
        json!({ "type": "response.output_text.delta", "item_id": "rs_1", "delta": "1952" }),
    );
    for body in [stream(&events), whole.to_string()] {
        let outcome = relay(grounded(Api::Responses, &fail_closed()), &body);
        assert_eq!((outcome.client.raw, outcome.scored), (body, FAITHFUL.into()));
    }
}

#[test]
fn a_message_beside_a_delta_is_read_once() {
    let whole =
        |message: Value| json!({ "choices": [{ "delta": {}, "message": message }] }).to_string();
    assert_told_apart(Api::Completions, |answer| whole(json!({ "content": answer })));
    assert_told_apart(Api::Completions, |answer| {
        let thinking =
            json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "In 1952?" }] });
        whole(json!({ "content": [thinking, { "type": "text", "text": answer }] }))
    });
    let mut so_far = String::new();
    let chunks = FAITHFUL.split_inclusive(' ').map(|word| {
        so_far.push_str(word);
        json!({ "choices": [{ "delta": { "content": word }, "message": { "content": so_far } }] })
    });
    assert_eq!(
        relay(grounded(Api::Completions, &enforce()), &stream(&Vec::from_iter(chunks))).scored,
        FAITHFUL
    );
}

#[test]
fn text_in_an_unknown_place_is_unchecked_and_fails_closed() {
    let choice = |choice| json!({ "choices": [choice] });
    for (api, payload) in [
        (
            Api::Completions,
            choice(json!({ "message": { "content": null, "audio": { "transcript": FLAWED } } })),
        ),
        (
            Api::Completions,
            choice(json!({ "message": { "content": [{ "type": "poem", "lines": [FLAWED] }] } })),
        ),
        (Api::Completions, choice(json!({ "delta": {}, "text": "1952" }))),
        (
            Api::Completions,
            json!({ "candidates": [{ "content": { "parts": [{ "text": FLAWED }] } }] }),
        ),
        (Api::Responses, json!({ "object": "response", "output": [], "output_text": FLAWED })),
        (Api::Responses, json!({ "type": "response.audio.transcript.delta", "delta": "1952" })),
        (
            Api::Messages,
            json!({ "type": "message", "content": [{ "type": "aside", "text": FLAWED }] }),
        ),
    ] {
        for body in [payload.to_string(), stream(&[payload])] {
            let open = relay(grounded(api, &enforce()), &body);
            assert_eq!(
                (&open.client.raw, open.counted),
                (&body, vec!["unchecked".into(), "format".into()])
            );
            let closed = relay(grounded(api, &fail_closed()), &body).client;
            assert!(closed.is_filtered && !closed.raw.contains("1952"), "{closed:?}");
        }
    }
}

#[test]
fn a_body_that_is_too_long_or_compressed_fails_closed() {
    for (api, is_stream) in each_shape() {
        let long = body(api, is_stream, &[Block::Text(vec![FAITHFUL.repeat(BYTE_LIMIT / 50)])]);
        let outcome = relay(grounded(api, &fail_closed()), &long);
        assert!(outcome.client.is_filtered && outcome.client.text.is_empty());
        assert_eq!(outcome.counted, ["blocked", "too_long"]);
        assert_eq!(relay(grounded(api, &enforce()), &long).client.raw, long);

        let compressed = ResponseHead { is_compressed: true, ..head(is_stream) };
        let outcome =
            run(grounded(api, &fail_closed()), compressed, |gateway| gateway.push(b"1952"));
        assert!(outcome.client.is_filtered && !outcome.client.raw.contains("1952"));
        assert_eq!(outcome.counted, ["blocked", "compressed"]);
    }
}

#[test]
fn embeddings_pass_a_route_that_fails_closed() {
    let mut request = request(Api::Responses, &fail_closed(), &json!({ "texts": ["a b"] }));
    request.api = None;
    let body = json!({ "data": [0.5], "text": "a b" }).to_string();
    assert_eq!(relay(request, &body).client.raw, body);
}

#[test]
fn an_error_in_the_middle_of_a_sentence_arrives_as_that_error() {
    for api in APIS {
        let (mut events, _) = payloads(api, &[text(FLAWED)]);
        events.truncate(
            events.iter().position(|event| event.to_string().contains("1952")).unwrap() + 1,
        );
        *events.last_mut().unwrap() =
            events.last().unwrap().to_string().replace("1952. ", "1952").parse().unwrap();
        let mut failed = payloads(Api::Responses, &[text(FLAWED)]).0.pop().unwrap();
        (failed["type"], failed["response"]["error"]) =
            ("response.failed".into(), json!({ "code": "server_error" }));
        for error in [error(api)].into_iter().chain((api == Api::Responses).then_some(failed)) {
            let outcome =
                relay(grounded(api, &fail_closed()), &stream(&[&events[..], &[error]].concat()));
            let client = outcome.client;
            assert!(
                client.has_error && !client.is_filtered && !client.raw.contains("1952"),
                "{client:?}"
            );
            assert_eq!(
                (&client.text[..], outcome.counted),
                (FIRST, vec!["unchecked".into(), "upstream".into()])
            );
        }
    }
}

#[test]
fn only_a_code_fence_that_is_closed_lets_a_flag_pass() {
    for (api, is_stream) in each_shape() {
        let open = format!("{FIRST}\n```text\nIt was built in 1952.\nIt is closed on Mondays.\n");
        let passed = |answer: &str| {
            relay(grounded(api, &enforce()), &body(api, is_stream, &[text(answer)])).client.text
        };
        assert_eq!(passed(&open), FIRST);
        assert_eq!(passed(&format!("{open}```")), format!("{open}```"));
    }
}

#[test]
fn a_notes_offsets_index_its_own_part() {
    for api in [Api::Responses, Api::Messages] {
        for is_stream in [true, false] {
            let parts = ["<think>1952 é</think>Le phare: é 19", "52, puis 1952.", " C'est tout."];
            let body = body(api, is_stream, &parts.map(text));
            let mut notes =
                relay(grounded(api, &json!({ "policy": "annotate" })), &body).client.notes;
            notes.retain(|note| note["done"] == true);
            let marked = notes.iter().zip(parts).map(|(note, part)| {
                assert_eq!(note["settled_bytes"], part.len());
                Vec::from_iter(note["spans"].as_array().unwrap().iter().map(|span| {
                    let [start, end] =
                        ["start", "end"].map(|key| span[key].as_u64().unwrap() as usize);
                    String::from_iter(part.chars().take(end).skip(start))
                }))
            });
            assert_eq!(Vec::from_iter(marked), [&["19"][..], &["52", "1952"], &[]]);
        }
    }
}

#[test]
fn an_edit_changes_no_number() {
    let blocks = [Block::Call(r#"{"n": 777}"#.into()), text(FLAWED)];
    let body = body(Api::Messages, false, &blocks).replace("777", "12345678901234567890123");
    for policy in ["annotate", "enforce"] {
        let raw = relay(grounded(Api::Messages, &json!({ "policy": policy })), &body).client.raw;
        assert!(raw != body && raw.contains(":12345678901234567890123}"), "{raw}");
    }
}

#[test]
fn the_deadline_counts_only_the_wait_for_the_model() {
    let (events, _) = payloads(Api::Completions, &[text(FAITHFUL)]);
    let outcome = run(grounded(Api::Completions, &enforce()), head(true), |gateway| {
        gateway.push(stream(&events[..9]).as_bytes());
        gateway.score();
        gateway.wait(Duration::from_secs(60));
        gateway.push(stream(&events[9..]).as_bytes());
        gateway.wait(Duration::from_millis(4999));
        assert!(FIRST.starts_with(gateway.sent().text.trim()));
        gateway.wait(Duration::from_millis(1));
        assert_eq!(gateway.sent().text, FAITHFUL);
    });
    assert_eq!(outcome.counted, ["unchecked", "deadline"]);
}

#[test]
fn a_background_request_is_unchecked_and_its_fetched_answer_fails_closed() {
    let background =
        request(Api::Responses, &fail_closed(), &json!({ "input": "Hi", "background": true }));
    let queued = json!({ "object": "response", "status": "queued", "output": [] }).to_string();
    let outcome = relay(background, &queued);
    assert_eq!(
        (outcome.client.raw, outcome.counted),
        (queued, vec!["unchecked".into(), "background".into()])
    );

    let fetch = request(Api::Responses, &fail_closed(), &Value::Null);
    let outcome = run(fetch, head(false), |gateway| {
        gateway.push(body(Api::Responses, false, &[text(FAITHFUL)]).as_bytes());
        gateway.end();
    });
    assert!(outcome.client.is_filtered && outcome.client.text.is_empty());
    assert_eq!(outcome.counted, ["blocked", "request"]);
}
