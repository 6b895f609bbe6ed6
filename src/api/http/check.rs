//! `Check` over HTTP: in its own JSON, and in that of LettuceDetect's web API.

use std::mem;
use std::sync::Arc;

use axum::Json;
use axum::extract::{self, State};
use futures::stream;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{Reader, Refusal};
use crate::api::instance::Instance;
use crate::api::record::Record;
use crate::api::{Caller, Verifier};
use crate::proto::{CheckRequest, Report, Start};

#[derive(Clone)]
pub struct Checker {
    pub instance: Arc<Instance>,
    pub reader: Reader,
}

impl Checker {
    /// Reads the body. A call that fails here is still counted, as it would be over gRPC.
    pub async fn admit<T: DeserializeOwned>(
        &self,
        http: extract::Request,
    ) -> Result<(&Verifier, Caller, T), Refusal> {
        let caller = Caller::of_headers(http.headers());
        let verifier = self.instance.admit(&caller)?;
        let request = self.reader.read(http.into_body()).await;
        let request = request.or_else(|bad| Record::open(caller.clone()).close(Err(bad)))?;
        Ok((verifier, caller, request))
    }
}

/// Unknown fields are refused, or a misspelt `context` would be read as no context.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    prompt: Option<String>,
    context: Option<Vec<String>>,
    answer: String,
    model: Option<String>,
    threshold: Option<f32>,
    language: Option<String>,
    request_id: Option<String>,
    token_scores: Option<bool>,
    evidence: Option<bool>,
    cache_salt: Option<String>,
}

impl From<Request> for CheckRequest {
    fn from(request: Request) -> Self {
        let start = Start {
            context: request.context.unwrap_or_default(),
            model: request.model.unwrap_or_default(),
            threshold: request.threshold,
            language: request.language.unwrap_or_default(),
            request_id: request.request_id.unwrap_or_default(),
            token_scores: request.token_scores.unwrap_or_default(),
            evidence: request.evidence.unwrap_or_default(),
            cache_salt: request.cache_salt.unwrap_or_default(),
            ..Start::new(request.prompt.unwrap_or_default())
        };
        Self::new(start, request.answer)
    }
}

pub async fn check(
    State(checker): State<Checker>,
    http: extract::Request,
) -> Result<Json<Report>, Refusal> {
    let (verifier, caller, request) = checker.admit::<Request>(http).await?;
    Ok(Json(verifier.check_from(stream::iter([Ok(request.into())]), caller).await?))
}

#[derive(Deserialize)]
struct LettuceRequest {
    contexts: Vec<String>,
    question: String,
    answer: String,
}

pub async fn lettuce_spans(
    checker: State<Checker>,
    http: extract::Request,
) -> Result<Json<Value>, Refusal> {
    let (_, report) = lettuce_check(&checker, http, false).await?;
    let predictions = report.spans.iter().map(|span| {
        let (start, end, text) = (span.start, span.end, &span.text);
        json!({ "start": start, "end": end, "text": text, "hallucination_score": span.score })
    });
    Ok(lettuce_reply(predictions, &report))
}

pub async fn lettuce_tokens(
    checker: State<Checker>,
    http: extract::Request,
) -> Result<Json<Value>, Refusal> {
    let (answer, report) = lettuce_check(&checker, http, true).await?;
    // As in LettuceDetect, a token includes the space before it, so that the tokens spell the
    // answer.
    let mut start = 0;
    let predictions = report.tokens.iter().map(|token| {
        let end = answer.ceil_char_boundary(token.end_byte as usize).max(start);
        let text = &answer[mem::replace(&mut start, end)..end];
        json!({ "token": text, "hallucination_score": token.probability })
    });
    Ok(lettuce_reply(predictions, &report))
}

/// Returns the answer with its report.
async fn lettuce_check(
    checker: &Checker,
    http: extract::Request,
    token_scores: bool,
) -> Result<(String, Report), Refusal> {
    let (verifier, caller, request) = checker.admit(http).await?;
    let LettuceRequest { contexts, question, answer } = request;
    let start = Start { context: contexts, token_scores, ..Start::new(question) };
    let request = stream::iter([Ok(CheckRequest::new(start, &answer))]);
    let report = verifier.check_from(request, caller).await?;
    Ok((answer, report))
}

/// Adds `coverage` and `reason`, so that unread text does not look clean. LettuceDetect's client
/// ignores them.
fn lettuce_reply(predictions: impl Iterator<Item = Value>, report: &Report) -> Json<Value> {
    let (predictions, coverage) = (Value::from_iter(predictions), report.coverage().as_str_name());
    Json(json!({ "predictions": predictions, "coverage": coverage, "reason": report.reason }))
}
