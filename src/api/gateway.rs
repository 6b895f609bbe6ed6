//! Carries a gateway's traffic to [`crate::policy`], and that one's commands to the model. Envoy,
//! LiteLLM and our own proxy each have an adapter.

mod exchange;
pub mod ext_proc;
pub mod litellm;
pub mod proxy;
mod scorer;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tonic::Status;

use super::instance::Instance;
use crate::Settings;
use crate::policy::ChatRequest;
use crate::settings::{Policy, Route, Target};
use crate::telemetry::gateway::{Fate, Gap, Via, count_response};

/// The gRPC metadata or the header that names a route.
const ROUTE_KEY: &str = "x-spanwatch-route";

pub struct Gateway {
    instance: Arc<Instance>,
    /// A request keeps the route that it began with.
    routes: ArcSwap<Vec<Arc<Route>>>,
    /// The limit on a request's body, on one event, and on what is held back of a response.
    byte_limit: usize,
}

impl Gateway {
    pub fn new(instance: Arc<Instance>, settings: &Settings) -> Arc<Self> {
        let byte_limit = settings.max_message_bytes();
        let gateway = Self { instance, routes: ArcSwap::default(), byte_limit };
        gateway.set_routes(settings);
        Arc::new(gateway)
    }

    pub fn set_routes(&self, settings: &Settings) {
        let last = Route::with_policy(settings.default_policy);
        let routes = settings.routes.iter().cloned().chain([last]).map(Arc::new);
        self.routes.store(Arc::new(routes.collect()));
    }

    pub fn routes_to(&self, model: &str) -> bool {
        self.routes.load().iter().any(|route| route.model == model)
    }

    /// A request whose body is still to come. An unknown route name is an error, since it would turn
    /// `enforce` off.
    fn admit(&self, via: Via, target: Target<'_>, request_id: &str) -> Result<ChatRequest, Status> {
        let is_named = |route: &Arc<Route>| route.name.as_deref() == Some(target.name);
        let routes = self.routes.load();
        let is_known = target.name.is_empty() || routes.iter().any(is_named);
        let Some(route) = routes.iter().find(|route| is_known && route.matches(target)) else {
            let cause = "the gateway names a route that is not in the setting routes";
            return Err(misconfigured(via, Policy::Observe, cause));
        };
        Ok(ChatRequest::new(via, Arc::clone(route), request_id))
    }
}

fn misconfigured(via: Via, policy: Policy, cause: &'static str) -> Status {
    tracing::warn!(via = via.label(), cause, "a gateway is misconfigured");
    count_response(via, policy, Fate::Unchecked, Some(Gap::Config));
    Status::failed_precondition(cause)
}
