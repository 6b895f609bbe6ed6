//! OpenAI's Responses. The `output_text` parts of a message are one answer.

mod reader;
mod writer;

use serde_json::{Value, json};

use super::json::{end_list, kind, pick, remove, set};
use super::{Event, Format, Text};
use reader::Reader;
use writer::Writer;

const ENVELOPE: [&str; 7] =
    ["id", "created_at", "model", "parallel_tool_calls", "tool_choice", "tools", "metadata"];

#[derive(Default)]
pub struct Responses {
    reader: Reader,
    writer: Writer,
    /// From the first payload that describes the response.
    envelope: Value,
}

pub fn owns(payload: &Value) -> bool {
    is_whole(payload) || kind(payload).starts_with("response.")
}

fn is_whole(payload: &Value) -> bool {
    payload["object"] == "response"
}

fn text_part(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] })
}

fn mark_filtered(response: &mut Value) {
    set(response, "status", "incomplete");
    set(response, "incomplete_details", json!({ "reason": "content_filter" }));
}

impl Responses {
    /// The response before it has any output.
    fn empty(&self) -> Value {
        let own = json!({
            "id": "", "object": "response", "created_at": 0, "model": "", "status": "in_progress",
            "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        });
        pick(&self.envelope, &ENVELOPE, own)
    }
}

impl Format for Responses {
    fn read(&mut self, payload: &Value) -> Vec<Event> {
        let response = if is_whole(payload) { payload } else { &payload["response"] };
        if self.envelope.is_null() && response.is_object() {
            self.envelope = pick(response, &ENVELOPE, json!({}));
        }
        self.reader.read(payload)
    }

    fn note_sent(&mut self, event: &Value) {
        self.writer.note_sent(event);
    }

    fn write_text(&mut self, text: &Text) -> Vec<Value> {
        self.writer.start(self.empty());
        self.writer.add_text(text);
        self.writer.take_events()
    }

    fn write_filtered(&mut self) -> Vec<Value> {
        self.writer.start(self.empty());
        self.writer.end_filtered();
        self.writer.take_events()
    }

    fn cut(&self, whole: &mut Value, Text { place, text }: &Text) {
        // A place with no part is a tool call's, which is left out whole.
        let last = place.content_index.map(|part| {
            let mut item = whole["output"][place.index as usize].clone();
            end_list(&mut item, "content", part, Some(text_part(text)));
            set(&mut item, "status", "incomplete");
            item
        });
        end_list(whole, "output", place.index, last);
        // Some proxies copy the whole text here.
        remove(whole, &["output_text"]);
        mark_filtered(whole);
    }

    fn blank(&self) -> Value {
        let mut response = self.empty();
        mark_filtered(&mut response);
        response
    }
}
