//! The route option `tool_calls`.

use serde_json::{Value, json};

use super::gateway::{Outcome, head, relay, request, run};
use super::provider::{APIS, Block, body, payloads, stream, text};
use crate::chat::Api;
use crate::policy::ChatRequest;

const OPENING: &str = "I will cancel it now.";

/// It has no tool result yet, so its text is only observed.
fn asked(api: Api, mut route: Value) -> ChatRequest {
    route["tool_calls"] = true.into();
    request(
        api,
        &route,
        &json!({ "messages": [{ "role": "user", "content": "Cancel order A-4471." }] }),
    )
}

fn blocks(id: &str) -> [Block; 2] {
    [text(OPENING), Block::Call(format!(r#"{{"orders": [{{"id": "{id}"}}]}}"#))]
}

#[test]
fn an_invented_id_is_flagged_by_its_path_and_a_given_one_passes() {
    for (api, is_stream) in APIS.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let answer = |policy, id| {
            relay(asked(api, json!({ "policy": policy })), &body(api, is_stream, &blocks(id)))
        };
        let given = answer("enforce", "A-4471");
        assert_eq!(
            (given.client.raw, given.counted),
            (body(api, is_stream, &blocks("A-4471")), vec!["clean".into()])
        );

        for (policy, result) in
            [("observe", "flagged"), ("annotate", "flagged"), ("enforce", "blocked")]
        {
            let Outcome { client, counted, .. } = answer(policy, "A-4417");
            assert_eq!((&client.text[..], counted), (OPENING, vec![result.into()]));
            assert_eq!(
                [client.is_filtered, !client.raw.contains("4417")],
                [policy == "enforce"; 2]
            );
            let flags = client
                .notes
                .iter()
                .find(|note| note["tool_call"] == "f")
                .map(|note| &note["arguments"]);
            let expected = json!([{ "path": "$.orders[0].id", "kind": "id" }]);
            assert_eq!(flags, Some(&expected).filter(|_| policy != "observe"), "{client:?}");
        }
    }
}

#[test]
fn no_piece_of_a_call_is_released_before_it_is_whole() {
    for api in APIS {
        let (events, _) = payloads(api, &blocks("A-4471"));
        let last = events.iter().position(|event| event.to_string().contains("4471")).unwrap();
        run(asked(api, json!({ "policy": "enforce" })), head(true), |gateway| {
            gateway.push(stream(&events[..last]).as_bytes());
            assert!(gateway.sent().text == OPENING && !gateway.sent().raw.contains("orders"));
        });
    }
}

#[test]
fn broken_arguments_are_unchecked_and_fail_closed() {
    let body = body(Api::Completions, true, &[Block::Call(r#"{"id": "A-44"#.into())]);
    for (fail_closed, result) in [(false, "unchecked"), (true, "blocked")] {
        let route = json!({ "policy": "enforce", "fail_closed": fail_closed });
        assert_eq!(relay(asked(Api::Completions, route), &body).counted, [result, "format"]);
    }
}

#[test]
fn calls_that_share_an_index_are_told_apart_by_their_ids() {
    let call = |id: &str| {
        let function = json!({ "name": "f", "arguments": json!({ "id": id }).to_string() });
        json!({ "choices": [{ "delta": { "tool_calls": [{ "index": 0, "id": id, "function": function }] } }] })
    };
    let body = stream(&[call("A-4471"), call("a-4471"), "[DONE]".into()]);
    assert_eq!(
        relay(asked(Api::Completions, json!({ "policy": "enforce" })), &body).counted,
        ["clean"]
    );
}
