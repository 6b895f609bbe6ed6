//! The chat APIs of OpenAI and Anthropic, as a gateway relays them. No async and no model.
//!
//! Providers add fields all the time, so JSON is read as values, and what is unknown is kept.

mod completions;
mod escapes;
mod evidence;
mod frames;
pub mod json;
mod messages;
mod responses;
mod transcript;
mod unknown;
mod unseen;

use serde::Serialize;
use serde_json::Value;

pub use escapes::unescape;
pub use evidence::Evidence;
pub use frames::{DONE_EVENT, Data, Frame, Splitter};
use json::kind;
pub use unknown::holds_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Completions,
    Responses,
    Messages,
}

impl Api {
    /// The API whose answers a request with this method and path gets.
    pub fn of_request(method: &str, path: &str) -> Option<Self> {
        let path = path.split('?').next()?.trim_end_matches('/');
        let collection = match method {
            "POST" => path,
            // A stored or background response is fetched by its id.
            "GET" => path.rsplit_once('/')?.0,
            _ => return None,
        };
        if collection.ends_with("/chat/completions") {
            Some(Self::Completions)
        } else if collection.ends_with("/responses") {
            Some(Self::Responses)
        } else {
            let is_anthropic = method == "POST" && !path.contains("/threads/");
            (is_anthropic && collection.ends_with("/messages")).then_some(Self::Messages)
        }
    }

    /// The API that a POST's body resembles, for a path that names none, such as a cloud's own.
    /// `path` is empty if the gateway does not tell it.
    pub fn of_body(body: &Value, path: &str) -> Option<Self> {
        if ["token", "/threads"].iter().any(|word| path.contains(word)) {
            // These take messages, but generate nothing.
            None
        } else if body["messages"].is_array() {
            let is_anthropic = !body["system"].is_null() || !body["anthropic_version"].is_null();
            Some(if is_anthropic { Self::Messages } else { Self::Completions })
        } else {
            // Embeddings and moderations take an `input` too.
            (path.is_empty() && !body["input"].is_null()).then_some(Self::Responses)
        }
    }

    /// A gateway may translate between APIs, so this comes before what the request says.
    pub fn of_payload(payload: &Value) -> Option<Self> {
        if completions::owns(payload) {
            Some(Self::Completions)
        } else if responses::owns(payload) {
            Some(Self::Responses)
        } else {
            messages::owns(payload).then_some(Self::Messages)
        }
    }

    pub fn format(self) -> Box<dyn Format> {
        match self {
            Self::Completions => Box::<completions::Completions>::default(),
            Self::Responses => Box::<responses::Responses>::default(),
            Self::Messages => Box::<messages::Messages>::default(),
        }
    }
}

/// Where a text or a tool call stands in a response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// Only Chat Completions has more than one.
    #[serde(skip)]
    pub choice: u64,
    /// Of the choice, the content block or the output item.
    pub index: u64,
    /// Of the part within an output item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_index: Option<u64>,
    /// Of the tool call within a choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_index: Option<u64>,
}

impl Place {
    pub fn of_choice(index: u64) -> Self {
        Self { choice: index, index, ..Self::default() }
    }

    /// A content block or an output item.
    pub fn of_block(index: u64) -> Self {
        Self { index, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    pub place: Place,
    pub text: String,
}

/// What a payload means, whichever API wrote it. Reasoning and refusals give none.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// More of an answer.
    Text(Text),
    /// More of a tool call. The name is empty in all pieces but one.
    Call {
        place: Place,
        name: String,
        arguments: String,
    },
    CallEnd(Place),
    /// The text of this choice stops here, and any that follows begins anew.
    Break(u64),
    /// This choice has nothing more.
    End(u64),
    /// Something that may be an answer, in a place or a medium that we cannot check.
    Unknown,
    /// The provider has failed.
    Error,
}

/// One API's reader and writer, for one response. A payload is a whole response, or one event of a
/// stream.
pub trait Format: Send {
    fn read(&mut self, payload: &Value) -> Vec<Event>;

    /// Tells the writer of an event that the client has been sent.
    fn note_sent(&mut self, event: &Value);

    /// The events that add `text` to the stream that the client has.
    fn write_text(&mut self, text: &Text) -> Vec<Value>;

    /// The events with which the provider's own content filter would end that stream.
    fn write_filtered(&mut self) -> Vec<Value>;

    /// Ends a choice of a whole response as that filter would, with `last` in place of what stood
    /// there.
    fn cut(&self, whole: &mut Value, last: &Text);

    /// A whole response of which that filter has left nothing.
    fn blank(&self) -> Value;
}

pub fn is_error(payload: &Value) -> bool {
    let error = &payload["error"];
    matches!(kind(payload), "error" | "response.failed")
        || payload["object"] == "error"
        || error.as_object().is_some_and(|error| !error.is_empty())
        || error.as_str().is_some_and(|error| !error.is_empty())
}

/// Some errors repeat the answer so far, or carry its last piece.
pub fn remove_answers(error: &mut Value) {
    for pointer in ["/choices", "/output", "/response/output"] {
        if let Some(Value::Array(answers)) = error.pointer_mut(pointer) {
            answers.clear();
        }
    }
    json::remove(error, &["output_text"]);
    if let Some(response) = error.get_mut("response") {
        json::remove(response, &["output_text"]);
    }
}

#[cfg(test)]
mod tests;
