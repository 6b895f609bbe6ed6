//! The routes of the HTTP listener.

mod check;
mod feedback;
mod json;
pub mod page;
mod playground;
mod probes;

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;

use super::access::Access;
use super::gateway::Gateway;
use super::gateway::litellm::Guardrail;
use super::instance::Instance;
use crate::Settings;
use check::Checker;
use json::Reader;
pub use json::Refusal;

const OPENAPI: &str = include_str!("../../proto/openapi.yaml");

pub fn routes(
    instance: &Arc<Instance>,
    gateway: Arc<Gateway>,
    access: &Access,
    metrics: PrometheusHandle,
    settings: &Settings,
) -> Router {
    let probes = probes::routes(Arc::clone(instance), metrics);
    if !settings.http_api {
        return probes;
    }
    let reader = Reader::new(instance.limiter.clone(), settings);
    let checker = Checker { instance: Arc::clone(instance), reader: reader.clone() };
    let guardrail = Arc::new(Guardrail::new(gateway, settings));
    let apply_guardrail = async move |body: Body| {
        Ok::<_, Refusal>(Json(guardrail.apply(reader.read(body).await?).await?))
    };
    let mut calls = Router::new()
        .route("/v1/check", post(check::check))
        .route("/v1/feedback", post(feedback::add))
        .route("/v1/lettucedetect/spans", post(check::lettuce_spans))
        .route("/v1/lettucedetect/token", post(check::lettuce_tokens))
        .route("/beta/litellm_basic_guardrail_api", post(apply_guardrail));
    let mut open =
        probes.route("/openapi.yaml", get(([(CONTENT_TYPE, "application/yaml")], OPENAPI)));
    if settings.playground {
        calls = calls.route("/playground/replay", post(playground::replay));
        open = open.merge(page::routes(&playground::FILES));
    }
    open.merge(
        access.guard(calls.with_state(checker), |status| Refusal::from(status).into_response()),
    )
}
