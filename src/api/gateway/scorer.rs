//! Runs a review's commands on the model, and gives it the reports and the time.

use std::collections::BTreeMap;
use std::future::pending;

use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use tokio_stream::{StreamExt, StreamMap};
use tonic::{Code, Status};

use crate::api::instance::Instance;
use crate::api::limiter::Permit;
use crate::api::{Caller, Prefill, Reports};
use crate::policy::{ChatRequest, Command, Review};
use crate::telemetry::gateway::Gap;

/// Its maps are by the numbers of the review's answers.
pub struct Scorer {
    prefill: Result<Prefill, Gap>,
    chunks: BTreeMap<usize, UnboundedSender<String>>,
    reports: StreamMap<usize, Reports>,
}

/// The time, as a review takes it.
pub fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Scorer {
    /// Begins to encode the prompt, which all answers share. `permit` is the request's, if it has
    /// one already.
    pub fn start(request: &ChatRequest, instance: &Instance, permit: Option<Permit>) -> Self {
        let verifier = instance.verifier();
        let prompt = request.prompt(|start| verifier?.thresholds(start));
        let (route, parent) = (Some(request.route.clone()), request.parent.clone());
        let caller = Caller { route, parent, deadline: None };
        let prefill = prompt.and_then(|prompt| {
            Ok(Prefill::start(verifier.ok_or(Gap::Overload)?.clone(), prompt, caller, permit))
        });
        Self { prefill, chunks: BTreeMap::new(), reports: StreamMap::new() }
    }

    /// One that fails every answer.
    pub fn absent(gap: Gap) -> Self {
        Self { prefill: Err(gap), chunks: BTreeMap::new(), reports: StreamMap::new() }
    }

    pub fn run_commands(&mut self, review: &mut Review) {
        for command in review.take_commands() {
            match (command, &self.prefill) {
                (Command::Open(answer), Ok(prefill)) => {
                    let (sender, chunks) = mpsc::unbounded();
                    self.chunks.insert(answer, sender);
                    self.reports.insert(answer, prefill.verify(chunks));
                }
                (Command::Open(answer), Err(gap)) => review.absorb(answer, Err(*gap)),
                // A session that has failed says why in its reports.
                (Command::Push(answer, chunk), _) => {
                    let _ = self.chunks.get(&answer).map(|sender| sender.unbounded_send(chunk));
                }
                (Command::End(answer), _) => drop(self.chunks.remove(&answer)),
            }
        }
    }

    /// Waits until a decision of `review` may have changed. It may be cancelled.
    pub async fn progress(&mut self, review: &mut Review) {
        self.run_commands(review);
        let deadline = OptionFuture::from(review.deadline().map(|time| sleep_until(time.into())));
        tokio::select! {
            biased;
            Some((answer, report)) = self.reports.next() => {
                review.absorb(answer, report.map_err(|status| gap_of(&status)));
            }
            Some(()) = deadline => review.expire(now()),
            else => pending().await,
        }
    }

    /// Lets a complete response's answers reach their verdicts, which nobody waits for. Those of any
    /// other are cancelled.
    pub fn finish(mut self, mut review: Review) {
        if !review.is_complete() {
            return;
        }
        self.run_commands(&mut review);
        tokio::spawn(async move {
            while let Some((answer, report)) = self.reports.next().await {
                review.absorb(answer, report.map_err(|status| gap_of(&status)));
            }
        });
    }
}

fn gap_of(status: &Status) -> Gap {
    match status.code() {
        Code::OutOfRange => Gap::TooLong,
        Code::ResourceExhausted | Code::Unavailable => Gap::Overload,
        Code::DeadlineExceeded => Gap::Deadline,
        _ => Gap::Error,
    }
}
