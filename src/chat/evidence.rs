//! What a chat request gives its model to go on.

use serde_json::Value;

use super::json::{self, kind, list, string};
use super::unescape;
use super::unseen::has_unseen_evidence;

const SEPARATOR: &str = "\n\n";
/// Parts and items that state no facts.
const WITHOUT_FACTS: [&str; 5] =
    ["thinking", "redacted_thinking", "reasoning", "refusal", "tool_reference"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// The system's and the user's messages.
    pub turns: Vec<String>,
    /// One entry for each tool call, tool result, document and search result.
    pub sources: Vec<String>,
    /// Not all of `sources` are the model's own calls.
    pub has_results: bool,
    /// The model also sees something that this lacks, such as an image.
    pub is_incomplete: bool,
}

impl Evidence {
    /// Reads a request to any of the three APIs. `None` if it is to none of them.
    pub fn read(request: &Value, assistant_turns: bool) -> Option<Self> {
        let conversation = request.get("messages").or_else(|| request.get("input"))?;
        let mut evidence = Self { is_incomplete: has_unseen_evidence(request), ..Self::default() };
        let documents = [request, &request["chat_template_kwargs"]].map(|it| list(it, "documents"));
        documents.into_iter().flatten().for_each(|it| evidence.add_result(&[it]));

        let messages = conversation.as_array().map_or(vec![conversation], Vec::from_iter);
        for message in [&request["system"], &request["instructions"]].into_iter().chain(messages) {
            evidence.add_message(message, assistant_turns);
        }
        Some(evidence)
    }

    pub fn bytes(&self) -> usize {
        self.turns.iter().chain(&self.sources).map(|text| text.len() + size_of::<String>()).sum()
    }

    fn add_message(&mut self, message: &Value, assistant_turns: bool) {
        let role = string(message, "role");
        if matches!(role, "tool" | "function" | "ipython") {
            return self.add_result(&[&message["content"]]);
        }
        let content = if role.is_empty() { message } else { &message["content"] };
        let text = self.read_text(&[content], false);
        self.turns.extend(text.filter(|_| role != "assistant" || assistant_turns));
        let calls = list(message, "tool_calls").iter();
        let calls = calls.map(|call| call.get("custom").unwrap_or(&call["function"]));
        calls.chain([&message["function_call"]]).for_each(|call| self.add_call(call));
    }

    fn add_call(&mut self, call: &Value) {
        let arguments = ["arguments", "input", "action", "operation"].iter();
        let arguments = arguments.filter_map(|key| call.get(key)).map(json::text).next();
        if let Some(arguments) = arguments.filter(|it| it.contains(char::is_alphanumeric)) {
            self.sources.push(format!("{}({})", string(call, "name"), unescape(&arguments)));
        }
    }

    fn add_result(&mut self, contents: &[&Value]) {
        if let Some(text) = self.read_text(contents, true) {
            self.sources.push(text);
            self.has_results = true;
        }
    }

    /// The text of `contents`. The calls, results and documents among them are added on their own.
    fn read_text(&mut self, contents: &[&Value], is_result: bool) -> Option<String> {
        let mut texts = Vec::new();
        contents.iter().for_each(|content| self.read_part(content, is_result, &mut texts));
        texts.retain(|text| !text.trim().is_empty());
        (!texts.is_empty()).then(|| texts.join(SEPARATOR))
    }

    fn read_part(&mut self, part: &Value, is_result: bool, texts: &mut Vec<String>) {
        match (part, kind(part)) {
            (Value::Array(parts), _) => {
                parts.iter().for_each(|part| self.read_part(part, is_result, texts));
            }
            // `data` is the text of a document's source.
            (_, "text" | "input_text" | "output_text") => {
                texts.push(unescape(&json::text(part.get("text").unwrap_or(&part["data"]))));
            }
            (_, "content") => self.read_part(&part["content"], is_result, texts),
            (_, "tool_result" | "mcp_tool_result") => self.add_result(&[&part["content"]]),
            (_, "search_result") => {
                self.add_result(&[&part["title"], &part["source"], &part["content"]]);
            }
            // Anthropic's has a source, and Cohere's a document.
            (_, "document") => {
                self.add_result(&["title", "context", "source", "document"].map(|key| &part[key]));
            }
            (
                _,
                "tool_use" | "mcp_tool_use" | "mcp_call" | "function_call" | "custom_tool_call"
                | "shell_call" | "local_shell_call" | "apply_patch_call",
            ) => {
                self.add_call(part);
                self.add_result(&[&part["output"]]);
            }
            (_, item) if item.ends_with("_call_output") => self.add_result(&[&part["output"]]),
            (_, other) if WITHOUT_FACTS.contains(&other) => {}
            // Some providers take any JSON for a result.
            (_, "") if is_result || !part.is_object() => texts.push(unescape(&json::text(part))),
            _ => self.is_incomplete = true,
        }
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
            { "role": "assistant", "content": "I will look.", "tool_calls": [
                { "function": { "name": "find", "arguments": r#"{"q":"Zo\u00eb"}"# } },
            ]},
            { "role": "tool", "content": "In 1931." },
        ]});
        let responses = json!({ "instructions": "Be brief.", "previous_response_id": null, "input": [
            { "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "When?" }] },
            { "role": "assistant", "content": [{ "type": "output_text", "text": "I will look." }] },
            { "type": "reasoning" },
            { "type": "function_call", "name": "find", "arguments": r#"{"q":"Zoë"}"# },
            { "type": "function_call_output", "output": "In 1931." },
        ]});
        let messages = json!({ "system": [{ "type": "text", "text": "Be brief." }], "messages": [
            { "role": "user", "content": "When?" },
            { "role": "assistant", "content": [
                { "type": "thinking", "thinking": "Hm." },
                { "type": "text", "text": "I will look." },
                { "type": "tool_use", "name": "find", "input": { "q": "Zoë" } },
            ]},
            { "role": "user", "content": [{ "type": "tool_result", "content": "In 1931." }] },
        ]});
        for request in [completions, responses, messages] {
            let Evidence { turns, sources, has_results, is_incomplete } = read(&request);
            assert_eq!(turns, ["Be brief.", "When?"]);
            assert_eq!(sources, [r#"find({"q":"Zoë"})"#, "In 1931."]);
            assert!(has_results && !is_incomplete);
            assert_eq!(Evidence::read(&request, true).unwrap().turns[2..], ["I will look."]);
        }
    }

    #[test]
    fn each_document_and_result_is_one_source() {
        let text = |text| json!({ "type": "text", "text": text });
        let found =
            json!({ "type": "search_result", "title": "Hit", "content": [text("A."), text("B.")] });
        let content = json!([
            { "type": "document", "title": "Guide", "source": { "type": "text", "data": "In 1931." } },
            { "type": "tool_result", "content": [text("One."), found, text("Two.")] },
        ]);
        let evidence = read(&json!({
            "documents": ["Plain.", { "title": "Card" }],
            "messages": [{ "role": "user", "content": content }, { "role": "tool", "content": { "n": 5 } }],
        }));
        let sources = ["Guide\n\nIn 1931.", "Hit\n\nA.\n\nB.", "One.\n\nTwo.", r#"{"n":5}"#];
        assert_eq!(evidence.sources, [&["Plain.", r#"{"title":"Card"}"#], &sources[..]].concat());
        assert!(evidence.turns.is_empty() && !evidence.is_incomplete);
    }

    #[test]
    fn the_clients_own_tools_and_empty_fields_hide_nothing() {
        let evidence = read(&json!({
            "input": [{ "type": "function_call", "arguments": "{\"a\": 1}" }],
            "plugins": [], "enable_search": false,
            "tools": [
                { "type": "function" }, { "name": "f" }, { "type": "bash_20250124" },
                { "type": "shell", "environment": { "type": "local" } },
            ],
        }));
        assert!(!evidence.is_incomplete && !evidence.has_results);
    }

    #[test]
    fn what_only_the_model_sees_makes_evidence_incomplete() {
        let with = |part| json!({ "messages": [{ "role": "user", "content": [part] }] });
        for request in [
            with(json!({ "type": "image_url" })),
            with(json!({ "type": "document", "source": { "type": "base64", "data": "JVBERi0=" } })),
            json!({ "input": "When?", "previous_response_id": "resp_1" }),
            json!({ "input": "When?", "tools": [{ "type": "web_search" }] }),
            json!({ "input": "When?", "tools": [{ "type": "shell", "environment": { "type": "container_auto" } }] }),
            json!({ "messages": [], "tools": [{ "type": "advisor_20260301", "name": "advisor" }] }),
            json!({ "messages": [], "tools": [{ "googleSearch": {} }] }),
            json!({ "messages": [], "thread": { "id": "1" } }),
            json!({ "messages": [], "web_search_options": {} }),
            json!({ "messages": [], "data_sources": [{ "type": "azure_search" }] }),
            json!({ "messages": [], "plugins": [{ "id": "web" }] }),
            json!({ "messages": [], "model": "openai/gpt-4o:online" }),
        ] {
            let evidence = read(&request);
            assert!(evidence.is_incomplete && evidence.sources.is_empty(), "{request}");
        }
        assert_eq!(Evidence::read(&json!({ "contents": [] }), false), None);
    }
}
