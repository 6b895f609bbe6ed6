//! The one list of what gives a model evidence that its request does not hold.

use serde_json::Value;

use super::json::{kind, list, string};

/// Fields that name stored state, or that make the provider search.
const FIELDS: [&str; 17] = [
    // OpenAI
    "previous_response_id",
    "conversation",
    "prompt",
    "web_search_options",
    // Anthropic
    "thread",
    "container",
    "mcp_servers",
    // Azure, OpenRouter, xAI, Qwen, Gemini, Perplexity and Open WebUI
    "data_sources",
    "plugins",
    "search_parameters",
    "enable_search",
    "cached_content",
    "search_mode",
    "search_domain_filter",
    "files",
    // LiteLLM
    "vector_store_ids",
    "prompt_id",
];
/// Parts of the names of models that always search.
const MODELS: [&str; 5] = [":online", "sonar", "-search", "deep-research", "groq/compound"];
/// How the types of the tools that the client runs begin. Their results come in the next request.
/// Any other tool is taken to be the provider's, so that a new one gets no good answer blocked.
const CLIENT_TOOLS: [&str; 10] = [
    "function",
    "custom",
    "namespace",
    "tool_search",
    "local_shell",
    "apply_patch",
    "bash_",
    "text_editor_",
    "memory_",
    "computer",
];

pub fn has_unseen_evidence(request: &Value) -> bool {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(entries) => !entries.is_empty(),
        _ => true,
    };
    FIELDS.iter().any(|field| is_set(&request[field]))
        || MODELS.iter().any(|part| string(request, "model").contains(part))
        || !list(request, "tools").iter().all(is_run_by_client)
}

fn is_run_by_client(tool: &Value) -> bool {
    match kind(tool) {
        // Anthropic's functions have no type, and Gemini's own tools have neither that nor a name.
        "" => !tool["name"].is_null() || !tool["function"].is_null(),
        "shell" => kind(&tool["environment"]) == "local",
        other => CLIENT_TOOLS.iter().any(|start| other.starts_with(start)),
    }
}
