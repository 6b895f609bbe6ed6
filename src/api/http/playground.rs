//! A page for trying spanwatch, and the route that streams its answers.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{self, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use serde_json::json;

use super::check::{Checker, Request};
use super::json::Refusal;
use super::page;
use crate::proto::{CheckRequest, VerifyRequest};

pub const FILES: [page::File; 4] = [
    ("/", "text/html", include_str!("playground/index.html")),
    ("/playground/style.css", "text/css", include_str!("playground/style.css")),
    ("/playground/app.js", "text/javascript", include_str!("playground/app.js")),
    ("/playground/examples.js", "text/javascript", include_str!("playground/examples.js")),
];
/// About 35 tokens a second, as an LLM writes.
const CHUNK_CHARS: usize = 8;
const PAUSE: Duration = Duration::from_millis(55);
/// A long answer comes in larger chunks.
const MAX_CHUNKS: usize = 300;

/// A browser cannot stream a request, so the server plays the LLM. Each line of the response has a
/// `chunk` as it is sent to the model, a `report` or an `error`.
pub async fn replay(
    checker: State<Checker>,
    http: extract::Request,
) -> Result<impl IntoResponse, Refusal> {
    let (verifier, _, request) = checker.admit::<Request>(http).await?;
    let CheckRequest { start, answer } = request.into();
    let chunks = tokio_stream::StreamExt::throttle(stream::iter(chunks(&answer)), PAUSE);
    let (echo, echoed) = mpsc::unbounded();
    let chunks = chunks.map(move |chunk| {
        let _ = echo.unbounded_send(json!({ "chunk": chunk }));
        VerifyRequest::chunk(chunk)
    });
    let reports = verifier.verify(stream::iter(start.map(VerifyRequest::start)).chain(chunks));
    let reports = reports.map(|report| match report {
        Ok(report) => json!({ "report": report }),
        Err(status) => Refusal::from(status).body(),
    });
    // No report may overtake a chunk that it answers.
    let lines = stream::select_with_strategy(echoed, reports, |(): &mut ()| stream::PollNext::Left);
    let lines = lines.map(|line| Ok::<_, Infallible>(format!("{line}\n")));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

fn chunks(answer: &str) -> Vec<String> {
    let characters: Vec<_> = answer.chars().collect();
    let size = CHUNK_CHARS.max(characters.len().div_ceil(MAX_CHUNKS));
    characters.chunks(size).map(String::from_iter).collect()
}
