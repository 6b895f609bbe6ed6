//! The answers of one response. It is counted exactly once, however it ends.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::ops::Range;

use futures::future::select_all;

use super::Case;
use super::answer::{Answer, END, Note};
use crate::api::Verifier;
use crate::chat::Place;
use crate::proto::Start;
use crate::settings::{Policy, Share};
use crate::telemetry::gateway::{Fate, Gap, count_response};

/// Each answer reads the prompt anew. Any more share one that is not checked.
const MAX_ANSWERS: usize = 32;

pub struct Review {
    case: Case,
    policy: Policy,
    verifier: Option<Verifier>,
    answers: Vec<Answer>,
    /// Which answer is being written at each place.
    open: BTreeMap<Place, usize>,
    gap: Option<Gap>,
    is_blocked: bool,
    is_complete: bool,
}

/// A piece of an answer, or its end, that wants to reach the client.
pub struct Claim {
    answer: usize,
    bytes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ruling {
    Pass,
    Wait,
    Block,
}

impl Review {
    pub fn new(case: Case, verifier: Option<Verifier>) -> Self {
        Self {
            policy: case.policy(),
            gap: case.evidence.as_ref().err().copied(),
            case,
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

    /// An answer begins at its first text, so that a bare tool call costs the model nothing.
    pub fn push(&mut self, place: Place, text: &str) -> Option<Claim> {
        if text.is_empty() {
            return None;
        }
        let answer = self.open.get(&place).copied().unwrap_or_else(|| self.begin(place));
        Some(Claim { answer, bytes: self.answers[answer].push(text) })
    }

    pub fn end(&mut self, place: Place) -> Option<Claim> {
        self.open.remove(&place).map(|answer| self.end_answer(answer))
    }

    /// The response has no more text.
    pub fn end_all(&mut self) -> Vec<Claim> {
        self.is_complete = true;
        mem::take(&mut self.open).into_values().map(|answer| self.end_answer(answer)).collect()
    }

    /// Notes that a part of the response cannot be checked, and rules on that part.
    pub fn miss(&mut self, gap: Gap) -> Ruling {
        self.gap.get_or_insert(gap);
        if self.case.fails_closed() { Ruling::Block } else { Ruling::Pass }
    }

    /// Stops waiting for the model.
    pub fn fail(&mut self, gap: Gap) {
        let running = self.answers.iter_mut().filter(|answer| answer.is_running());
        running.for_each(|answer| answer.fail(gap));
    }

    /// Claims that travel together are blocked only once each is decided.
    pub fn rule<'a>(&self, claims: impl IntoIterator<Item = &'a Claim>) -> Ruling {
        let mut ruling = Ruling::Pass;
        for Claim { answer, bytes } in claims {
            match &self.answers[*answer] {
                answer if bytes.end <= answer.cleared() => {}
                answer if answer.is_blocked => ruling = Ruling::Block,
                _ => return Ruling::Wait,
            }
        }
        ruling
    }

    /// How many of a claim's bytes may pass.
    pub fn cleared(&self, Claim { answer, bytes }: &Claim) -> usize {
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

    /// Waits until a ruling may have changed. It may be cancelled.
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
        let mut answer = Answer::new(place, self.case.route.clone(), self.policy);
        match self.start() {
            _ if self.answers.len() == MAX_ANSWERS => answer.abandon(Gap::TooLong),
            Ok((verifier, start)) => answer.start(verifier, start),
            Err(gap) => answer.abandon(gap),
        }
        self.open.insert(place, self.answers.len());
        self.answers.push(answer);
        self.answers.len() - 1
    }

    fn start(&self) -> Result<(&Verifier, Start), Gap> {
        let Case { route, request_id, evidence, .. } = &self.case;
        let evidence = evidence.as_ref().map_err(|gap| *gap)?;
        let verifier = self.verifier.as_ref().ok_or(Gap::Overload)?;
        let mut start = Start {
            context: evidence.sources.clone(),
            model: route.model.clone(),
            language: route.language.clone(),
            threshold: route.threshold.map(Share::score),
            request_id: request_id.clone(),
            settled_only: true,
            ..Start::new(evidence.turns.join("\n\n"))
        };
        // Only what is flagged can be blocked.
        if self.policy == Policy::Enforce {
            start.threshold =
                verifier.threshold(&start).map(|own| own.min(route.block_threshold.score()));
        }
        Ok((verifier, start))
    }

    fn end_answer(&mut self, answer: usize) -> Claim {
        self.answers[answer].end();
        Claim { answer, bytes: END..END }
    }
}

impl Drop for Review {
    fn drop(&mut self) {
        let gap = self.gap.or_else(|| self.answers.iter().find_map(|answer| answer.gap));
        let fate = if self.is_blocked {
            let (request_id, route) = (&self.case.request_id, &self.case.route.name);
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
        count_response(self.case.via, self.policy, fate, gap);
    }
}
