//! A chat request that a gateway has shown us: its route, its evidence and its policy.

use std::sync::Arc;

use serde_json::Value;

use crate::arguments::GivenValues;
use crate::chat::{Api, Evidence, json};
use crate::checkpoint::Thresholds;
use crate::proto::Start;
use crate::session::{MAX_REQUEST_ID_BYTES, Request};
use crate::settings::{Policy, Route, Share};
use crate::telemetry::gateway::{Gap, Via};
use crate::telemetry::otel::TraceParent;

#[derive(Clone)]
pub struct ChatRequest {
    pub via: Via,
    pub route: Arc<Route>,
    pub request_id: String,
    pub parent: TraceParent,
    /// `None` unless its response is sure to be an answer.
    pub api: Option<Api>,
    pub asks_for_stream: bool,
    /// Or why its answers cannot be checked.
    pub grounds: Result<Grounds, Gap>,
    /// `None` if the route wants one and the request has none.
    cache_salt: Option<String>,
}

/// What a response is checked against.
#[derive(Clone)]
pub struct Grounds {
    evidence: Arc<Evidence>,
    /// Only if the route checks tool calls.
    pub values: Option<Arc<GivenValues>>,
}

/// What is read from a request's body. That takes a while, so it is done apart from the request.
pub struct RequestBody {
    api: Option<Api>,
    asks_for_stream: bool,
    grounds: Result<Grounds, Gap>,
}

impl RequestBody {
    pub fn parse(bytes: &[u8], path: &str, route: &Route) -> Self {
        Self::read(&json::parse(&String::from_utf8_lossy(bytes)).unwrap_or_default(), path, route)
    }

    pub fn read(body: &Value, path: &str, route: &Route) -> Self {
        let asks_for_stream = body["stream"] == true;
        let grounds = match Evidence::read(body, route.assistant_turns) {
            None => Err(Gap::Request),
            Some(_) if body["background"] == true && !asks_for_stream => Err(Gap::Background),
            Some(evidence) => {
                let values = route.tool_calls.then(|| GivenValues::read(body).into());
                Ok(Grounds { evidence: evidence.into(), values })
            }
        };
        Self { api: Api::of_body(body, path), asks_for_stream, grounds }
    }
}

impl ChatRequest {
    /// Its body is still to come.
    pub fn new(via: Via, route: Arc<Route>, request_id: &str) -> Self {
        let is_sampled = fastrand::f64() < route.sample_rate.0;
        Self {
            via,
            request_id: request_id[..request_id.floor_char_boundary(MAX_REQUEST_ID_BYTES)].into(),
            parent: TraceParent::default(),
            api: None,
            asks_for_stream: false,
            grounds: Err(if is_sampled { Gap::Request } else { Gap::NotSampled }),
            cache_salt: route.cache_salt_header.is_none().then(String::new),
            route,
        }
    }

    /// `header` gives the value of one of the request's headers, or nothing.
    pub fn read_headers<'a>(&mut self, header: impl Fn(&str) -> &'a str) {
        self.parent = self.parent.clone().or(TraceParent::read(&header));
        if let Some(name) = &self.route.cache_salt_header {
            self.cache_salt = Some(header(name)).filter(|salt| !salt.is_empty()).map(Into::into);
        }
    }

    pub fn set_body(&mut self, body: RequestBody) {
        self.api = self.api.or(body.api);
        (self.asks_for_stream, self.grounds) = (body.asks_for_stream, body.grounds);
    }

    /// Its answers will not be checked. One that could only be observed stays so.
    pub fn give_up(&mut self, gap: Gap) {
        if self.policy() == Policy::Observe {
            *self = self.observed();
        }
        if self.is_sampled() {
            self.grounds = Err(gap);
        }
    }

    /// Why none of its answers can be checked, if that is so.
    pub fn gap(&self) -> Option<Gap> {
        self.grounds.as_ref().err().copied()
    }

    pub fn is_sampled(&self) -> bool {
        self.gap() != Some(Gap::NotSampled)
    }

    /// The memory that it takes beyond its own size.
    pub fn bytes(&self) -> usize {
        self.grounds.as_ref().map_or(0, |Grounds { evidence, values }| {
            evidence.bytes() + values.as_deref().map_or(0, GivenValues::bytes)
        })
    }

    /// The route's policy, but only `observe` if we lack the evidence that blocking would need.
    pub fn text_policy(&self) -> Policy {
        self.policy_if(|evidence| self.route.retrieval || evidence.has_results)
    }

    /// A call needs no tool result to be judged on, since the user's words give its values too.
    pub fn call_policy(&self) -> Option<Policy> {
        self.route.tool_calls.then(|| self.policy_if(|_| true))
    }

    /// The stricter of the two.
    pub fn policy(&self) -> Policy {
        self.call_policy().unwrap_or_else(|| self.text_policy())
    }

    pub fn fails_closed(&self) -> bool {
        self.is_sampled() && self.route.fails_closed(self.policy())
    }

    /// A copy under the policy `observe`, for a gateway that cannot annotate.
    pub fn observed(&self) -> Self {
        let mut route = Route::clone(&self.route);
        route.policy = Policy::Observe;
        Self { route: Arc::new(route), ..self.clone() }
    }

    /// What the model is to judge its answers by. `thresholds` finds the model's own.
    pub fn prompt(
        &self,
        thresholds: impl FnOnce(&Start) -> Option<Thresholds>,
    ) -> Result<Request, Gap> {
        let (evidence, route) = (&self.grounds.as_ref().map_err(|gap| *gap)?.evidence, &self.route);
        let mut history = evidence.turns.clone();
        let mut start = Start {
            context: evidence.sources.clone(),
            model: route.model.clone(),
            language: route.language.clone(),
            threshold: route.threshold.map(Share::score),
            request_id: self.request_id.clone(),
            settled_only: true,
            evidence: route.evidence && route.policy == Policy::Annotate,
            cache_salt: self.cache_salt.clone().unwrap_or_default(),
            ..Start::new(history.pop().unwrap_or_default())
        };
        // Only what is flagged can be blocked.
        if self.text_policy() == Policy::Enforce
            && let Some(models) = thresholds(&start)
        {
            let own = start.threshold.unwrap_or(models.flag);
            start.threshold = Some(own.min(route.block_threshold(models.block)));
        }
        Ok(Request { start, history, is_private: self.cache_salt.is_none(), keeps_evidence: false })
    }

    fn policy_if(&self, is_enough: impl FnOnce(&Evidence) -> bool) -> Policy {
        let is_unfair = |it: &Grounds| it.evidence.is_incomplete || !is_enough(&it.evidence);
        match self.route.policy {
            Policy::Enforce if self.grounds.as_ref().is_ok_and(is_unfair) => Policy::Observe,
            policy => policy,
        }
    }
}
