//! Metrics and probes over HTTP.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;

use super::Verifier;
use crate::telemetry;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OK: (StatusCode, &str) = (StatusCode::OK, "ok\n");

type Loaded = Arc<OnceLock<Verifier>>;

pub fn routes(verifier: Loaded, metrics: PrometheusHandle) -> Router {
    let render = move |State(verifier): State<Loaded>| {
        let page = metrics.render() + &verifier.get().map(model_info).unwrap_or_default();
        std::future::ready(([(CONTENT_TYPE, PROMETHEUS_TEXT)], page))
    };
    Router::new()
        .route("/metrics", get(render))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(verifier)
}

fn model_info(verifier: &Verifier) -> String {
    let registry = verifier.registry();
    let serving = registry.list().into_iter().filter(|listing| !listing.is_retired);
    telemetry::render_models(serving.map(|listing| {
        let (name, digest) = (listing.detector.name.clone(), listing.detector.digest.clone());
        [name, digest, registry.device_names(), registry.dtype_name().into()]
    }))
}

/// Loading counts as alive, since a restart would only start it over.
async fn health(State(verifier): State<Loaded>) -> (StatusCode, &'static str) {
    if verifier.get().is_none_or(Verifier::is_running) {
        OK
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the model has stopped\n")
    }
}

async fn readiness(State(verifier): State<Loaded>) -> (StatusCode, &'static str) {
    if verifier.get().is_none() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the model is still loading\n");
    }
    health(State(verifier)).await
}
