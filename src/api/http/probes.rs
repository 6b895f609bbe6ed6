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
use crate::telemetry::Present;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Shared = State<Arc<Instance>>;

pub fn routes(instance: Arc<Instance>, metrics: PrometheusHandle) -> Router {
    let render = move |State(instance): Shared| {
        let present = Present {
            is_ready: instance.unreadiness().is_none(),
            models: instance.verifier().map(model_labels).unwrap_or_default(),
        };
        ready(([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render() + &present.render()))
    };
    Router::new()
        .route("/metrics", get(render))
        .route("/healthz", get(async |State(instance): Shared| probe(instance.fault())))
        .route("/readyz", get(async |State(instance): Shared| probe(instance.unreadiness())))
        .with_state(instance)
}

fn model_labels(verifier: &Verifier) -> Vec<[String; 4]> {
    let registry = verifier.registry();
    let serving = registry.list().into_iter().filter(|listing| !listing.is_retired);
    let labels = serving.map(|listing| {
        let (name, digest) = (listing.detector.name.clone(), listing.detector.digest.clone());
        [name, digest, registry.device_names(), registry.dtype_name().into()]
    });
    labels.collect()
}

fn probe(problem: Option<&str>) -> (StatusCode, String) {
    match problem {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
