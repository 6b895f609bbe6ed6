//! Goes on with a stream that is being cut short. Its last event repeats the response, so this
//! keeps what the client has been sent.

use std::mem;

use serde_json::{Value, json};

use super::{mark_filtered, text_part};
use crate::chat::Text;
use crate::chat::json::{kind, list, number, set, string};

#[derive(Default)]
pub struct Writer {
    /// Null until the stream has started.
    response: Value,
    done_items: Vec<Value>,
    /// With its index.
    open_item: Option<(u64, Value)>,
    next_sequence_number: u64,
    events: Vec<Value>,
}

impl Writer {
    pub fn note_sent(&mut self, event: &Value) {
        let number_sent = event["sequence_number"].as_u64().unwrap_or(self.next_sequence_number);
        self.next_sequence_number = number_sent.saturating_add(1);
        let parts = self.open_item.as_mut().and_then(|(_, item)| item.get_mut("content"));
        match (kind(event).trim_start_matches("response."), parts.and_then(Value::as_array_mut)) {
            ("created", _) => self.response = event["response"].clone(),
            ("output_item.added", _) => {
                self.open_item = Some((number(event, "output_index"), event["item"].clone()));
            }
            ("output_item.done", _) => {
                self.open_item = None;
                self.done_items.push(event["item"].clone());
            }
            ("content_part.added", Some(parts)) => parts.push(event["part"].clone()),
            (name @ ("output_text.delta" | "output_text.done"), Some(parts)) => {
                match parts.last_mut().and_then(|part| part.get_mut("text")) {
                    Some(Value::String(text)) if name.ends_with("delta") => {
                        text.push_str(string(event, "delta"));
                    }
                    Some(text) => *text = event["text"].clone(),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// Does nothing if the stream has started.
    pub fn start(&mut self, response: Value) {
        if self.response.is_null() {
            self.write("created", json!({ "response": response }));
        }
    }

    pub fn add_text(&mut self, Text { place, text }: &Text) {
        let is_open = |(index, item): &(u64, Value)| {
            *index == place.index && kind(item) == "message" && item["content"].is_array()
        };
        if !self.open_item.as_ref().is_some_and(is_open) {
            self.end_item();
            let index = self.done_items.len();
            let item = json!({
                "type": "message", "id": format!("msg_{index}"), "role": "assistant",
                "status": "in_progress", "content": [],
            });
            self.write("output_item.added", json!({ "output_index": index, "item": item }));
        }
        let parts = self.parts().len() as u64;
        if parts <= place.content_index.unwrap_or_default() {
            self.write_at(parts, "content_part.added", json!({ "part": text_part("") }));
        }
        let last = (self.parts().len() as u64).saturating_sub(1);
        self.write_at(last, "output_text.delta", json!({ "delta": text, "logprobs": [] }));
    }

    pub fn end_filtered(&mut self) {
        self.end_item();
        let mut response = self.response.clone();
        set(&mut response, "output", self.done_items.clone());
        mark_filtered(&mut response);
        self.write("incomplete", json!({ "response": response }));
    }

    pub fn take_events(&mut self) -> Vec<Value> {
        mem::take(&mut self.events)
    }

    fn end_item(&mut self) {
        let Some((index, mut item)) = self.open_item.clone() else { return };
        if let Some((last, part)) = (0..).zip(list(&item, "content")).last()
            && kind(part) == "output_text"
        {
            self.write_at(
                last,
                "output_text.done",
                json!({ "text": part["text"], "logprobs": [] }),
            );
            self.write_at(last, "content_part.done", json!({ "part": part }));
        }
        set(&mut item, "status", "incomplete");
        self.write("output_item.done", json!({ "output_index": index, "item": item }));
    }

    fn parts(&self) -> &[Value] {
        self.open_item.as_ref().map_or(&[], |(_, item)| list(item, "content"))
    }

    /// Writes an event about a part of the open item.
    fn write_at(&mut self, content_index: u64, name: &str, mut event: Value) {
        if let Some((index, item)) = &self.open_item {
            set(&mut event, "item_id", item["id"].clone());
            set(&mut event, "output_index", *index);
            set(&mut event, "content_index", content_index);
            self.write(name, event);
        }
    }

    fn write(&mut self, name: &str, mut event: Value) {
        set(&mut event, "type", format!("response.{name}"));
        set(&mut event, "sequence_number", self.next_sequence_number);
        self.note_sent(&event);
        self.events.push(event);
    }
}
