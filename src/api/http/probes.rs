//! Metrics and probes.

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;

use crate::api::Verifier;
use crate::api::instance::Instance;
use crate::engine::registry::Listing;
use crate::telemetry::{ModelState, Present};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Shared = State<Arc<Instance>>;

pub fn routes(instance: Arc<Instance>, metrics: PrometheusHandle) -> Router {
    let render = move |State(instance): Shared| {
        let present = Present {
            is_ready: instance.unreadiness().is_none(),
            models: instance.verifier().map(model_states).unwrap_or_default(),
        };
        ready(([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render() + &present.render()))
    };
    Router::new()
        .route("/metrics", get(render))
        .route("/healthz", get(async |State(instance): Shared| probe(instance.fault())))
        .route("/readyz", get(async |State(instance): Shared| probe(instance.unreadiness())))
        .with_state(instance)
}

fn model_states(verifier: &Verifier) -> Vec<ModelState> {
    let serving = verifier.registry().list().into_iter().filter(|listing| !listing.is_retired);
    let states = serving.map(|Listing { detector, execution, .. }| ModelState {
        labels: [&detector.name, &detector.digest, &execution.devices, execution.dtype]
            .map(Into::into),
        fallbacks: execution.fallbacks().count(),
    });
    states.collect()
}

fn probe(problem: Option<&str>) -> (StatusCode, String) {
    match problem {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
