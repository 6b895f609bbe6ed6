use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn split(mut splitter: Splitter, pieces: &[&[u8]]) -> Vec<Frame> {
    let mut frames: Vec<_> = pieces.iter().flat_map(|piece| splitter.push(piece)).collect();
    frames.extend(splitter.finish());
    let raw: Vec<_> = frames.iter().flat_map(|frame| frame.raw.clone()).collect();
    assert_eq!(raw, pieces.concat());
    frames
}

#[test]
fn a_stream_gives_the_same_events_wherever_it_is_split() {
    let json = |text: &str| Data::Json { text: text.into(), payload: json::parse(text).unwrap() };
    let expected = [
        (Some("one".into()), json("{\"text\": \"桥🔭\"}")),
        (None, json("[1,\n2]")),
        (None, Data::NotJson),
        (None, json("{\"bare\": 1}")),
        (None, Data::Done),
    ];
    let body = "\u{feff}: hi\n\nevent: one\ndata:{\"text\": \"桥🔭\"}\n\n\nretry: 5\ndata: [1,\n: hi\n\
                data: 2]\n\ndata: {\n\n{\"bare\": 1}\n\ndata: [DONE]";
    for line_end in ["\n", "\r\n", "\r"] {
        let body = body.replace('\n', line_end).into_bytes();
        let halves = (0..body.len()).map(|byte| vec![&body[..byte], &body[byte..]]);
        for pieces in halves.chain([body.chunks(1).collect()]) {
            let frames = split(Splitter::new(true, 100), &pieces);
            let events = frames.into_iter().map(|frame| (frame.name, frame.data));
            assert_eq!(
                events.filter(|(_, data)| *data != Data::Filler).collect::<Vec<_>>(),
                expected
            );
        }
    }
}

#[test]
fn no_byte_of_a_whole_event_or_comment_waits_for_the_next() {
    for piece in [": hi\n\n", ": hi\r\n\r\n", "data: 1\r\n\r\n"] {
        let frames = Splitter::new(true, 100).push(piece.as_bytes());
        assert_eq!(frames.iter().map(|frame| frame.raw.len()).sum::<usize>(), piece.len());
    }
}

#[test]
fn nothing_is_read_or_kept_past_the_limit() {
    for is_stream in [true, false] {
        let pieces: [&[u8]; 3] = [b"data: 12", b"345\n\n", b"1"];
        let frames = split(Splitter::new(is_stream, 10), &pieces);
        assert!(frames.iter().all(|frame| frame.data == Data::Skipped));
    }
}

#[test]
fn only_requests_that_get_answers_have_an_api() {
    for (method, path, api) in [
        ("POST", "/openai/deployments/a/chat/completions?api-version=1", Some(Api::Completions)),
        ("POST", "/v1/messages/", Some(Api::Messages)),
        ("GET", "/v1/responses/resp_1?stream=true", Some(Api::Responses)),
        ("GET", "/v1/responses/resp_1/input_items", None),
        ("GET", "/v1/messages/batches", None),
        ("POST", "/v1/messages/count_tokens", None),
        ("POST", "/v1/threads/thread_1/messages", None),
        ("DELETE", "/v1/responses/resp_1", None),
    ] {
        assert_eq!(Api::of_request(method, path), api, "{method} {path}");
    }
    let (chat, input) = (json!({ "messages": [] }), json!({ "input": "a" }));
    assert_eq!(Api::of_body(&chat, "/invoke"), Some(Api::Completions));
    assert_eq!(Api::of_body(&chat, "/v1/messages/count_tokens"), None);
    assert_eq!(Api::of_body(&input, "/v1/embeddings"), None);
}

/// JSON of the providers' own words, in any shape.
fn lookalike() -> impl Strategy<Value = Value> {
    let keys = "type|object|choices|delta|message|content|content_block|text|index|output|item|part\
                |response|finish_reason|output_index|sequence_number";
    let words = "text|output_text|text_delta|message|message_start|content_block_(start|delta|stop)\
                 |response(\\.(created|output_item\\.added|content_part\\.added|output_text\\.delta))?";
    let leaf = prop_oneof![
        4 => words.prop_map(Value::from),
        1 => prop::sample::select(vec![json!(null), json!(0), json!(u64::MAX), json!(-1)]),
    ];
    leaf.prop_recursive(4, 60, 8, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((keys, inner), 0..12).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_payloads_can_be_read_cut_and_ended(payloads in prop::collection::vec(lookalike(), 1..5)) {
        for mut format in [Api::Completions, Api::Responses, Api::Messages].map(Api::format) {
            for payload in &payloads {
                Evidence::read(&json!({ "input": payload }), true).unwrap();
                for event in format.read(payload) {
                    if let Event::Text(text) = event {
                        format.cut(&mut payload.clone(), &text);
                        prop_assert!(!format.write_text(&text).is_empty());
                    }
                }
                format.note_sent(payload);
            }
            prop_assert!(format.write_filtered().iter().chain([&format.blank()]).all(Value::is_object));
        }
    }
}
