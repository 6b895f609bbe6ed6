//! One tool call of a response. Under `enforce` it waits until its arguments are whole.

use std::mem;

use super::ChatRequest;
use super::note::Note;
use super::review::Decision;
use crate::chat::Place;
use crate::settings::Policy;
use crate::telemetry::gateway::{Gap, count_tool_call};

pub struct ToolCall {
    place: Place,
    policy: Policy,
    name: String,
    arguments: String,
    pub decision: Decision,
    pub is_flagged: bool,
    pub gap: Option<Gap>,
}

impl ToolCall {
    pub fn new(place: Place, policy: Policy) -> Self {
        let decision = if policy == Policy::Enforce { Decision::Wait } else { Decision::Pass };
        let (name, arguments) = Default::default();
        Self { place, policy, name, arguments, decision, is_flagged: false, gap: None }
    }

    pub fn push(&mut self, name: &str, arguments: &str) {
        if self.name.is_empty() {
            self.name = name.into();
        }
        self.arguments.push_str(arguments);
    }

    /// Checks it. A blocked call has a note too, so that an agent can learn what to mend.
    pub fn end(&mut self, request: &ChatRequest) -> Option<Note> {
        let values = request.grounds.as_ref().ok().and_then(|grounds| grounds.values.as_deref());
        let checked = values.and_then(|it| Some((it, it.check(&mem::take(&mut self.arguments))?)));
        let Some((values, flags)) = checked.filter(|_| self.gap.is_none()) else {
            return self.fail(request.gap().unwrap_or(Gap::Format), request);
        };
        self.is_flagged = !flags.is_empty();
        count_tool_call(self.is_flagged);
        if self.is_flagged {
            let paths =
                Vec::from_iter(flags.iter().map(|flag| flag.declared_path.as_str())).join(",");
            let (request_id, tool) = (&request.request_id, values.declared(&self.name));
            tracing::info!(request_id, tool, paths, "tool call flagged");
        }
        self.decide(self.is_flagged);
        let is_told = self.policy == Policy::Annotate || self.decision == Decision::Block;
        is_told.then(|| Note::of_tool_call(self.place, mem::take(&mut self.name), flags))
    }

    /// Gives up on checking it.
    pub fn fail(&mut self, gap: Gap, request: &ChatRequest) -> Option<Note> {
        let is_news = self.gap.is_none() && self.policy == Policy::Annotate;
        self.gap.get_or_insert(gap);
        self.decide(request.route.fails_closed(self.policy));
        is_news.then(|| Note::unchecked(self.place, gap))
    }

    fn decide(&mut self, blocks: bool) {
        if self.decision == Decision::Wait {
            self.decision = if blocks { Decision::Block } else { Decision::Pass };
        }
    }
}
