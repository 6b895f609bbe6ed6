use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const STREAM: &str = "text/event-stream; charset=utf-8";

fn split(mut splitter: Splitter, pieces: &[&[u8]]) -> Vec<Frame> {
    let mut frames: Vec<_> = pieces.iter().flat_map(|piece| splitter.push(piece)).collect();
    frames.extend(splitter.finish());
    let raw: Vec<_> = frames.iter().flat_map(|frame| frame.raw.clone()).collect();
    assert_eq!(raw, pieces.concat());
    frames
}

#[test]
fn a_stream_gives_the_same_events_wherever_it_is_split() {
    let expected = [
        Event::Json { name: Some("one".into()), payload: json!({ "text": "桥🔭" }) },
        Event::Json { name: None, payload: json!([1, 2]) },
        Event::NotJson,
        Event::Done,
    ];
    let body = "\u{feff}: hi\n\nevent: one\ndata:{\"text\": \"桥🔭\"}\n\n\nretry: 5\ndata: [1,\n: hi\n\
                data: 2]\n\ndata: {\n\ndata: [DONE]";
    for line_end in ["\n", "\r\n", "\r"] {
        let body = body.replace('\n', line_end).into_bytes();
        let halves = (0..body.len()).map(|byte| vec![&body[..byte], &body[byte..]]);
        for pieces in halves.chain([body.chunks(1).collect()]) {
            let frames = split(Splitter::new(STREAM, 100).unwrap(), &pieces);
            let events = frames.into_iter().map(|frame| frame.event);
            assert_eq!(
                events.filter(|event| *event != Event::Filler).collect::<Vec<_>>(),
                expected
            );
        }
    }
}

#[test]
fn no_byte_of_a_whole_event_or_comment_waits_for_the_next() {
    for piece in [": hi\n\n", ": hi\r\n\r\n", "data: 1\r\n\r\n"] {
        let frames = Splitter::new(STREAM, 100).unwrap().push(piece.as_bytes());
        assert_eq!(frames.iter().map(|frame| frame.raw.len()).sum::<usize>(), piece.len());
    }
}

#[test]
fn nothing_is_read_or_kept_past_the_limit() {
    for content_type in [STREAM, "Application/JSON"] {
        let pieces: [&[u8]; 3] = [b"data: 12", b"345\n\n", b"1"];
        let frames = split(Splitter::new(content_type, 10).unwrap(), &pieces);
        assert_eq!(frames.len(), 2);
        assert!(frames.iter().all(|frame| frame.event == Event::TooLong));
    }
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
        let first = [json!({ "choices": [{ "delta": {} }] }), json!({ "type": "message" }), json!({ "object": "response" })];
        for mut format in first.iter().map(|payload| recognize(payload).unwrap()) {
            for mut payload in payloads.clone() {
                Evidence::read(&json!({ "input": payload }), true).unwrap();
                format.endings(&payload);
                let cut: Vec<_> = format.texts(&mut payload).into_iter().map(|(place, text)| {
                    text.clear();
                    place
                }).collect();
                format.mend(&mut payload, &cut);
                prop_assert!(format.texts(&mut payload).iter().all(|(_, text)| text.is_empty()));
                format.note_sent(&payload);
            }
            prop_assert!(!format.filtered_ending().is_empty());
        }
    }
}
