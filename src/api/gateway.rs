//! Checks a gateway's traffic by its routes' policies. Envoy and LiteLLM each have an adapter.

mod answer;
pub mod ext_proc;
pub mod litellm;
mod relay;
mod request;
mod review;

use std::sync::Arc;

use tonic::Status;

use super::instance::Instance;
use crate::Settings;
use crate::settings::{Policy, Route, Target};
use crate::telemetry::gateway::{Fate, Gap, Via, count_response};
use request::ChatRequest;
use review::Review;

pub struct Gateway {
    instance: Arc<Instance>,
    routes: Vec<Arc<Route>>,
    /// The limit on a request's body, on one event, and on what is held back of a response.
    byte_limit: usize,
}

impl Gateway {
    pub fn new(instance: Arc<Instance>, settings: &Settings) -> Arc<Self> {
        let routes = settings.routes.iter().cloned().chain([Route::default()]).map(Arc::new);
        let byte_limit = settings.max_message_bytes();
        Arc::new(Self { instance, routes: routes.collect(), byte_limit })
    }

    /// A request that has no evidence yet. An unknown route name is an error, since it would turn
    /// `enforce` off.
    fn admit(&self, via: Via, target: Target<'_>, request_id: &str) -> Result<ChatRequest, Status> {
        let is_named = |route: &Arc<Route>| route.name.as_deref() == Some(target.name);
        let is_known = target.name.is_empty() || self.routes.iter().any(is_named);
        let Some(route) = self.routes.iter().find(|route| is_known && route.matches(target)) else {
            let cause = "the gateway names a route that is not in the setting routes";
            return Err(misconfigured(via, Policy::Observe, cause));
        };
        Ok(ChatRequest::new(via, Arc::clone(route), request_id))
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

fn misconfigured(via: Via, policy: Policy, cause: &'static str) -> Status {
    tracing::warn!(via = via.label(), cause, "a gateway is misconfigured");
    count_response(via, policy, Fate::Unchecked, Some(Gap::Config));
    Status::failed_precondition(cause)
}
