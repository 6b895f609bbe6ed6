//! Anthropic's Messages. The text blocks are one answer, since citations cut a sentence into
//! several.

use serde_json::{Value, json};

use super::json::{self, end_list, kind, list, number, pick, set, string};
use super::transcript::Transcript;
use super::unknown::holds_text;
use super::{Event, Format, Place, Text};

const FILTERED: &str = "refusal";
const ENVELOPE: [&str; 3] = ["id", "model", "usage"];

#[derive(Default)]
pub struct Messages {
    transcript: Transcript,
    envelope: Value,
    sent: Sent,
}

#[derive(Default)]
struct Sent {
    has_started: bool,
    blocks: u64,
    open_block: Option<u64>,
}

pub fn owns(payload: &Value) -> bool {
    matches!(kind(payload), "message" | "message_start")
        || kind(payload).starts_with("content_block")
}

impl Messages {
    fn read_message(&mut self, message: &Value, events: &mut Vec<Event>) {
        self.envelope = pick(message, &ENVELOPE, json!({}));
        self.transcript.add_text(Place::default(), string(message, "content"), events);
        for (index, block) in (0..).zip(list(message, "content")) {
            self.read_block(Place::of_block(index), block, events);
            self.end_block(Place::of_block(index), events);
        }
    }

    fn read_block(&mut self, place: Place, block: &Value, events: &mut Vec<Event>) {
        match kind(block) {
            "text" => self.transcript.add_text(place, string(block, "text"), events),
            "tool_use" => {
                // A stream starts with an empty input, and sends the real one in deltas.
                let input = Some(&block["input"]).filter(|input| **input != json!({}));
                let arguments = input.map(json::text).unwrap_or_default();
                self.transcript.add_call(place, string(block, "name"), &arguments, events);
            }
            // The provider's own tools, and their results.
            other if other.contains("tool") => events.push(Event::Break(0)),
            _ => events.extend(holds_text(block).then_some(Event::Unknown)),
        }
    }

    fn read_delta(&mut self, place: Place, delta: &Value, events: &mut Vec<Event>) {
        match kind(delta) {
            "text_delta" => self.transcript.add_text(place, string(delta, "text"), events),
            "input_json_delta" if self.transcript.has_call(place) => {
                self.transcript.add_call(place, "", string(delta, "partial_json"), events);
            }
            "input_json_delta" => {}
            _ => events.extend(holds_text(delta).then_some(Event::Unknown)),
        }
    }

    fn end_block(&self, place: Place, events: &mut Vec<Event>) {
        events.extend(self.transcript.has_call(place).then_some(Event::CallEnd(place)));
    }

    fn message(&self, stop_reason: Option<&str>) -> Value {
        let own = json!({
            "id": "", "type": "message", "role": "assistant", "model": "", "content": [],
            "stop_reason": stop_reason, "stop_sequence": null,
            "usage": { "input_tokens": 0, "output_tokens": 0 },
        });
        pick(&self.envelope, &ENVELOPE, own)
    }

    /// The events after which the message has started, and no block is open.
    fn between_blocks(&self) -> Vec<Value> {
        let start = || json!({ "type": "message_start", "message": self.message(None) });
        let stop = |index| json!({ "type": "content_block_stop", "index": index });
        let events = [(!self.sent.has_started).then(start), self.sent.open_block.map(stop)];
        events.into_iter().flatten().collect()
    }
}

impl Format for Messages {
    fn read(&mut self, payload: &Value) -> Vec<Event> {
        let (mut events, place) = (Vec::new(), Place::of_block(number(payload, "index")));
        match kind(payload) {
            "message" => self.read_message(payload, &mut events),
            "message_start" => self.read_message(&payload["message"], &mut events),
            "content_block_start" => self.read_block(place, &payload["content_block"], &mut events),
            "content_block_delta" => self.read_delta(place, &payload["delta"], &mut events),
            "content_block_stop" => self.end_block(place, &mut events),
            "message_delta" | "message_stop" => events.push(Event::End(0)),
            _ => events.extend(holds_text(payload).then_some(Event::Unknown)),
        }
        events
    }

    fn note_sent(&mut self, event: &Value) {
        let (sent, index) = (&mut self.sent, number(event, "index"));
        match kind(event) {
            "message_start" => sent.has_started = true,
            "content_block_start" => {
                (sent.open_block, sent.blocks) = (Some(index), index.saturating_add(1));
            }
            "content_block_stop" => sent.open_block = None,
            _ => {}
        }
    }

    fn write_text(&mut self, Text { place, text }: &Text) -> Vec<Value> {
        let (mut events, mut index) = (Vec::new(), place.index);
        if self.sent.open_block != Some(index) {
            (events, index) = (self.between_blocks(), self.sent.blocks);
            let block = json!({ "type": "text", "text": "" });
            events.push(
                json!({ "type": "content_block_start", "index": index, "content_block": block }),
            );
        }
        let delta = json!({ "type": "text_delta", "text": text });
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        events.iter().for_each(|event| self.note_sent(event));
        events
    }

    fn write_filtered(&mut self) -> Vec<Value> {
        let reason = json!({
            "type": "message_delta",
            "delta": { "stop_reason": FILTERED, "stop_sequence": null },
            "usage": { "output_tokens": number(&self.envelope["usage"], "output_tokens") },
        });
        [self.between_blocks(), vec![reason, json!({ "type": "message_stop" })]].concat()
    }

    fn cut(&self, whole: &mut Value, Text { place, text }: &Text) {
        let is_call = self.transcript.has_call(*place);
        let last = (!is_call).then(|| json!({ "type": "text", "text": text }));
        end_list(whole, "content", place.index, last);
        set(whole, "stop_reason", FILTERED);
        set(whole, "stop_sequence", Value::Null);
    }

    fn blank(&self) -> Value {
        self.message(Some(FILTERED))
    }
}
