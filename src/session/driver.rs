//! Runs a session between a client and the engine.

use std::pin::pin;
use std::time::Instant;

use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::{coop, yield_now};

use super::lag::Lag;
use super::{Error, Pool, Session, Verdict};
use crate::engine;
use crate::proto::Report;
use crate::telemetry;

/// Chunks that have already arrived are read together, up to this many, and scored once.
const CHUNKS_AT_ONCE: usize = 64;

/// Sends every report but the last to `reports`, and returns the session once it is done and
/// its stream closed. It keeps `verdict` up to date, since it may be cancelled at any point.
///
/// A report is built only when `reports` has room. So a slow reader gets them merged, and one that
/// never reads holds up nothing.
pub async fn drive(
    mut session: Session,
    mut stream: engine::Stream,
    pool: &Pool,
    chunks: impl Stream<Item = Result<String, Error>>,
    reports: &mpsc::Sender<Report>,
    verdict: &mut Verdict,
) -> Result<Session, Error> {
    let mut chunks = pin!(chunks.ready_chunks(CHUNKS_AT_ONCE));
    let mut lag = Lag::default();
    while !session.is_done() {
        tokio::select! {
            outcomes = stream.outcomes() => {
                outcomes?.into_iter().try_for_each(|outcome| session.absorb(outcome))?;
            }
            Ok(room) = reports.reserve(), if session.has_news() => room.send(session.report()),
            arrived = chunks.next(), if session.is_streaming() => match arrived {
                Some(arrived) => {
                    for chunk in arrived {
                        session.push(&chunk?)?;
                        lag.chunk_came(session.received_bytes());
                    }
                }
                None => {
                    session.end();
                    lag.answer_ended();
                }
            },
            () = yield_now(), if session.can_advance() => {}
        }
        if session.can_advance() {
            let is_slow = session.is_slow();
            let work = move || {
                let began = Instant::now();
                let work = session.work()?;
                if !work.is_empty() {
                    telemetry::record_tokenize("answer", began.elapsed());
                }
                Ok((work, session))
            };
            let (work, advanced) = if is_slow { pool.run(work).await? } else { work()? };
            stream.submit(work);
            session = advanced;
        }
        session.update(verdict);
        // Nobody waits for a shadow, so its lag must raise no alert.
        if !stream.is_shadow() {
            lag.record(session.answered_bytes(), verdict.settled_bytes);
        }
        // A flood of chunks must not keep this thread from other streams.
        coop::consume_budget().await;
    }
    Ok(session)
}
