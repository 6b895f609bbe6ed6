//! `Feedback` over HTTP.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;

use super::check::Checker;
use super::json::Refusal;
use crate::api::feedback;
use crate::capture::Marked;
use crate::proto::{FeedbackRequest, Judgement, Label};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    request_id: String,
    judgement: String,
    spans: Option<Vec<Marked>>,
    answer: Option<String>,
}

pub async fn add(State(checker): State<Checker>, body: Body) -> Result<StatusCode, Refusal> {
    let Request { request_id, judgement, spans, answer } = checker.reader.read(body).await?;
    let name = judgement.to_ascii_uppercase();
    let name = format!("JUDGEMENT_{}", name.trim_start_matches("JUDGEMENT_"));
    let request = FeedbackRequest {
        spans: spans.into_iter().flatten().map(|it| Label::new(it.start..it.end)).collect(),
        answer: answer.unwrap_or_default(),
        ..FeedbackRequest::new(request_id, Judgement::from_str_name(&name).unwrap_or_default())
    };
    feedback::add(&checker.instance, request).await?;
    Ok(StatusCode::NO_CONTENT)
}
