//! The chat APIs of OpenAI and Anthropic, as a gateway relays them. No async and no model.
//!
//! Providers add fields all the time, so JSON is read as values, and what is unknown is kept.

mod completions;
mod evidence;
mod frames;
mod messages;
mod responses;

use serde::Serialize;
use serde_json::Value;

pub use evidence::Evidence;
pub use frames::{Event, Frame, Splitter};

/// Which of a response's answers a text belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// Of the choice, the content block or the output item.
    pub index: u64,
    /// Of the part within an output item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_index: Option<u64>,
}

impl From<u64> for Place {
    fn from(index: u64) -> Self {
        Self { index, content_index: None }
    }
}

pub type Texts<'a> = Vec<(Place, &'a mut String)>;

/// One API's responses. A payload is a whole response, or one event of a stream.
pub trait Format: Send {
    /// The answer text in a payload. Reasoning, refusals and tool calls are none.
    fn texts<'a>(&self, payload: &'a mut Value) -> Texts<'a>;

    /// The answers that an event ends.
    fn endings(&self, event: &Value) -> Vec<Place>;

    /// Makes a payload agree with its texts, which have been cut short at these places. Log
    /// probabilities, for one, would spell out the rest.
    fn mend(&self, payload: &mut Value, cut: &[Place]);

    /// Remembers what [`Self::filtered_ending`] needs of an event that the client has been sent.
    fn note_sent(&mut self, event: &Value);

    /// The events with which the provider's own content filter would end the stream here.
    fn filtered_ending(&self) -> Vec<Event>;
}

/// A gateway may translate between APIs, so a request says nothing of its response's format.
pub fn recognize(payload: &Value) -> Option<Box<dyn Format>> {
    if completions::owns(payload) {
        Some(Box::<completions::Completions>::default())
    } else if responses::owns(payload) {
        Some(Box::<responses::Responses>::default())
    } else if messages::owns(payload) {
        Some(Box::<messages::Messages>::default())
    } else {
        None
    }
}

/// Unlike indexing, this does not panic on a value that is no object.
pub fn set(object: &mut Value, key: &str, value: impl Into<Value>) {
    if let Some(object) = object.as_object_mut() {
        object.insert(key.into(), value.into());
    }
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn kind(object: &Value) -> &str {
    object["type"].as_str().unwrap_or_default()
}

fn number(object: &Value, key: &str) -> u64 {
    object[key].as_u64().unwrap_or_default()
}

fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn list_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut [Value] {
    object.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

fn string_mut<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut String> {
    match object.get_mut(key)? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// Drops what follows `index` in the list under `key`, and returns the entry that is then last.
fn end_list_at<'a>(object: &'a mut Value, key: &str, index: u64) -> Option<&'a mut Value> {
    let entries = object.get_mut(key)?.as_array_mut()?;
    entries.truncate(index as usize + 1);
    entries.last_mut()
}

#[cfg(test)]
mod tests;
