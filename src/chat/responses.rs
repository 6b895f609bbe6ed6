//! OpenAI's Responses. Each `output_text` part of a message is an answer.

use serde_json::{Value, json};

use super::{
    Event, Format, Place, Texts, end_list_at, kind, list, list_mut, number, remove, set, string_mut,
};

const DELTA: &str = "response.output_text.delta";

/// The last event of a stream repeats the response, so this rebuilds it from what was sent.
#[derive(Default)]
pub struct Responses {
    response: Value,
    done_items: Vec<Value>,
    /// With its index.
    open_item: Option<(u64, Value)>,
    sequence_number: u64,
}

pub fn owns(payload: &Value) -> bool {
    is_whole(payload) || kind(payload).starts_with("response.")
}

fn is_whole(payload: &Value) -> bool {
    payload["object"] == "response"
}

fn place(event: &Value) -> Place {
    let (index, content_index) = (number(event, "output_index"), number(event, "content_index"));
    Place { index, content_index: Some(content_index) }
}

fn item_texts((index, item): (u64, &mut Value)) -> impl Iterator<Item = (Place, &mut String)> {
    let parts = (0..).zip(list_mut(item, "content"));
    parts.filter(|(_, part)| kind(part) == "output_text").filter_map(
        move |(content_index, part)| {
            Some((Place { index, content_index: Some(content_index) }, string_mut(part, "text")?))
        },
    )
}

fn mark_filtered(response: &mut Value) {
    set(response, "status", "incomplete");
    set(response, "incomplete_details", json!({ "reason": "content_filter" }));
}

impl Format for Responses {
    fn texts<'a>(&self, payload: &'a mut Value) -> Texts<'a> {
        if is_whole(payload) {
            (0..).zip(list_mut(payload, "output")).flat_map(item_texts).collect()
        } else if kind(payload) == DELTA {
            let place = place(payload);
            Vec::from_iter(string_mut(payload, "delta").map(|text| (place, text)))
        } else {
            Vec::new()
        }
    }

    fn endings(&self, event: &Value) -> Vec<Place> {
        Vec::from_iter((kind(event) == "response.output_text.done").then(|| place(event)))
    }

    fn mend(&self, payload: &mut Value, cut: &[Place]) {
        if !is_whole(payload) {
            return set(payload, "logprobs", json!([]));
        }
        let Some(first) = cut.first() else { return };
        if let Some(item) = end_list_at(payload, "output", first.index) {
            set(item, "status", "incomplete");
            if let Some(part) = end_list_at(item, "content", first.content_index.unwrap_or(0)) {
                set(part, "annotations", json!([]));
                set(part, "logprobs", json!([]));
            }
        }
        // Some proxies copy the whole text here.
        remove(payload, &["output_text"]);
        mark_filtered(payload);
    }

    fn note_sent(&mut self, event: &Value) {
        self.sequence_number = event["sequence_number"].as_u64().unwrap_or(self.sequence_number);
        let item = self.open_item.as_mut().map(|(_, item)| item);
        match (kind(event), item) {
            ("response.created", _) => self.response = event["response"].clone(),
            ("response.output_item.added", _) => {
                self.open_item = Some((place(event).index, event["item"].clone()));
            }
            ("response.output_item.done", _) => {
                self.open_item = None;
                self.done_items.push(event["item"].clone());
            }
            ("response.content_part.added", Some(item)) => {
                if let Some(Value::Array(parts)) = item.get_mut("content") {
                    parts.push(event["part"].clone());
                }
            }
            (DELTA, Some(item)) => {
                let part = list_mut(item, "content").last_mut();
                if let Some(text) = part.and_then(|part| string_mut(part, "text")) {
                    text.push_str(event["delta"].as_str().unwrap_or_default());
                }
            }
            _ => {}
        }
    }

    fn filtered_ending(&self) -> Vec<Event> {
        let (mut events, mut output) = (Vec::new(), self.done_items.clone());
        if let Some((index, mut item)) = self.open_item.clone() {
            set(&mut item, "status", "incomplete");
            if let Some((content_index, part)) =
                list(&item, "content").iter().enumerate().next_back()
            {
                let at = json!({
                    "item_id": item["id"], "output_index": index, "content_index": content_index,
                });
                let (mut text_done, mut part_done) = (at.clone(), at);
                set(&mut text_done, "text", part["text"].clone());
                set(&mut text_done, "logprobs", json!([]));
                set(&mut part_done, "part", part.clone());
                events.extend([("output_text.done", text_done), ("content_part.done", part_done)]);
            }
            events.push(("output_item.done", json!({ "output_index": index, "item": item })));
            output.push(item);
        }
        let mut response = self.response.clone();
        set(&mut response, "output", output);
        mark_filtered(&mut response);
        events.push(("incomplete", json!({ "response": response })));

        let numbered = events.into_iter().zip(1..).map(|((name, mut event), step)| {
            set(&mut event, "type", format!("response.{name}"));
            set(&mut event, "sequence_number", self.sequence_number.saturating_add(step));
            Event::named_by_type(event)
        });
        numbered.collect()
    }
}
