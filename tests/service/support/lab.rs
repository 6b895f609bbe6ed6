//! Files of rows, and a scripted LLM behind an OpenAI-compatible URL.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{spanwatch, stdout};

pub fn write_rows(folder: &Path, name: &str, rows: impl IntoIterator<Item = Value>) -> PathBuf {
    let lines: String = rows.into_iter().map(|row| format!("{row}\n")).collect();
    fs::write(folder.join(name), lines).unwrap();
    folder.join(name)
}

pub fn parse_rows(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The texts of a native row's spans.
pub fn labelled(row: &Value) -> Vec<String> {
    let text = |span: &Value| {
        let [start, end] = ["start", "end"].map(|key| span[key].as_u64().unwrap() as usize);
        row["answer"].as_str().unwrap().chars().take(end).skip(start).collect()
    };
    row["spans"].as_array().unwrap().iter().map(text).collect()
}

pub fn eval(model: impl AsRef<Path>, file: &Path) -> Command {
    let mut command = spanwatch();
    command.args(["eval", "--json", "--model"]).arg(model.as_ref()).arg(file);
    command.env("NO_PROXY", "127.0.0.1");
    command
}

/// What a command that must succeed printed.
pub fn printed_json(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.output().unwrap())).unwrap()
}

pub struct Llm {
    pub url: String,
    /// The headers and the body of each call.
    pub calls: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
}

impl Llm {
    /// `script` gets a call's last message, and how often that has come before. The test's runtime
    /// must have a thread to spare.
    pub async fn start(
        script: impl Fn(&str, usize) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let llm = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            calls: Arc::default(),
        };
        let calls = Arc::clone(&llm.calls);
        let complete = async move |headers: HeaderMap, Json(body): Json<Value>| {
            let mut calls = calls.lock();
            let earlier = calls.iter().filter(|(_, call)| *call == body).count();
            calls.push((headers, body.clone()));
            script(
                body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap(),
                earlier,
            )
        };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete)))
                .into_future(),
        );
        llm
    }

    pub fn reply(content: &str, finish_reason: &str) -> Response {
        let choice = json!({ "message": { "content": content }, "finish_reason": finish_reason });
        Json(json!({ "choices": [choice] })).into_response()
    }

    /// The connection breaks in the middle of the body.
    pub fn cut_off() -> Response {
        Body::from_stream(stream::iter([Ok("{\"choices\": ["), Err(io::Error::other("cut"))]))
            .into_response()
    }
}
