//! What a client makes of the bytes that it gets. It shares no code with the readers under test.

use serde_json::Value;

#[derive(Debug, Default)]
pub struct Client {
    pub raw: String,
    /// Of the deltas, or of a whole response.
    pub text: String,
    /// The text that Responses' last event repeats.
    pub final_text: Option<String>,
    pub is_filtered: bool,
    pub has_error: bool,
    pub notes: Vec<Value>,
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn output_text(response: &Value) -> String {
    let messages = entries(&response["output"]).filter(|item| item["type"] == "message");
    messages
        .flat_map(|item| entries(&item["content"]))
        .filter_map(|part| part["text"].as_str())
        .collect()
}

impl Client {
    pub fn read(bytes: Vec<u8>) -> Self {
        let raw = String::from_utf8_lossy(&bytes).into_owned();
        let mut client = Self::default();
        for line in raw.lines().map(|line| line.trim_start_matches("data: ")) {
            client.read_payload(&line.parse().unwrap_or_default());
        }
        Self { raw, ..client }
    }

    fn read_payload(&mut self, payload: &Value) {
        let (choice, response) =
            (&payload["choices"][0], payload.get("response").unwrap_or(payload));
        let is_delta = payload["type"] == "response.output_text.delta";
        let texts =
            [&choice["delta"]["content"], &choice["message"]["content"], &payload["delta"]["text"]];
        let blocks = entries(&payload["content"]).map(|block| &block["text"]);
        let texts = texts.into_iter().chain(blocks).chain(is_delta.then_some(&payload["delta"]));
        self.text.extend(texts.filter_map(Value::as_str).chain([output_text(payload).as_str()]));
        if payload["type"] == "response.completed" || payload["type"] == "response.incomplete" {
            self.final_text = Some(output_text(response));
        }
        self.is_filtered |= choice["finish_reason"] == "content_filter"
            || response["incomplete_details"]["reason"] == "content_filter"
            || payload.get("delta").unwrap_or(payload)["stop_reason"] == "refusal";
        self.has_error |= response["error"].is_object();
        self.notes.extend(entries(&payload["spanwatch"]).cloned());
    }
}
