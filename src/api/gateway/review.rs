//! The answers of one response. It is counted exactly once, however it ends.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::ops::Range;

use futures::future::select_all;

use super::ChatRequest;
use super::answer::{Answer, END, Note};
use crate::api::Verifier;
use crate::chat::Place;
use crate::settings::Policy;
use crate::telemetry::gateway::{Fate, Gap, count_response};

/// Each answer takes a page of the cache. Answers past this many pass as one, unchecked.
const MAX_ANSWERS: usize = 32;

pub struct Review {
    chat: ChatRequest,
    policy: Policy,
    verifier: Option<Verifier>,
    answers: Vec<Answer>,
    /// Which answer is being written at each place.
    open: BTreeMap<Place, usize>,
    gap: Option<Gap>,
    is_blocked: bool,
    is_complete: bool,
}

/// A piece of an answer, or its end, that is held until the policy lets it reach the client.
pub struct Fragment {
    answer: usize,
    bytes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Pass,
    Wait,
    Block,
}

impl Review {
    pub fn new(chat: ChatRequest, verifier: Option<Verifier>) -> Self {
        Self {
            policy: chat.policy(),
            gap: chat.evidence.as_ref().err().copied(),
            chat,
            verifier,
            answers: Vec::new(),
            open: BTreeMap::new(),
            is_blocked: false,
            is_complete: false,
        }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// An answer begins at its first text, so a choice with only a tool call has none.
    pub fn push(&mut self, place: Place, text: &str) -> Option<Fragment> {
        if text.is_empty() {
            return None;
        }
        let answer = self.open.get(&place).copied().unwrap_or_else(|| self.begin(place));
        Some(Fragment { answer, bytes: self.answers[answer].push(text) })
    }

    pub fn end(&mut self, place: Place) -> Option<Fragment> {
        self.open.remove(&place).map(|answer| self.end_answer(answer))
    }

    /// The response has no more text.
    pub fn end_all(&mut self) -> Vec<Fragment> {
        self.is_complete = true;
        mem::take(&mut self.open).into_values().map(|answer| self.end_answer(answer)).collect()
    }

    /// Notes that a part of the response cannot be checked, and decides on that part.
    pub fn miss(&mut self, gap: Gap) -> Decision {
        self.gap.get_or_insert(gap);
        if self.chat.fails_closed() { Decision::Block } else { Decision::Pass }
    }

    /// Stops waiting for the model.
    pub fn fail(&mut self, gap: Gap) {
        let running = self.answers.iter_mut().filter(|answer| answer.is_running());
        running.for_each(|answer| answer.fail(gap));
    }

    /// Decides on the fragments of one event. It waits while any of them is undecided.
    pub fn decide<'a>(&self, fragments: impl IntoIterator<Item = &'a Fragment>) -> Decision {
        let mut decision = Decision::Pass;
        for Fragment { answer, bytes } in fragments {
            match &self.answers[*answer] {
                answer if bytes.end <= answer.cleared() => {}
                answer if answer.is_blocked => decision = Decision::Block,
                _ => return Decision::Wait,
            }
        }
        decision
    }

    /// How many of a fragment's bytes may pass.
    pub fn cleared(&self, Fragment { answer, bytes }: &Fragment) -> usize {
        self.answers[*answer].cleared().clamp(bytes.start, bytes.end) - bytes.start
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        self.answers.iter_mut().flat_map(Answer::take_notes).collect()
    }

    /// The client has been refused the rest of the response.
    pub fn block(&mut self) {
        self.is_blocked = true;
        self.end_all();
    }

    /// Waits until a decision may have changed. It may be cancelled.
    pub async fn progress(&mut self) {
        let running = self.answers.iter_mut().filter(|answer| answer.is_running());
        let waits: Vec<_> = running.map(|answer| Box::pin(answer.progress())).collect();
        if waits.is_empty() { pending().await } else { drop(select_all(waits).await) }
    }

    /// Lets complete answers reach their verdicts, which nobody waits for. Others are cancelled.
    pub fn close(mut self) {
        // A client may hang up at the last event, before the end of the body.
        self.is_complete |= self.open.is_empty() && !self.answers.is_empty();
        if self.is_complete {
            tokio::spawn(async move {
                while self.answers.iter().any(Answer::is_running) {
                    self.progress().await;
                }
            });
        }
    }

    fn begin(&mut self, place: Place) -> usize {
        if self.answers.len() > MAX_ANSWERS {
            return MAX_ANSWERS;
        }
        let mut answer = Answer::new(place, self.chat.route.clone(), self.policy);
        match self.chat.prefill(self.verifier.as_ref()) {
            _ if self.answers.len() == MAX_ANSWERS => answer.abandon(Gap::TooLong),
            Ok(prefill) => answer.start(prefill),
            Err(gap) => answer.abandon(gap),
        }
        self.open.insert(place, self.answers.len());
        self.answers.push(answer);
        self.answers.len() - 1
    }

    fn end_answer(&mut self, answer: usize) -> Fragment {
        self.answers[answer].end();
        Fragment { answer, bytes: END..END }
    }
}

impl Drop for Review {
    fn drop(&mut self) {
        let gap = self.gap.or_else(|| self.answers.iter().find_map(|answer| answer.gap));
        let fate = if self.is_blocked {
            let (request_id, route) = (&self.chat.request_id, &self.chat.route.name);
            tracing::info!(request_id, route, unchecked = gap.map(Gap::label), "blocked");
            Fate::Blocked
        } else if gap.is_some() {
            Fate::Unchecked
        } else if !self.is_complete {
            Fate::Cancelled
        } else if self.answers.iter().any(|answer| answer.is_flagged) {
            Fate::Flagged
        } else if self.answers.is_empty() {
            Fate::NoText
        } else {
            Fate::Clean
        };
        count_response(self.chat.via, self.policy, fate, gap);
    }
}
