//! A chat request that a gateway has shown us: its route, its evidence and its policy.

use std::sync::Arc;

use crate::api::limiter::Permit;
use crate::api::{Prefill, Verifier};
use crate::chat::Evidence;
use crate::proto::Start;
use crate::session::{MAX_REQUEST_ID_BYTES, Request};
use crate::settings::{Policy, Route, Share};
use crate::telemetry::gateway::{Fate, Gap, Via, count_response};

/// A request whose response is to come.
#[derive(Clone)]
pub struct ChatRequest {
    pub via: Via,
    pub route: Arc<Route>,
    pub request_id: String,
    pub evidence: Result<Evidence, Gap>,
    /// Its part of `max_streams`, if the gateway's adapter has taken one.
    pub permit: Option<Permit>,
    /// `None` if the route wants one and the request has none.
    cache_salt: Option<String>,
    prefill: Option<Prefill>,
}

impl ChatRequest {
    /// It has no evidence yet.
    pub fn new(via: Via, route: Arc<Route>, request_id: &str) -> Self {
        let is_sampled = fastrand::f64() < route.sample_rate.0;
        Self {
            via,
            request_id: request_id[..request_id.floor_char_boundary(MAX_REQUEST_ID_BYTES)].into(),
            evidence: Err(if is_sampled { Gap::Request } else { Gap::NotSampled }),
            permit: None,
            cache_salt: route.cache_salt_header.is_none().then(String::new),
            prefill: None,
            route,
        }
    }

    /// `header` gives the value of one of the request's headers, or nothing.
    pub fn read_cache_salt<'a>(&mut self, header: impl FnOnce(&str) -> &'a str) {
        if let Some(name) = &self.route.cache_salt_header {
            self.cache_salt = Some(header(name)).filter(|salt| !salt.is_empty()).map(Into::into);
        }
    }

    /// The prompt that all its answers share. The first call starts encoding it.
    pub fn prefill(&mut self, verifier: Option<&Verifier>) -> Result<&Prefill, Gap> {
        let prefill = match self.prefill.take() {
            Some(prefill) => prefill,
            None => self.start_prefill(verifier)?,
        };
        Ok(self.prefill.insert(prefill))
    }

    pub fn is_sampled(&self) -> bool {
        self.evidence != Err(Gap::NotSampled)
    }

    pub fn fails_closed(&self) -> bool {
        self.route.fails_closed(self.policy())
    }

    /// The route's policy, but only `observe` if we lack the evidence that blocking would need.
    pub fn policy(&self) -> Policy {
        let is_fair = |evidence: &Evidence| {
            !evidence.is_incomplete && (self.route.retrieval || !evidence.sources.is_empty())
        };
        match (self.route.policy, &self.evidence) {
            (Policy::Enforce, Ok(evidence)) if !is_fair(evidence) => Policy::Observe,
            (policy, _) => policy,
        }
    }

    /// A copy under the policy `observe`, for a gateway that cannot annotate.
    pub fn observed(&self) -> Self {
        let mut route = Route::clone(&self.route);
        route.policy = Policy::Observe;
        Self { route: Arc::new(route), ..self.clone() }
    }

    pub fn pass(self, gap: Gap) {
        count_response(self.via, self.policy(), Fate::Unchecked, Some(gap));
    }

    fn start_prefill(&self, verifier: Option<&Verifier>) -> Result<Prefill, Gap> {
        let (evidence, route) = (self.evidence.as_ref().map_err(|gap| *gap)?, &self.route);
        let verifier = verifier.ok_or(Gap::Overload)?;
        let mut history = evidence.turns.clone();
        let mut start = Start {
            context: evidence.sources.clone(),
            model: route.model.clone(),
            language: route.language.clone(),
            threshold: route.threshold.map(Share::score),
            request_id: self.request_id.clone(),
            settled_only: true,
            evidence: route.evidence && self.policy() == Policy::Annotate,
            cache_salt: self.cache_salt.clone().unwrap_or_default(),
            ..Start::new(history.pop().unwrap_or_default())
        };
        // Only what is flagged can be blocked.
        if self.policy() == Policy::Enforce
            && let Some(models) = verifier.thresholds(&start)
        {
            let own = start.threshold.unwrap_or(models.flag);
            start.threshold = Some(own.min(route.block_threshold(models.block)));
        }
        let request = Request { start, history, is_private: self.cache_salt.is_none() };
        Ok(Prefill::start(verifier.clone(), request, self.permit.clone()))
    }
}
