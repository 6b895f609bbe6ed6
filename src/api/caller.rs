//! What a transport knows of a call, besides its messages.

use std::sync::Arc;

use axum::http::HeaderMap;
use tokio::time::Instant;

use crate::settings::Route;
use crate::telemetry::otel::TraceParent;

#[derive(Clone, Default)]
pub struct Caller {
    /// `None` unless the call comes from a gateway.
    pub route: Option<Arc<Route>>,
    pub parent: TraceParent,
    pub deadline: Option<Instant>,
}

impl Caller {
    pub fn of_headers(headers: &HeaderMap) -> Self {
        let header = |name: &str| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or("");
        Self { parent: TraceParent::read(header), ..Self::default() }
    }

    pub fn route_label(&self) -> String {
        self.route.as_ref().map_or(Route::DIRECT.into(), |route| route.label())
    }
}
