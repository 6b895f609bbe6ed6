//! Tells whether a field or an event that we do not know may hold an answer.

use serde_json::Value;

use super::json::{fields, kind};

/// Words in the names of fields and types whose text is no answer.
const NOT_ANSWERS: [&str; 20] = [
    "reason",
    "think",
    "thought",
    "refusal",
    "citation",
    "annotation",
    "reference",
    "logprob",
    "filter",
    "safety",
    "moderation",
    "guardrail",
    "search",
    "tool",
    "context",
    "compaction",
    "model",
    "provider",
    "usage",
    "spanwatch",
];
/// Under these, even one word counts, since a stream's first piece has no space.
const TEXT_KEYS: [&str; 8] =
    ["text", "content", "delta", "transcript", "output", "output_text", "answer", "completion"];

/// Ids, signatures and enums have no spaces and are ASCII, so they are not taken for text.
pub fn holds_text(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            text.contains(char::is_alphanumeric) && (text.contains(' ') || !text.is_ascii())
        }
        Value::Array(entries) => entries.iter().any(holds_text),
        _ => !is_no_answer(kind(value)) && other_fields_hold_text(value, &[]),
    }
}

/// The same, of the fields of `object` that are not `known`.
pub fn other_fields_hold_text(object: &Value, known: &[&str]) -> bool {
    let mut others = fields(object).filter(|(key, _)| !known.contains(key) && !is_no_answer(key));
    others.any(|(key, value)| is_text_field(key, value) || holds_text(value))
}

pub fn is_text_field(key: &str, value: &Value) -> bool {
    TEXT_KEYS.contains(&key) && value.as_str().is_some_and(|text| !text.trim().is_empty())
}

fn is_no_answer(name: &str) -> bool {
    NOT_ANSWERS.iter().any(|word| name.contains(word))
}
