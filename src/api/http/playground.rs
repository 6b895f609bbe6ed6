//! A page for trying spanwatch, and the route that streams its answers.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use serde_json::json;

use super::check::{Checker, Request};
use super::json::Refusal;
use crate::proto::{CheckRequest, VerifyRequest};

const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";
const FILES: [(&str, &str, &str); 4] = [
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

pub fn files() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, media_type, text)| {
        let headers = [
            (CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
            (CONTENT_SECURITY_POLICY, POLICY.into()),
            (CACHE_CONTROL, "no-cache".into()),
        ];
        routes.route(path, get((headers, text)))
    })
}

/// A browser cannot stream a request, so the server plays the LLM. Each line of the response has a
/// `chunk` as it is sent to the model, a `report` or an `error`.
pub async fn replay(checker: State<Checker>, body: Body) -> Result<impl IntoResponse, Refusal> {
    let (verifier, request) = checker.admit::<Request>(body).await?;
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
