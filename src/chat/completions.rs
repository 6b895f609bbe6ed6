//! OpenAI's Chat Completions. Each choice is an answer.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::json::{self, fields, kind, list, pick, set, string};
use super::transcript::Transcript;
use super::unknown::{holds_text, is_text_field, other_fields_hold_text};
use super::{Event, Format, Place, Text};

const FILTERED: &str = "content_filter";
/// The fields that every chunk repeats.
const ENVELOPE: [&str; 3] = ["id", "created", "model"];
/// Gemini's and Azure's layers put their own records into the last two.
const MESSAGE_FIELDS: [&str; 5] = ["content", "function_call", "name", "extra_content", "intent"];

#[derive(Default)]
pub struct Completions {
    transcript: Transcript,
    call_ids: BTreeMap<Place, String>,
    envelope: Value,
    /// How much the client has of each choice that has been read.
    choices: BTreeMap<u64, Sent>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sent {
    #[default]
    Nothing,
    Some,
    All,
}

pub fn owns(payload: &Value) -> bool {
    choices(payload).any(|(_, choice)| choice["delta"].is_object() || choice["message"].is_object())
}

/// Entries with their `index`, which some providers leave out.
fn indexed(entries: &[Value]) -> impl Iterator<Item = (u64, &Value)> {
    (0..).zip(entries).map(|(position, entry)| (entry["index"].as_u64().unwrap_or(position), entry))
}

fn choices(payload: &Value) -> impl Iterator<Item = (u64, &Value)> {
    indexed(list(payload, "choices"))
}

/// Some providers write "" where OpenAI has null.
fn is_finished(choice: &Value) -> bool {
    !string(choice, "finish_reason").is_empty()
}

/// The text of a message or a delta, and whether it has more that we cannot read.
fn content(message: &Value) -> (String, bool) {
    let (mut text, content) = (String::new(), &message["content"]);
    let is_spoken = ["data", "transcript"].iter().any(|key| !message["audio"][key].is_null());
    let mut has_unknown = is_spoken || other_fields_hold_text(message, &MESSAGE_FIELDS);
    for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
        match (part.as_str().or(part["text"].as_str()), kind(part)) {
            (Some(piece), "" | "text" | "output_text") => text.push_str(piece),
            _ => has_unknown |= holds_text(part),
        }
    }
    (text, has_unknown)
}

impl Completions {
    /// A `message` is whole, so beside a `delta` it may repeat what the deltas have said.
    fn read_message(&mut self, place: Place, message: &Value, is_delta: bool) -> Vec<Event> {
        let (mut events, (text, has_unknown)) = (Vec::new(), content(message));
        let read_text = if is_delta { Transcript::add_text } else { Transcript::repeat_text };
        read_text(&mut self.transcript, place, &text, &mut events);

        let calls = indexed(list(message, "tool_calls"))
            .map(|(index, call)| {
                (index, string(call, "id"), call.get("custom").unwrap_or(&call["function"]))
            })
            .chain([(0, "", &message["function_call"])]);
        for (index, id, function) in calls.filter(|(_, _, function)| function.is_object()) {
            let place = Place { call_index: Some(index), ..place };
            // Some providers give every call the index 0.
            if !id.is_empty() && self.call_ids.insert(place, id.into()).is_some_and(|old| old != id)
            {
                self.transcript.replace_call(place, &mut events);
            }
            let arguments = json::text(function.get("input").unwrap_or(&function["arguments"]));
            let read_call = if is_delta { Transcript::add_call } else { Transcript::repeat_call };
            read_call(
                &mut self.transcript,
                place,
                string(function, "name"),
                &arguments,
                &mut events,
            );
        }
        events.extend(has_unknown.then_some(Event::Unknown));
        events
    }

    fn payload(&self, object: &str, choices: Value) -> Value {
        let own =
            json!({ "id": "", "created": 0, "model": "", "object": object, "choices": choices });
        pick(&self.envelope, &ENVELOPE, own)
    }

    fn chunk(&mut self, index: u64, mut delta: Value, finish_reason: Option<&str>) -> Value {
        if self.choices.get(&index).is_none_or(|sent| *sent == Sent::Nothing) {
            set(&mut delta, "role", "assistant");
        }
        let choice = json!({ "index": index, "delta": delta, "finish_reason": finish_reason });
        let chunk = self.payload("chat.completion.chunk", json!([choice]));
        self.note_sent(&chunk);
        chunk
    }
}

fn filtered_choice(index: u64, text: &str) -> Value {
    let message = json!({ "role": "assistant", "content": text });
    json!({ "index": index, "message": message, "logprobs": null, "finish_reason": FILTERED })
}

impl Format for Completions {
    fn read(&mut self, payload: &Value) -> Vec<Event> {
        let mut events = Vec::new();
        let has_unknown = if payload["choices"].is_array() {
            fields(payload).any(|(key, value)| is_text_field(key, value))
        } else {
            holds_text(payload)
        };
        for (index, choice) in choices(payload) {
            if self.choices.is_empty() {
                self.envelope = pick(payload, &ENVELOPE, json!({}));
            }
            self.choices.entry(index).or_default();
            let place = Place::of_choice(index);
            events.extend(self.read_message(place, &choice["delta"], true));
            events.extend(self.read_message(place, &choice["message"], false));
            let read =
                ["delta", "message"].map(|key| if choice[key].is_object() { key } else { "" });
            // A provider may copy the piece to where the older API had it.
            let is_copy = choice["text"] == choice["delta"]["content"];
            let known = [read[0], read[1], if is_copy { "text" } else { "" }];
            events.extend(other_fields_hold_text(choice, &known).then_some(Event::Unknown));
            events.extend(is_finished(choice).then_some(Event::End(index)));
        }
        events.extend(has_unknown.then_some(Event::Unknown));
        events
    }

    fn note_sent(&mut self, event: &Value) {
        for (index, choice) in choices(event) {
            self.choices.insert(index, if is_finished(choice) { Sent::All } else { Sent::Some });
        }
    }

    fn write_text(&mut self, Text { place, text }: &Text) -> Vec<Value> {
        vec![self.chunk(place.choice, json!({ "content": text }), None)]
    }

    fn write_filtered(&mut self) -> Vec<Value> {
        if self.choices.is_empty() {
            self.choices.insert(0, Sent::Nothing);
        }
        let unfinished = self.choices.clone().into_iter().filter(|(_, sent)| *sent != Sent::All);
        unfinished.map(|(index, _)| self.chunk(index, json!({}), Some(FILTERED))).collect()
    }

    fn cut(&self, whole: &mut Value, Text { place, text }: &Text) {
        let choices = choices(whole).map(|(index, choice)| {
            if index != place.choice {
                return choice.clone();
            }
            // The choice is written anew, since log probabilities and the like spell out the rest.
            let mut filtered = filtered_choice(index, text);
            let reasoning = fields(&choice["message"]).filter(|(key, _)| key.contains("reasoning"));
            reasoning.for_each(|(key, value)| set(&mut filtered["message"], key, value.clone()));
            filtered
        });
        let choices = Value::from_iter(choices);
        set(whole, "choices", choices);
    }

    fn blank(&self) -> Value {
        self.payload("chat.completion", json!([filtered_choice(0, "")]))
    }
}
