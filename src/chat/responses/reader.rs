//! Reads a response, or its stream. A text may come in any of five kinds of event.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::is_whole;
use crate::chat::json::{self, kind, list, number, string};
use crate::chat::transcript::Transcript;
use crate::chat::unknown::holds_text;
use crate::chat::{Event, Place};

/// The calls that the client runs, each with the field that has its arguments.
const CALLS: [(&str, &str); 6] = [
    ("function_call", "arguments"),
    ("custom_tool_call", "input"),
    ("shell_call", "action"),
    ("local_shell_call", "action"),
    ("computer_call", "action"),
    ("apply_patch_call", "operation"),
];

#[derive(Default)]
pub struct Reader {
    transcript: Transcript,
    /// Bridges from other APIs write `output_text` into reasoning items. An item with no id is known
    /// by its index.
    reasoning_items: BTreeSet<String>,
    /// What earlier payloads have said, while a payload that repeats all items is being read.
    /// Bridges number those items anew.
    repeated: HashSet<String>,
    has_text: bool,
    events: Vec<Event>,
}

fn part_place(index: u64, content_index: u64) -> Place {
    Place { content_index: Some(content_index), ..Place::of_block(index) }
}

fn item_key(id: &str, index: u64) -> String {
    if id.is_empty() { index.to_string() } else { id.into() }
}

/// Whether an item or an event belongs to a tool.
fn is_of_tool(kind: &str) -> bool {
    kind.contains("_call") || kind.contains("mcp_")
}

impl Reader {
    pub fn read(&mut self, payload: &Value) -> Vec<Event> {
        if is_whole(payload) {
            self.read_response(payload);
        } else {
            self.read_event(payload);
        }
        self.has_text |= self.events.iter().any(|event| matches!(event, Event::Text(_)));
        std::mem::take(&mut self.events)
    }

    fn read_event(&mut self, event: &Value) {
        let (index, events) = (number(event, "output_index"), &mut self.events);
        let (item, part) =
            (Place::of_block(index), part_place(index, number(event, "content_index")));
        let is_reasoning =
            self.reasoning_items.contains(&item_key(string(event, "item_id"), index));
        match kind(event).trim_start_matches("response.") {
            "output_item.added" => self.read_item(index, &event["item"]),
            "output_item.done" => {
                self.read_item(index, &event["item"]);
                self.end_item(index, &event["item"]);
            }
            "completed" | "incomplete" | "failed" => {
                self.read_response(&event["response"]);
                self.events.push(Event::End(0));
            }
            _ if event["response"].is_object() => self.read_response(&event["response"]),
            other if is_reasoning && other.starts_with("output_text") => {}
            other if is_reasoning && other.starts_with("content_part") => {}
            "output_text.delta" => self.transcript.add_text(part, string(event, "delta"), events),
            "output_text.done" => self.transcript.repeat_text(part, string(event, "text"), events),
            "content_part.added" | "content_part.done" => self.read_part(part, &event["part"]),
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.transcript.add_call(item, "", string(event, "delta"), events);
            }
            "function_call_arguments.done" => {
                self.transcript.repeat_call(item, "", string(event, "arguments"), events);
            }
            "custom_tool_call_input.done" => {
                self.transcript.repeat_call(item, "", string(event, "input"), events);
            }
            other if is_of_tool(other) => {}
            other => events
                .extend((other.contains("audio") || holds_text(event)).then_some(Event::Unknown)),
        }
    }

    fn read_response(&mut self, response: &Value) {
        if !list(response, "output").is_empty() {
            self.repeated = self.transcript.all();
        }
        for (index, item) in (0..).zip(list(response, "output")) {
            self.read_item(index, item);
            self.end_item(index, item);
        }
        self.repeated.clear();
        let has_text = self.has_text || self.events.iter().any(|it| matches!(it, Event::Text(_)));
        let is_only_copy = !has_text && !string(response, "output_text").is_empty();
        self.events.extend(is_only_copy.then_some(Event::Unknown));
    }

    fn read_item(&mut self, index: u64, item: &Value) {
        let key = item_key(string(item, "id"), index);
        self.reasoning_items.remove(&key);
        if let Some((_, field)) = CALLS.iter().find(|(call, _)| *call == kind(item)) {
            let (name, arguments) = (string(item, "name"), json::text(&item[field]));
            if !self.repeated.contains(arguments.trim()) {
                let place = Place::of_block(index);
                self.transcript.repeat_call(place, name, &arguments, &mut self.events);
            }
            return;
        }
        match kind(item) {
            "reasoning" => drop(self.reasoning_items.insert(key)),
            "message" => {
                self.repeat_text(part_place(index, 0), string(item, "content"));
                for (content_index, part) in (0..).zip(list(item, "content")) {
                    self.read_part(part_place(index, content_index), part);
                }
            }
            other if is_of_tool(other) => {}
            _ => self.events.extend(holds_text(item).then_some(Event::Unknown)),
        }
    }

    fn end_item(&mut self, index: u64, item: &Value) {
        let place = Place::of_block(index);
        self.events.extend(self.transcript.has_call(place).then_some(Event::CallEnd(place)));
        self.events.extend((kind(item) == "message").then_some(Event::Break(0)));
    }

    fn read_part(&mut self, place: Place, part: &Value) {
        match kind(part) {
            "output_text" | "text" => self.repeat_text(place, string(part, "text")),
            _ => self.events.extend(holds_text(part).then_some(Event::Unknown)),
        }
    }

    fn repeat_text(&mut self, place: Place, text: &str) {
        if !self.repeated.contains(text.trim()) {
            self.transcript.repeat_text(place, text, &mut self.events);
        }
    }
}
