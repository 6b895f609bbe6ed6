//! What a chat request gives its model to go on.

use serde_json::Value;

use super::{kind, list};

/// Fields by which a provider adds evidence of its own.
const STORED_OR_FETCHED: [&str; 5] =
    ["previous_response_id", "conversation", "prompt", "web_search_options", "mcp_servers"];
/// How the types of the tools that a provider runs itself begin.
const HOSTED_TOOLS: [&str; 5] = ["web_", "file_search", "code_", "mcp", "image_generation"];
/// Parts and items that a model wrote, and that state no facts to its reader.
const MODELS_OWN: [&str; 7] = [
    "thinking",
    "redacted_thinking",
    "reasoning",
    "refusal",
    "tool_use",
    "function_call",
    "custom_tool_call",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// The system's and the user's texts.
    pub turns: Vec<String>,
    /// Tool results and documents.
    pub sources: Vec<String>,
    /// The model also sees something that this lacks, such as an image.
    pub is_incomplete: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Turn,
    Source,
    /// An earlier answer, on a route that does not count those as evidence.
    Ignored,
}

impl Evidence {
    /// Reads a request to any of the three APIs. `None` if it is to none of them.
    pub fn read(request: &Value, assistant_turns: bool) -> Option<Self> {
        let conversation = request.get("messages").or_else(|| request.get("input"))?;
        let is_hosted = |tool| HOSTED_TOOLS.iter().any(|start| kind(tool).starts_with(start));
        let is_incomplete = STORED_OR_FETCHED.iter().any(|&key| !request[key].is_null())
            || list(request, "tools").iter().any(is_hosted);
        let mut evidence = Self { is_incomplete, ..Self::default() };
        let assistant = if assistant_turns { Origin::Turn } else { Origin::Ignored };
        for content in [&request["system"], &request["instructions"], conversation] {
            evidence.add(content, Origin::Turn, assistant);
        }
        Some(evidence)
    }

    pub fn bytes(&self) -> usize {
        self.turns.iter().chain(&self.sources).map(|text| text.len() + size_of::<String>()).sum()
    }

    fn add(&mut self, content: &Value, origin: Origin, assistant: Origin) {
        let (keys, origin): (&[&str], _) = match content {
            Value::String(text) if !text.trim().is_empty() => {
                return match origin {
                    Origin::Turn => self.turns.push(text.clone()),
                    Origin::Source => self.sources.push(text.clone()),
                    Origin::Ignored => {}
                };
            }
            Value::Array(parts) => {
                return parts.iter().for_each(|part| self.add(part, origin, assistant));
            }
            Value::Object(_) => match (content["role"].as_str(), kind(content)) {
                (Some("assistant"), _) => (&["content"], assistant),
                (Some("tool" | "function"), _) => (&["content"], Origin::Source),
                (Some(_), _) | (_, "content") => (&["content"], origin),
                // `data` is the text of a document's source.
                (_, "text" | "input_text" | "output_text") => (&["text", "data"], origin),
                (_, "tool_result" | "mcp_tool_result") => (&["content"], Origin::Source),
                (_, "search_result") => (&["title", "content"], Origin::Source),
                (_, "document") => (&["title", "context", "source"], Origin::Source),
                (_, "function_call_output" | "custom_tool_call_output" | "mcp_call") => {
                    (&["output"], Origin::Source)
                }
                (_, other) => return self.is_incomplete |= !MODELS_OWN.contains(&other),
            },
            _ => return,
        };
        keys.iter().for_each(|&key| self.add(&content[key], origin, assistant));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(request: &Value) -> Evidence {
        Evidence::read(request, false).unwrap()
    }

    #[test]
    fn the_three_apis_give_the_same_evidence() {
        let completions = json!({ "messages": [
            { "role": "developer", "content": "Be brief." },
            { "role": "user", "content": [{ "type": "text", "text": "When?" }] },
            { "role": "assistant", "content": "I will look.", "tool_calls": [{ "id": "1" }] },
            { "role": "tool", "content": "In 1931." },
        ]});
        let responses = json!({ "instructions": "Be brief.", "previous_response_id": null, "input": [
            { "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "When?" }] },
            { "role": "assistant", "content": [{ "type": "output_text", "text": "I will look." }] },
            { "type": "reasoning" },
            { "type": "function_call", "arguments": "{}" },
            { "type": "function_call_output", "output": "In 1931." },
        ]});
        let messages = json!({ "system": [{ "type": "text", "text": "Be brief." }], "messages": [
            { "role": "user", "content": "When?" },
            { "role": "assistant", "content": [
                { "type": "thinking", "thinking": "Hm." },
                { "type": "text", "text": "I will look." },
                { "type": "tool_use", "input": {} },
            ]},
            { "role": "user", "content": [{ "type": "tool_result", "content": "In 1931." }] },
        ]});
        for request in [completions, responses, messages] {
            let Evidence { turns, sources, is_incomplete } = read(&request);
            assert_eq!(turns, ["Be brief.", "When?"]);
            assert_eq!((sources, is_incomplete), (vec!["In 1931.".to_owned()], false));
            assert_eq!(Evidence::read(&request, true).unwrap().turns[2..], ["I will look."]);
        }
    }

    #[test]
    fn a_text_document_is_a_source() {
        let source = json!({ "type": "text", "media_type": "text/plain", "data": "In 1931." });
        let content = json!([{ "type": "document", "title": "Guide", "source": source }]);
        let evidence = read(&json!({ "messages": [{ "role": "user", "content": content }] }));
        assert_eq!(evidence.sources, ["Guide", "In 1931."]);
    }

    #[test]
    fn what_only_the_model_sees_makes_evidence_incomplete() {
        let with = |part| json!({ "messages": [{ "role": "user", "content": [part] }] });
        for request in [
            with(json!({ "type": "image_url" })),
            with(json!({ "type": "document", "source": { "type": "base64", "data": "JVBERi0=" } })),
            json!({ "input": "When?", "previous_response_id": "resp_1" }),
            json!({ "input": "When?", "tools": [{ "type": "web_search" }] }),
        ] {
            let evidence = read(&request);
            assert!(evidence.is_incomplete && evidence.sources.is_empty(), "{request}");
        }
        assert_eq!(Evidence::read(&json!({ "contents": [] }), false), None);
    }
}
