//! Anthropic's Messages. Each text block is an answer.

use serde_json::{Value, json};

use super::{
    Event, Format, Place, Texts, end_list_at, kind, list_mut, number, remove, set, string_mut,
};

const FILTERED: &str = "refusal";

#[derive(Default)]
pub struct Messages {
    open_block: Option<u64>,
    output_tokens: u64,
}

pub fn owns(payload: &Value) -> bool {
    matches!(kind(payload), "message" | "message_start" | "content_block_start")
}

fn text(part: &mut Value) -> Option<&mut String> {
    matches!(kind(part), "text" | "text_delta").then(|| string_mut(part, "text"))?
}

impl Format for Messages {
    fn texts<'a>(&self, payload: &'a mut Value) -> Texts<'a> {
        let index = number(payload, "index");
        let parts: Vec<_> = match kind(payload) {
            "message" => (0..).zip(list_mut(payload, "content")).collect(),
            "content_block_start" => {
                (index..=index).zip(payload.get_mut("content_block")).collect()
            }
            "content_block_delta" => (index..=index).zip(payload.get_mut("delta")).collect(),
            _ => Vec::new(),
        };
        parts.into_iter().filter_map(|(index, part)| Some((index.into(), text(part)?))).collect()
    }

    fn endings(&self, event: &Value) -> Vec<Place> {
        Vec::from_iter((kind(event) == "content_block_stop").then(|| number(event, "index").into()))
    }

    fn mend(&self, payload: &mut Value, cut: &[Place]) {
        if let Some(first) = cut.first()
            && let Some(block) = end_list_at(payload, "content", first.index)
        {
            remove(block, &["citations"]);
            set(payload, "stop_reason", FILTERED);
            set(payload, "stop_sequence", Value::Null);
        }
    }

    fn note_sent(&mut self, event: &Value) {
        match kind(event) {
            "message_start" => {
                self.output_tokens = number(&event["message"]["usage"], "output_tokens");
            }
            "content_block_start" => self.open_block = Some(number(event, "index")),
            "content_block_stop" => self.open_block = None,
            _ => {}
        }
    }

    fn filtered_ending(&self) -> Vec<Event> {
        let stop = |index| json!({ "type": "content_block_stop", "index": index });
        let reason = json!({
            "type": "message_delta",
            "delta": { "stop_reason": FILTERED, "stop_sequence": null },
            "usage": { "output_tokens": self.output_tokens },
        });
        let events =
            [self.open_block.map(stop), Some(reason), Some(json!({ "type": "message_stop" }))];
        events.into_iter().flatten().map(Event::named_by_type).collect()
    }
}
