//! Sends one answer, and times its reports.

use std::collections::VecDeque;
use std::time::Duration;

use futures::TryStreamExt;
use futures::channel::mpsc;
use tokio::time::{self, Instant};
use tonic::{Code, Status};

use super::workload::Job;
use crate::cli::client::Client;
use crate::proto::{Report, Start, VerifyRequest};
use crate::stats::Arrivals;
use crate::text::{Cutter, stable_prefix};

/// When a call's messages are due.
#[derive(Clone, Copy)]
pub struct Pace {
    pub start: Instant,
    pub interval: Duration,
}

pub struct Timings {
    pub job: Job,
    pub last: Report,
    pub lags: Lags,
    /// From the start of the call until any text had settled.
    pub first_sentence: Option<Duration>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Lags {
    /// From each chunk to the report that has it scored.
    pub reports: Vec<Duration>,
    /// From the character that closes each sentence to the report that has it settled.
    pub settlements: Vec<Duration>,
    /// Chunks that were answered before they were scored.
    pub skipped: usize,
}

pub struct Failure {
    pub status: Status,
    /// From the start of the call.
    pub after: Duration,
}

impl Failure {
    pub fn is_refusal(&self) -> bool {
        self.status.code() == Code::ResourceExhausted
    }
}

pub type Outcome = Result<Timings, Failure>;

/// Without a `pace`, each chunk waits for the report on the one before.
pub async fn run(client: &Client, options: &Start, job: Job, pace: Option<Pace>) -> Outcome {
    let began = Instant::now();
    let timings = stream_answer(client, options, job, pace, began).await;
    timings.map_err(|status| Failure { status, after: began.elapsed() })
}

async fn stream_answer(
    client: &Client,
    options: &Start,
    job: Job,
    pace: Option<Pace>,
    began: Instant,
) -> Result<Timings, Status> {
    let (sender, requests) = mpsc::unbounded();
    // If the call has ended, its status says why.
    let send = |request| drop(sender.unbounded_send(request));
    send(VerifyRequest::start(job.start(options)));
    let mut reports = client.verify(requests).await?;
    let mut first_sentence = None;
    let (mut clock, mut sent) = (Clock::default(), 0);
    loop {
        // Lag counts from when a message was due, so a stall cannot hide by delaying it.
        let due = match pace {
            _ if sender.is_closed() => None,
            Some(Pace { start, interval }) => {
                Some(start + interval * job.chunks.len().min(sent + 1) as u32)
            }
            None => clock.is_answered().then(Instant::now),
        };
        tokio::select! {
            Some(due) = wait(due, pace.is_some()) => match job.chunks.get(sent) {
                Some(chunk) => {
                    send(VerifyRequest::chunk(chunk));
                    clock.chunk(chunk, due);
                    sent += 1;
                }
                None => {
                    sender.close_channel();
                    clock.end(due);
                }
            },
            report = reports.try_next() => {
                let report = report?.ok_or_else(|| Status::internal("the call ended without its last report"))?;
                clock.report(&report, Instant::now());
                if report.settled_bytes > 0 {
                    first_sentence.get_or_insert_with(|| began.elapsed());
                }
                if report.done {
                    return Ok(Timings { job, last: report, lags: clock.lags, first_sentence });
                }
            }
        }
    }
}

/// A timer would round even "now" up to the next millisecond.
async fn wait(due: Option<Instant>, is_timed: bool) -> Option<Instant> {
    if is_timed {
        time::sleep_until(due?).await;
    }
    due
}

/// Matches reports to what was sent.
#[derive(Default)]
struct Clock {
    cutter: Cutter,
    open_sentence: String,
    sent_bytes: usize,
    answered_bytes: usize,
    chunks: VecDeque<Chunk>,
    /// When each unsettled sentence was closed.
    sentences: Arrivals,
    lags: Lags,
}

struct Chunk {
    end: usize,
    /// How far the answer can be scored once it has arrived.
    scorable: usize,
    due: Instant,
}

impl Clock {
    fn is_answered(&self) -> bool {
        self.answered_bytes == self.sent_bytes
    }

    fn chunk(&mut self, text: &str, due: Instant) {
        for next in text.chars() {
            if self.cutter.cuts_before(next) {
                self.end(due);
            }
            self.open_sentence.push(next);
            self.sent_bytes += next.len_utf8();
        }
        let unstable = self.open_sentence.len() - stable_prefix(&self.open_sentence).len();
        self.chunks.push_back(Chunk {
            end: self.sent_bytes,
            scorable: self.sent_bytes - unstable,
            due,
        });
    }

    /// Closes the open sentence.
    fn end(&mut self, due: Instant) {
        self.sentences.push(self.sent_bytes, due.into_std());
        self.open_sentence.clear();
    }

    fn report(&mut self, report: &Report, now: Instant) {
        let [received, scored, settled] =
            [report.received_bytes, report.scored_bytes, report.settled_bytes]
                .map(|bytes| bytes as usize);
        let is_scored = |chunk: &mut Chunk| chunk.end <= received && chunk.scorable <= scored;
        while let Some(chunk) = self.chunks.pop_front_if(is_scored) {
            self.lags.reports.push(now - chunk.due);
        }
        let answered = self.chunks.iter().take_while(|chunk| chunk.end <= received);
        self.lags.skipped += answered.filter(|chunk| chunk.end > self.answered_bytes).count();
        self.answered_bytes = received;
        while let Some(closed) = self.sentences.pop_within(settled) {
            self.lags.settlements.push(now.into_std() - closed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_chunk_lags_until_it_is_scored_and_a_sentence_from_its_closing_character() {
        let (mut clock, began) = (Clock::default(), Instant::now());
        let at = |seconds| began + Duration::from_secs(seconds);
        let report = |received_bytes, scored_bytes, settled_bytes| Report {
            received_bytes,
            scored_bytes,
            settled_bytes,
            ..Report::default()
        };
        clock.chunk("The bridge op", at(0));
        clock.report(&report(13, 10, 0), at(1));
        clock.chunk("ened in 1931.", at(10));
        clock.report(&report(26, 10, 0), at(12));
        clock.chunk(" It is", at(20));
        clock.report(&report(26, 26, 26), at(23));
        assert!(!clock.is_answered());
        clock.report(&report(32, 29, 26), at(24));
        clock.end(at(30));
        clock.report(&report(32, 32, 32), at(35));

        let seconds = |lags: &[u64]| lags.iter().copied().map(Duration::from_secs).collect();
        let expected =
            Lags { reports: seconds(&[1, 13, 4]), settlements: seconds(&[3, 5]), skipped: 1 };
        assert_eq!(clock.lags, expected);
    }
}
