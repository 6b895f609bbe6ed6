//! Runs a session between a client and the engine.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Instant;

use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::{coop, yield_now};

use super::{Error, Pool, Session};
use crate::engine::Lane;
use crate::proto::Report;
use crate::telemetry;

/// Chunks that have already arrived are read together, up to this many, and scored once.
const CHUNKS_AT_ONCE: usize = 64;

/// Sends every report but the last to `reports`, and returns the last with the lane already freed.
///
/// A report is built only when `reports` has room. So a slow reader gets them merged, and one that
/// never reads holds up nothing.
pub async fn drive(
    mut session: Session,
    mut lane: Lane,
    pool: &Pool,
    chunks: impl Stream<Item = Result<String, Error>>,
    reports: &mpsc::Sender<Result<Report, Error>>,
) -> Result<Report, Error> {
    let mut chunks = pin!(chunks.ready_chunks(CHUNKS_AT_ONCE));
    let mut arrivals = Arrivals::default();
    while !session.is_done() {
        tokio::select! {
            outcomes = lane.outcomes() => {
                outcomes?.into_iter().try_for_each(|outcome| session.absorb(outcome))?;
            }
            Ok(room) = reports.reserve(), if session.has_news() => room.send(Ok(session.report())),
            arrived = chunks.next(), if session.is_streaming() => match arrived {
                Some(arrived) => {
                    for chunk in arrived {
                        session.push(&chunk?)?;
                        arrivals.note(session.received_bytes());
                    }
                }
                None => session.end(),
            },
            () = yield_now(), if session.can_advance() => {}
        }
        if session.can_advance() {
            let is_slow = session.is_slow();
            let work = move || Ok((session.work()?, session));
            let (work, advanced) = if is_slow { pool.run(work).await? } else { work()? };
            lane.submit(work);
            session = advanced;
        }
        arrivals.record_lag(session.answered_bytes());
        // A flood of chunks must not keep this thread from other streams.
        coop::consume_budget().await;
    }
    Ok(session.last_report())
}

/// When each unanswered chunk came, by the byte at which it ends.
#[derive(Default)]
struct Arrivals(VecDeque<(usize, Instant)>);

impl Arrivals {
    fn note(&mut self, end: usize) {
        // Empty chunks share an entry, so that the answer's limit bounds this queue.
        if self.0.back().is_none_or(|&(last, _)| last < end) {
            self.0.push_back((end, Instant::now()));
        }
    }

    fn record_lag(&mut self, answered: usize) {
        while let Some((_, arrival)) = self.0.pop_front_if(|(end, _)| *end <= answered) {
            telemetry::record_report_lag(arrival.elapsed());
        }
    }
}
