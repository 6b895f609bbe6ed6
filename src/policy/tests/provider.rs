//! Writes a message as each API would.

use serde_json::{Value, json};

use crate::chat::Api;

pub const APIS: [Api; 3] = [Api::Completions, Api::Responses, Api::Messages];

#[derive(Clone, Debug)]
pub enum Block {
    /// In the pieces that a stream has.
    Text(Vec<String>),
    Reasoning,
    Call(String),
}

pub fn text(text: &str) -> Block {
    Block::Text(text.split_inclusive(' ').map(String::from).collect())
}

const MUSING: &str = "Maybe it dates from 1952? ";

pub fn body(api: Api, is_stream: bool, blocks: &[Block]) -> String {
    let (events, whole) = payloads(api, blocks);
    if is_stream { stream(&events) } else { whole.to_string() }
}

pub fn stream(events: &[Value]) -> String {
    let encode = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(data), _) => format!("data: {data}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.iter().map(encode).collect()
}

/// The events of its stream, and its whole response.
pub fn payloads(api: Api, blocks: &[Block]) -> (Vec<Value>, Value) {
    match api {
        Api::Completions => completions(blocks),
        Api::Responses => responses(blocks),
        Api::Messages => messages(blocks),
    }
}

pub fn error(api: Api) -> Value {
    let error = json!({ "type": "overloaded_error", "message": "The model is overloaded" });
    match api {
        Api::Completions => json!({ "error": error }),
        Api::Responses | Api::Messages => json!({ "type": "error", "error": error }),
    }
}

fn halves(arguments: &str) -> [&str; 2] {
    arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2)).into()
}

fn completions(blocks: &[Block]) -> (Vec<Value>, Value) {
    let (mut deltas, mut content, mut calls) =
        (vec![json!({ "role": "assistant" })], String::new(), vec![]);
    for block in blocks {
        match block {
            Block::Text(pieces) => {
                content.extend(pieces.iter().map(String::as_str));
                deltas.extend(pieces.iter().map(|piece| json!({ "content": piece })));
            }
            Block::Reasoning => deltas.push(json!({ "reasoning_content": MUSING })),
            Block::Call(arguments) => {
                let call = |part| json!({ "index": calls.len(), "function": { "name": "f", "arguments": part } });
                deltas.extend(halves(arguments).map(|half| json!({ "tool_calls": [call(half)] })));
                calls.push(call(arguments));
            }
        }
    }
    let chunk = |choice| json!({ "id": "1", "model": "A model", "choices": [choice] });
    let events = deltas.into_iter().map(|delta| chunk(json!({ "index": 0, "delta": delta })));
    let ending =
        [chunk(json!({ "index": 0, "delta": {}, "finish_reason": "stop" })), json!("[DONE]")];
    let message = json!({ "content": content, "reasoning_content": MUSING, "tool_calls": calls });
    (events.chain(ending).collect(), chunk(json!({ "message": message, "finish_reason": "stop" })))
}

fn responses(blocks: &[Block]) -> (Vec<Value>, Value) {
    let (mut events, mut output) = (Vec::new(), Vec::new());
    let are_parts = |a: &Block, b: &Block| matches!((a, b), (Block::Text(_), Block::Text(_)));
    for (index, blocks) in blocks.chunk_by(are_parts).enumerate() {
        let mut push = |name: &str, mut event: Value| {
            (event["type"], event["output_index"]) =
                (format!("response.{name}").into(), index.into());
            events.push(event);
        };
        let mut item = match &blocks[0] {
            Block::Text(_) => json!({ "type": "message", "content": [] }),
            Block::Reasoning => json!({ "type": "reasoning", "summary": [{ "text": MUSING }] }),
            Block::Call(_) => json!({ "type": "function_call", "name": "f", "arguments": "" }),
        };
        push("output_item.added", json!({ "item": item }));
        for (at, block) in blocks.iter().enumerate() {
            match block {
                Block::Text(pieces) => {
                    let part = |text: &str| json!({ "type": "output_text", "text": text });
                    push("content_part.added", json!({ "content_index": at, "part": part("") }));
                    for piece in pieces {
                        push("output_text.delta", json!({ "content_index": at, "delta": piece }));
                    }
                    push(
                        "output_text.done",
                        json!({ "content_index": at, "text": pieces.concat() }),
                    );
                    item["content"].as_array_mut().unwrap().push(part(&pieces.concat()));
                }
                Block::Reasoning => {
                    push("reasoning_summary_text.delta", json!({ "delta": MUSING }))
                }
                Block::Call(arguments) => {
                    for half in halves(arguments) {
                        push("function_call_arguments.delta", json!({ "delta": half }));
                    }
                    item["arguments"] = arguments.as_str().into();
                }
            }
        }
        push("output_item.done", json!({ "item": item }));
        output.push(item);
    }
    let response =
        |output| json!({ "id": "1", "object": "response", "error": null, "output": output });
    events.insert(0, json!({ "type": "response.created", "response": response(vec![]) }));
    events.push(json!({ "type": "response.completed", "response": response(output.clone()) }));
    (events, response(output))
}

fn messages(blocks: &[Block]) -> (Vec<Value>, Value) {
    let message = |content| json!({ "id": "1", "type": "message", "content": content });
    let (mut events, mut content) =
        (vec![json!({ "type": "message_start", "message": message(vec![]) })], vec![]);
    for (index, block) in blocks.iter().enumerate() {
        let (start, deltas, whole) = match block {
            Block::Text(pieces) => (
                json!({ "type": "text", "text": "" }),
                Vec::from_iter(
                    pieces.iter().map(|piece| json!({ "type": "text_delta", "text": piece })),
                ),
                json!({ "type": "text", "text": pieces.concat(), "citations": [{ "cited_text": MUSING }] }),
            ),
            Block::Reasoning => (
                json!({ "type": "thinking", "thinking": "" }),
                vec![json!({ "type": "thinking_delta", "thinking": MUSING })],
                json!({ "type": "thinking", "thinking": MUSING }),
            ),
            Block::Call(arguments) => (
                json!({ "type": "tool_use", "name": "f", "input": {} }),
                halves(arguments)
                    .map(|half| json!({ "type": "input_json_delta", "partial_json": half }))
                    .into(),
                json!({ "type": "tool_use", "name": "f", "input": arguments.parse::<Value>().unwrap_or_default() }),
            ),
        };
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.push(json!({ "type": "ping" }));
        events.extend(
            deltas
                .iter()
                .map(|it| json!({ "type": "content_block_delta", "index": index, "delta": it })),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
        content.push(whole);
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }));
    events.push(json!({ "type": "message_stop" }));
    (events, message(content))
}
