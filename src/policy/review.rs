//! The answers and tool calls of one exchange. It is counted exactly once, however it ends.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::Instant;

use super::ChatRequest;
use super::answer::{Answer, END};
use super::note::Note;
use super::tool_call::ToolCall;
use crate::chat::{Event, Place, Text};
use crate::proto::Report;
use crate::telemetry::gateway::{Fate, Gap, count_response};

/// Each answer takes a page of the cache. Choices past this many are unchecked.
const MAX_ANSWERS: usize = 32;

pub struct Review {
    pub request: ChatRequest,
    answers: Vec<Answer>,
    /// Which answer each choice is writing.
    open_answers: BTreeMap<u64, usize>,
    calls: Vec<ToolCall>,
    open_calls: BTreeMap<Place, usize>,
    commands: Vec<Command>,
    call_notes: Vec<Note>,
    gap: Option<Gap>,
    has_seen_end: bool,
    is_blocked: bool,
}

/// What the model is to do for the answer of this number. Its results go to [`Review::absorb`].
#[derive(Debug, PartialEq)]
pub enum Command {
    Open(usize),
    Push(usize, String),
    End(usize),
}

/// A piece of a response that is held until the policy lets it reach the client.
pub enum Fragment {
    Text {
        answer: usize,
        place: Place,
        bytes: Range<usize>,
    },
    AnswerEnd(usize),
    Call {
        call: usize,
        place: Place,
    },
    /// It cannot be checked, and the route fails closed.
    Refused(Option<Place>),
}

/// Of several, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Pass,
    Block,
    Wait,
}

impl Review {
    pub fn new(request: ChatRequest) -> Self {
        Self {
            request,
            answers: Vec::new(),
            open_answers: BTreeMap::new(),
            calls: Vec::new(),
            open_calls: BTreeMap::new(),
            commands: Vec::new(),
            call_notes: Vec::new(),
            gap: None,
            has_seen_end: false,
            is_blocked: false,
        }
    }

    /// Lets the response pass unchecked, without reading it.
    pub fn pass(mut self, gap: Gap) {
        self.gap = Some(if self.request.is_sampled() { gap } else { Gap::NotSampled });
    }

    /// The response begins. `None` if nothing would come of reading it.
    pub fn begin(mut self) -> Option<Self> {
        self.gap = self.request.gap();
        (self.gap.is_none() || self.request.fails_closed()).then_some(self)
    }

    /// Returns what the event must wait for.
    pub fn read(&mut self, event: Event, now: Instant) -> Vec<Fragment> {
        match event {
            Event::Text(Text { text, .. }) if text.is_empty() => Vec::new(),
            Event::Text(text) => Vec::from_iter(self.push_text(&text, now)),
            Event::Call { place, name, arguments } => {
                let mut fragments = self.read(Event::Break(place.choice), now);
                fragments.extend(self.push_call(place, &name, &arguments));
                fragments
            }
            Event::CallEnd(place) => Vec::from_iter(self.end_call(place)),
            // The last answer that there is room for takes all further text.
            Event::Break(_) if self.answers.len() == MAX_ANSWERS => Vec::new(),
            Event::Break(choice) => Vec::from_iter(self.end_answer(choice, now)),
            Event::End(choice) => {
                self.has_seen_end = true;
                let calls = self.open_calls.range(Place { choice, ..Place::default() }..);
                let calls = calls.map(|(&place, _)| place).take_while(|it| it.choice == choice);
                let calls = Vec::from_iter(calls).into_iter().filter_map(|it| self.end_call(it));
                let mut fragments = Vec::from_iter(calls);
                fragments.extend(self.end_answer(choice, now));
                fragments
            }
            Event::Unknown => Vec::from_iter(self.miss(Gap::Format)),
            Event::Error => {
                self.gap = Some(Gap::Upstream);
                self.end_all(now)
            }
        }
    }

    /// The response has no more text.
    pub fn end_all(&mut self, now: Instant) -> Vec<Fragment> {
        self.has_seen_end = true;
        let calls = self.open_calls.keys().map(|place| place.choice);
        let choices = Vec::from_iter(self.open_answers.keys().copied().chain(calls));
        choices.into_iter().flat_map(|choice| self.read(Event::End(choice), now)).collect()
    }

    /// Notes that a part of the response cannot be checked.
    pub fn miss(&mut self, gap: Gap) -> Option<Fragment> {
        self.gap.get_or_insert(gap);
        self.request.fails_closed().then_some(Fragment::Refused(None))
    }

    /// Stops waiting, for the model and for the rest of any call.
    pub fn fail(&mut self, gap: Gap) {
        self.answers.iter_mut().for_each(|answer| answer.fail(gap));
        for &call in self.open_calls.values() {
            self.call_notes.extend(self.calls[call].fail(gap, &self.request));
        }
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        mem::take(&mut self.commands)
    }

    pub fn absorb(&mut self, answer: usize, result: Result<Report, Gap>) {
        match result {
            Ok(report) => self.answers[answer].absorb(report),
            Err(gap) => self.answers[answer].fail(gap),
        }
    }

    /// When [`Self::expire`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.answers.iter().filter_map(Answer::deadline).min()
    }

    /// Gives up on the answers that the model is late for. It goes on with them, so that the log
    /// still gets their verdicts.
    pub fn expire(&mut self, now: Instant) {
        let is_late = |answer: &&mut Answer| answer.deadline().is_some_and(|time| time <= now);
        self.answers.iter_mut().filter(is_late).for_each(|answer| answer.fail(Gap::Deadline));
    }

    pub fn decide(&self, fragments: &[Fragment]) -> Decision {
        let decisions = fragments.iter().map(|fragment| match fragment {
            Fragment::Text { answer, bytes, .. } => self.answers[*answer].decide(bytes.end),
            Fragment::AnswerEnd(answer) => self.answers[*answer].decide(END),
            Fragment::Call { call, .. } => self.calls[*call].decision,
            Fragment::Refused(_) => Decision::Block,
        });
        decisions.max().unwrap_or(Decision::Pass)
    }

    /// What may pass of a fragment that has a place.
    pub fn cleared(&self, fragment: &Fragment) -> Option<Text> {
        let (place, text) = match fragment {
            Fragment::Text { answer, place, bytes } => {
                (place, self.answers[*answer].cleared_text(bytes))
            }
            Fragment::Call { place, .. } | Fragment::Refused(Some(place)) => (place, ""),
            Fragment::AnswerEnd(_) | Fragment::Refused(None) => return None,
        };
        Some(Text { place: *place, text: text.into() })
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        let notes = self.answers.iter_mut().flat_map(Answer::take_notes);
        notes.chain(self.call_notes.drain(..)).collect()
    }

    /// The client has been refused the rest of the response.
    pub fn block(&mut self, now: Instant) {
        self.is_blocked = !self.has_upstream_failed();
        // What is half written of a call says nothing.
        self.open_calls.clear();
        self.end_all(now);
    }

    pub fn has_upstream_failed(&self) -> bool {
        self.gap == Some(Gap::Upstream)
    }

    /// Whether the provider has finished. A client may hang up then, before the end of the body.
    pub fn is_complete(&self) -> bool {
        self.has_seen_end && self.open_answers.is_empty() && self.open_calls.is_empty()
    }

    fn push_text(&mut self, text: &Text, now: Instant) -> Option<Fragment> {
        let (place, count) = (text.place, self.answers.len());
        if count == MAX_ANSWERS && !self.open_answers.contains_key(&place.choice) {
            return self.miss(Gap::TooLong).map(|_| Fragment::Refused(Some(place)));
        }
        let answer = *self.open_answers.entry(place.choice).or_insert(count);
        if answer == count {
            self.answers.push(Answer::new(self.request.route.clone(), self.request.text_policy()));
        }
        let had_text = self.answers[answer].has_text();
        let (bytes, chunk) = self.answers[answer].push(text, now);
        self.score(answer, had_text, chunk);
        Some(Fragment::Text { answer, place, bytes })
    }

    fn end_answer(&mut self, choice: u64, now: Instant) -> Option<Fragment> {
        let answer = self.open_answers.remove(&choice)?;
        let had_text = self.answers[answer].has_text();
        let chunk = self.answers[answer].end(now);
        self.score(answer, had_text, chunk);
        let has_session = self.answers[answer].has_text() && self.request.gap().is_none();
        self.commands.extend(has_session.then_some(Command::End(answer)));
        Some(Fragment::AnswerEnd(answer))
    }

    /// A session opens at its answer's first text, so one with only reasoning has none.
    fn score(&mut self, answer: usize, had_text: bool, chunk: String) {
        if chunk.is_empty() {
            return;
        }
        if let Some(gap) = self.request.gap() {
            return self.answers[answer].fail(gap);
        }
        self.commands.extend((!had_text).then_some(Command::Open(answer)));
        self.commands.push(Command::Push(answer, chunk));
    }

    fn push_call(&mut self, place: Place, name: &str, arguments: &str) -> Option<Fragment> {
        let (policy, count) = (self.request.call_policy()?, self.calls.len());
        let call = *self.open_calls.entry(place).or_insert(count);
        if call == count {
            self.calls.push(ToolCall::new(place, policy));
        }
        self.calls[call].push(name, arguments);
        Some(Fragment::Call { call, place })
    }

    fn end_call(&mut self, place: Place) -> Option<Fragment> {
        let call = self.open_calls.remove(&place)?;
        self.call_notes.extend(self.calls[call].end(&self.request));
        Some(Fragment::Call { call, place })
    }

    fn outcome(&self) -> (Fate, Option<Gap>) {
        let (answers, calls) = (self.answers.iter(), self.calls.iter());
        let mut gaps = answers.clone().map(|it| it.gap).chain(calls.clone().map(|it| it.gap));
        let gap = self.gap.or_else(|| gaps.find_map(|gap| gap));
        let fate = if self.is_blocked {
            Fate::Blocked
        } else if gap.is_some() {
            Fate::Unchecked
        } else if !self.is_complete() {
            Fate::Cancelled
        } else if answers.clone().any(|it| it.is_flagged) || calls.clone().any(|it| it.is_flagged) {
            Fate::Flagged
        } else if self.answers.iter().any(Answer::has_text) || !self.calls.is_empty() {
            Fate::Clean
        } else {
            Fate::NoText
        };
        (fate, gap)
    }
}

impl Drop for Review {
    fn drop(&mut self) {
        let ((fate, gap), request) = (self.outcome(), &self.request);
        if fate == Fate::Blocked {
            let (request_id, route) = (&request.request_id, &request.route.name);
            tracing::info!(request_id, route, unchecked = gap.map(Gap::label), "blocked");
        }
        let is_text_only = self.calls.is_empty() && fate != Fate::Blocked;
        let policy = if is_text_only { request.text_policy() } else { request.policy() };
        count_response(request.via, policy, fate, gap);
    }
}
