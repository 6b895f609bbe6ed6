//! What to do with each part of a gateway's traffic.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::Share;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub name: Option<String>,
    host: Option<String>,
    path_prefix: Option<String>,

    pub policy: Policy,
    pub sample_rate: Share,
    pub threshold: Option<Share>,
    block_threshold: Option<Share>,
    pub contradictions_only: bool,
    pub evidence: bool,
    pub tool_calls: bool,
    deadline_ms: NonZeroU32,
    fail_closed: bool,
    pub retrieval: bool,
    pub assistant_turns: bool,
    pub model: String,
    pub language: String,
    pub cache_salt_header: Option<String>,
    pub(super) capture_rate: Option<Share>,
    pub(super) capture_flagged_rate: Option<Share>,
    pub(super) capture_disagreement_rate: Option<Share>,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            name: None,
            host: None,
            path_prefix: None,
            policy: Policy::Observe,
            sample_rate: Share(1.0),
            threshold: None,
            block_threshold: None,
            contradictions_only: false,
            evidence: false,
            tool_calls: false,
            deadline_ms: NonZeroU32::new(5000).expect("the default is positive"),
            fail_closed: false,
            retrieval: false,
            assistant_turns: false,
            model: String::new(),
            language: String::new(),
            cache_salt_header: None,
            capture_rate: None,
            capture_flagged_rate: None,
            capture_disagreement_rate: None,
        }
    }
}

/// What a gateway says of a request. It is empty where it says nothing.
#[derive(Clone, Copy, Default)]
pub struct Target<'a> {
    pub name: &'a str,
    pub host: &'a str,
    pub path: &'a str,
}

impl Route {
    /// The label of calls that come from no gateway.
    pub const DIRECT: &str = "direct";

    /// What captures and traces call it: its name, or else what it matches.
    pub fn label(&self) -> String {
        let matched = || [&self.host, &self.path_prefix].into_iter().flatten().cloned().collect();
        let label: String = self.name.clone().unwrap_or_else(matched);
        if label.is_empty() { "default".into() } else { label }
    }

    /// One that matches every request.
    pub fn with_policy(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn matches(&self, target: Target<'_>) -> bool {
        let without_port = target.host.rsplit_once(':').map_or(target.host, |(host, _)| host);
        let is_host = |host: &String| {
            host.eq_ignore_ascii_case(target.host) || host.eq_ignore_ascii_case(without_port)
        };
        self.name.as_ref().is_none_or(|name| name == target.name)
            && self.host.as_ref().is_none_or(is_host)
            && self.path_prefix.as_ref().is_none_or(|prefix| target.path.starts_with(prefix))
    }

    /// `policy` is the one that a request gets, which may be milder than the route's.
    pub fn fails_closed(&self, policy: Policy) -> bool {
        policy == Policy::Enforce && self.fail_closed
    }

    /// `models` is the one that the model suggests.
    pub fn block_threshold(&self, models: f32) -> f32 {
        self.block_threshold.map_or(models, Share::score)
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_millis(self.deadline_ms.get().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Policy {
    Observe,
    Annotate,
    Enforce,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Observe, Self::Annotate, Self::Enforce];

    pub fn name(self) -> &'static str {
        match self {
            Self::Observe => "observe",
            Self::Annotate => "annotate",
            Self::Enforce => "enforce",
        }
    }
}

impl TryFrom<String> for Policy {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|policy| policy.name().eq_ignore_ascii_case(&name));
        known.ok_or_else(|| format!("{name:?} is not observe, annotate or enforce"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_matches_by_each_key_that_it_sets() {
        let (host, path_prefix) = (Some("LLM.example".into()), Some("/rag/".into()));
        let route = Route { host, path_prefix, ..Route::default() };
        let target = |host, path| Target { name: "any", host, path };
        assert!(route.matches(target("llm.example:8080", "/rag/v1/messages")));
        assert!(!route.matches(target("llm.example", "/v1/messages")));
        assert!(!route.matches(target("example", "/rag/v1/messages")));
        assert!(!Route { name: Some("rag".into()), ..Route::default() }.matches(target("", "")));
        assert!(Route::default().matches(Target::default()));
    }
}
