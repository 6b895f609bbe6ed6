//! Checks a gateway's traffic by its routes' policies. Envoy and LiteLLM each have an adapter.

mod answer;
pub mod ext_proc;
pub mod litellm;
mod relay;
mod review;

use std::sync::Arc;

use tonic::Status;

use super::instance::Instance;
use crate::Settings;
use crate::chat::Evidence;
use crate::session::MAX_REQUEST_ID_BYTES;
use crate::settings::{Policy, Route, Target};
use crate::telemetry::gateway::{Fate, Gap, Via, count_response};
use review::Review;

pub struct Gateway {
    instance: Arc<Instance>,
    routes: Vec<Arc<Route>>,
    /// On a request's body, on an event, and on what is held back of a response.
    byte_limit: usize,
}

/// A request whose response is to come.
#[derive(Clone)]
struct ChatRequest {
    via: Via,
    route: Arc<Route>,
    request_id: String,
    evidence: Result<Evidence, Gap>,
}

impl Gateway {
    pub fn new(instance: Arc<Instance>, settings: &Settings) -> Arc<Self> {
        let routes = settings.routes.iter().cloned().chain([Route::default()]).map(Arc::new);
        let byte_limit = settings.max_message_bytes();
        Arc::new(Self { instance, routes: routes.collect(), byte_limit })
    }

    /// A request that has no evidence yet. A misspelt name must not turn enforcement off in silence.
    fn admit(&self, via: Via, target: Target<'_>, request_id: &str) -> Result<ChatRequest, Status> {
        let is_named = |route: &Arc<Route>| route.name.as_deref() == Some(target.name);
        let is_known = target.name.is_empty() || self.routes.iter().any(is_named);
        let Some(route) = self.routes.iter().find(|route| is_known && route.matches(target)) else {
            let cause = "the gateway names a route that is not in the setting routes";
            return Err(misconfigured(via, Policy::Observe, cause));
        };
        let is_sampled = fastrand::f64() < route.sample_rate.0;
        Ok(ChatRequest {
            via,
            route: Arc::clone(route),
            request_id: request_id[..request_id.floor_char_boundary(MAX_REQUEST_ID_BYTES)].into(),
            evidence: Err(if is_sampled { Gap::Request } else { Gap::NotSampled }),
        })
    }

    /// `None` if the response is to pass unchecked, which is then counted.
    fn review(&self, chat: ChatRequest) -> Option<Review> {
        match chat.evidence {
            Err(gap) if !chat.is_sampled() || !chat.fails_closed() => {
                chat.pass(gap);
                None
            }
            _ => Some(Review::new(chat, self.instance.verifier().cloned())),
        }
    }
}

impl ChatRequest {
    fn is_sampled(&self) -> bool {
        self.evidence != Err(Gap::NotSampled)
    }

    fn fails_closed(&self) -> bool {
        self.route.fails_closed(self.policy())
    }

    /// The route's, unless that would block an answer for lacking evidence that we never had.
    fn policy(&self) -> Policy {
        let is_fair = |evidence: &Evidence| {
            !evidence.is_incomplete && (self.route.retrieval || !evidence.sources.is_empty())
        };
        match (self.route.policy, &self.evidence) {
            (Policy::Enforce, Ok(evidence)) if !is_fair(evidence) => Policy::Observe,
            (policy, _) => policy,
        }
    }

    /// The same, for a gateway that has no way to carry out another policy.
    fn observed(&self) -> Self {
        let mut route = Route::clone(&self.route);
        route.policy = Policy::Observe;
        Self { route: Arc::new(route), ..self.clone() }
    }

    fn pass(self, gap: Gap) {
        count_response(self.via, self.policy(), Fate::Unchecked, Some(gap));
    }
}

fn misconfigured(via: Via, policy: Policy, cause: &'static str) -> Status {
    tracing::warn!(via = via.label(), cause, "a gateway is misconfigured");
    count_response(via, policy, Fate::Unchecked, Some(Gap::Config));
    Status::failed_precondition(cause)
}
