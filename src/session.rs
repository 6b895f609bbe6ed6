//! One answer: chunks in, work out, reports back.
//!
//! [`Session`] is a synchronous state machine. [`drive`] connects it to a client and the engine.

mod coverage;
mod driver;
mod error;
mod explain;
mod incremental;
mod lag;
mod limits;
mod pair;
mod pool;
mod prepare;
mod reporter;
mod verdict;

use std::sync::Arc;

pub use driver::drive;
pub use error::Error;
pub use limits::{Limits, MAX_REQUEST_ID_BYTES};
pub use pool::Pool;
pub use prepare::{Prepared, Preparer, Request};
pub use verdict::Verdict;

use crate::engine::{Outcome, Work};
use crate::model::Detector;
use crate::proto::Report;
use crate::text::{Layout, Prompt};
use incremental::SentenceReader;
use pair::PairReader;
use prepare::Options;
use reporter::Reporter;

/// The most text that is tokenized at once on a thread of the async runtime.
const INLINE_BYTES: usize = 4096;

pub struct Session {
    limits: Limits,
    answer: Answer,
    reader: Box<dyn Reader>,
    reporter: Reporter,
}

/// A whole answer with all that was found in it, which may be more than its client asked for.
pub struct Finished {
    pub answer: String,
    pub report: Report,
}

#[derive(Default)]
struct Answer {
    text: String,
    has_ended: bool,
}

/// One layout's way through an answer: what to score next, and what the scores mean.
trait Reader: Send {
    /// Whether `work` has input to read.
    fn can_advance(&self, answer: &Answer, reporter: &Reporter) -> bool;

    /// Whether `work` may tokenize more than [`INLINE_BYTES`].
    fn is_slow(&self, answer: &Answer) -> bool;

    /// Reads on in the answer, and returns what the model should score because of it.
    fn work(&mut self, answer: &Answer, reporter: &mut Reporter) -> Result<Work, Error>;

    fn absorb(&mut self, outcome: Outcome, answer: &Answer, reporter: &mut Reporter);

    fn is_done(&self) -> bool;
}

impl Session {
    fn new(detector: &Arc<Detector>, prompt: &Prompt, limits: Limits, options: Options) -> Self {
        let (shared, wants_drafts) = (Arc::clone(detector), !options.settled_only);
        let reader: Box<dyn Reader> = match &detector.layout {
            Layout::Incremental(layout) => {
                Box::new(SentenceReader::new(shared, *layout, wants_drafts))
            }
            Layout::Pair(layout) => Box::new(PairReader::new(
                shared,
                layout.clone(),
                prompt.clone(),
                limits.pair_passes,
                wants_drafts,
            )),
        };
        let reporter = Reporter::new(Arc::clone(detector), options);
        Self { limits, answer: Answer::default(), reader, reporter }
    }

    pub fn push(&mut self, chunk: &str) -> Result<(), Error> {
        self.limits.check_answer(self.received_bytes() + chunk.len())?;
        self.answer.text.push_str(chunk);
        // Any other chunk is answered when the report's counts move.
        if chunk.is_empty() && self.answered_bytes() == self.received_bytes() {
            self.reporter.owe_report();
        }
        Ok(())
    }

    pub fn end(&mut self) {
        self.answer.has_ended = true;
    }

    pub fn can_advance(&self) -> bool {
        self.reader.can_advance(&self.answer, &self.reporter)
    }

    pub fn is_slow(&self) -> bool {
        self.reader.is_slow(&self.answer)
    }

    pub fn work(&mut self) -> Result<Work, Error> {
        self.reader.work(&self.answer, &mut self.reporter)
    }

    pub fn absorb(&mut self, outcome: Outcome) -> Result<(), Error> {
        if outcome.scores.iter().flatten().any(|score| !score.probability.is_finite()) {
            return Err(Error::NotANumber);
        }
        self.reader.absorb(outcome, &self.answer, &mut self.reporter);
        Ok(())
    }

    pub fn received_bytes(&self) -> usize {
        self.answer.text.len()
    }

    pub fn answered_bytes(&self) -> usize {
        self.reporter.answered_bytes()
    }

    pub fn is_streaming(&self) -> bool {
        !self.answer.has_ended
    }

    pub fn is_done(&self) -> bool {
        self.reader.is_done()
    }

    /// Brings `verdict` up to date with what has settled.
    pub fn update(&self, verdict: &mut Verdict) {
        verdict.answer_bytes = self.received_bytes();
        if self.is_done() || self.reporter.settled_bytes() > verdict.settled_bytes {
            self.reporter.update(verdict);
        }
    }

    pub fn has_news(&self) -> bool {
        self.reporter.has_news()
    }

    /// What is new since the last call, however much that is.
    pub fn report(&mut self) -> Report {
        self.reporter.report()
    }

    /// Call it once, when the session is done.
    pub fn last_report(&mut self) -> Report {
        self.reporter.last_report()
    }

    pub fn finish(self) -> Finished {
        Finished { answer: self.answer.text, report: self.reporter.into_kept_report() }
    }
}
