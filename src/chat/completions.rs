//! OpenAI's Chat Completions. Each choice is an answer.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Event, Format, Place, Texts, kind, list, list_mut, number, remove, set, string_mut};

const FILTERED: &str = "content_filter";
const CALLS: [&str; 2] = ["tool_calls", "function_call"];

#[derive(Default)]
pub struct Completions {
    /// The fields that every chunk repeats.
    envelope: Map<String, Value>,
    unfinished: BTreeSet<u64>,
}

pub fn owns(payload: &Value) -> bool {
    list(payload, "choices").iter().any(|choice| choice[body_key(choice)].is_object())
}

fn body_key(choice: &Value) -> &'static str {
    if choice["delta"].is_object() { "delta" } else { "message" }
}

fn place(choice: &Value) -> Place {
    number(choice, "index").into()
}

/// Some providers write "" where OpenAI has null.
fn is_finished(choice: &Value) -> bool {
    choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty())
}

fn content(choice: &mut Value) -> Vec<&mut String> {
    match choice.get_mut(body_key(choice)).and_then(|body| body.get_mut("content")) {
        Some(Value::String(text)) => vec![text],
        Some(Value::Array(parts)) => {
            let texts = parts.iter_mut().filter(|part| kind(part) == "text");
            texts.filter_map(|part| string_mut(part, "text")).collect()
        }
        _ => Vec::new(),
    }
}

impl Format for Completions {
    fn texts<'a>(&self, payload: &'a mut Value) -> Texts<'a> {
        let texts = list_mut(payload, "choices").iter_mut().flat_map(|choice| {
            let place = place(choice);
            content(choice).into_iter().map(move |text| (place, text))
        });
        texts.collect()
    }

    fn endings(&self, event: &Value) -> Vec<Place> {
        let calls =
            |delta: &Value| !list(delta, CALLS[0]).is_empty() || delta[CALLS[1]].is_object();
        let ends = |choice: &&Value| is_finished(choice) || calls(&choice["delta"]);
        list(event, "choices").iter().filter(ends).map(place).collect()
    }

    fn mend(&self, payload: &mut Value, cut: &[Place]) {
        let choices = list_mut(payload, "choices").iter_mut();
        for choice in choices.filter(|choice| cut.contains(&place(choice))) {
            let key = body_key(choice);
            set(choice, "finish_reason", (key == "message").then_some(FILTERED));
            set(choice, "logprobs", Value::Null);
            if let Some(body) = choice.get_mut(key) {
                remove(body, &[CALLS[0], CALLS[1], "annotations"]);
            }
        }
    }

    fn note_sent(&mut self, event: &Value) {
        for choice in list(event, "choices") {
            if is_finished(choice) {
                self.unfinished.remove(&place(choice).index);
            } else if self.unfinished.insert(place(choice).index) {
                let field = |key: &str| (key.to_owned(), event[key].clone());
                self.envelope =
                    ["id", "object", "created", "model"].map(field).into_iter().collect();
            }
        }
    }

    fn filtered_ending(&self) -> Vec<Event> {
        let finish = |index| json!({ "index": index, "delta": {}, "finish_reason": FILTERED });
        let mut last = self.envelope.clone();
        last.insert("choices".into(), self.unfinished.iter().map(finish).collect());
        vec![Event::Json { name: None, payload: last.into() }, Event::Done]
    }
}
