//! One answer: chunks in, work out, reports back.
//!
//! [`Session`] is a synchronous state machine. [`drive`] connects it to a client and the engine.

mod coverage;
mod driver;
mod error;
mod ledger;
mod opening;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

pub use driver::drive;
pub use error::Error;
pub use opening::{Limits, Options};

use crate::engine::{Block, Outcome, Work};
use crate::model::Detector;
use crate::proto::Report;
use crate::text::{Cutter, Pager, Token, stable_prefix};
use ledger::Ledger;

/// How far past the settled text an answer is tokenized. It bounds a stream's queued work, and how
/// long one large chunk can hold a thread of the async runtime.
const LOOKAHEAD_BYTES: usize = 4096;

pub struct Session {
    detector: Arc<Detector>,
    limits: Limits,
    settled_only: bool,
    answer: String,
    input: Input,
    cutter: Cutter,
    pager: Pager,
    /// The open sentence: from the last cut, to as far as the cutter has read.
    open: Range<usize>,
    /// The open sentence is worth scoring again once its stable part ends after this.
    drafted_until: usize,
    /// What awaits an outcome, in the answer's order.
    pending: VecDeque<Pending>,
    next_serial: u64,
    /// The scored blocks of the sentence that settles next.
    settling: Vec<(Token, f32)>,
    ledger: Ledger,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Streaming,
    Ended,
    /// Ended, and the last sentence is closed.
    Exhausted,
}

struct Pending {
    serial: u64,
    role: Role,
    /// The text that its tokens count their offsets from.
    text: Range<usize>,
    /// Its outcome answers the chunks up to here.
    answers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The open sentence so far.
    Draft,
    /// A block of a closed sentence that has more.
    Part,
    LastPart,
    /// A closed sentence without tokens, which only waits for those before it.
    Blank,
}

impl Session {
    pub fn new(detector: Arc<Detector>, limits: Limits, options: Options) -> Self {
        Self {
            limits,
            settled_only: options.settled_only,
            answer: String::new(),
            input: Input::Streaming,
            cutter: Cutter::default(),
            pager: Pager::new(detector.layout),
            open: 0..0,
            drafted_until: 0,
            pending: VecDeque::new(),
            next_serial: 0,
            settling: Vec::new(),
            ledger: Ledger::new(Arc::clone(&detector), options),
            detector,
        }
    }

    pub fn push(&mut self, chunk: &str) -> Result<(), Error> {
        self.limits.check_answer(self.answer.len() + chunk.len())?;
        self.answer.push_str(chunk);
        // Any other chunk is answered when the report's counts move.
        if chunk.is_empty() && self.answered_bytes() == self.answer.len() {
            self.ledger.owe_report();
        }
        Ok(())
    }

    pub fn end(&mut self) {
        self.input = Input::Ended;
    }

    /// Whether [`Self::work`] has input to read.
    pub fn can_advance(&self) -> bool {
        if self.open.end < self.answer.len() {
            self.open.end < self.ledger.settled_bytes() + LOOKAHEAD_BYTES
        } else {
            self.input == Input::Ended
        }
    }

    /// Reads on in the answer, and returns what the model should score because of it.
    pub fn work(&mut self) -> Result<Work, Error> {
        let mut work = Work::default();
        let limit = self.ledger.settled_bytes() + LOOKAHEAD_BYTES;
        while self.open.end < limit
            && let Some(next) = self.answer[self.open.end..].chars().next()
        {
            if self.cutter.cuts_before(next) {
                self.close_sentence(&mut work)?;
            }
            self.open.end += next.len_utf8();
        }
        if self.open.end == self.answer.len() {
            match self.input {
                Input::Streaming if !self.settled_only => work.open = self.draft()?,
                Input::Ended => {
                    self.close_sentence(&mut work)?;
                    self.input = Input::Exhausted;
                }
                Input::Streaming | Input::Exhausted => {}
            }
        }
        match self.pending.back_mut() {
            Some(last) => last.answers = self.open.end,
            None => self.ledger.answer_up_to(self.open.end),
        }
        // No draft is known to be replaced yet, but a blank sentence may now be first in line.
        self.retire_before(0);
        Ok(work)
    }

    pub fn absorb(&mut self, Outcome { block, probabilities }: Outcome) -> Result<(), Error> {
        if probabilities.iter().flatten().any(|probability| !probability.is_finite()) {
            return Err(Error::NotANumber);
        }
        self.retire_before(block.serial);
        let Some(pending) = self.pending.pop_front() else { return Ok(()) };
        if let Some(probabilities) = probabilities {
            let scored = block.tokens.into_iter().zip(probabilities);
            let text = &self.answer[pending.text];
            if pending.role == Role::Draft {
                self.ledger.draft(text, &scored.collect::<Vec<_>>());
            } else {
                self.settling.extend(scored);
            }
            if pending.role == Role::LastPart {
                self.ledger.settle(text, &mem::take(&mut self.settling));
            }
        }
        self.ledger.answer_up_to(pending.answers);
        self.retire_before(block.serial);
        Ok(())
    }

    pub fn received_bytes(&self) -> usize {
        self.answer.len()
    }

    pub fn answered_bytes(&self) -> usize {
        self.ledger.answered_bytes()
    }

    pub fn is_streaming(&self) -> bool {
        self.input == Input::Streaming
    }

    pub fn is_done(&self) -> bool {
        self.input == Input::Exhausted && self.pending.is_empty()
    }

    pub fn has_news(&self) -> bool {
        self.ledger.has_news()
    }

    /// What is new since the last call, however much that is.
    pub fn report(&mut self) -> Report {
        self.ledger.report()
    }

    pub fn last_report(self) -> Report {
        self.ledger.last_report()
    }

    fn close_sentence(&mut self, work: &mut Work) -> Result<(), Error> {
        let sentence = self.open.clone();
        self.open.start = sentence.end;
        self.drafted_until = sentence.end;

        let tokens = self.detector.tokenizer.encode(&self.answer[sentence.clone()])?;
        if tokens.is_empty() {
            self.expect(Role::Blank, sentence.clone());
        }
        let mut parts = tokens.chunks(self.detector.layout.block_tokens()).peekable();
        while let Some(part) = parts.next() {
            let role = if parts.peek().is_some() { Role::Part } else { Role::LastPart };
            let serial = self.expect(role, sentence.clone());
            let slot = self.pager.place(part.len());
            work.closed.push(Block { serial, slot, tokens: part.to_vec() });
        }
        Ok(())
    }

    /// The first block of the open sentence, if it has grown since it was last scored.
    fn draft(&mut self) -> Result<Option<Block>, Error> {
        let start = self.open.start;
        let mut text = stable_prefix(&self.answer[self.open.clone()]);
        if start + text.len() <= self.drafted_until {
            return Ok(None);
        }
        self.drafted_until = start + text.len();

        let mut tokens = self.detector.tokenizer.encode(text)?;
        let block_tokens = self.detector.layout.block_tokens();
        if tokens.len() > block_tokens {
            tokens.truncate(block_tokens);
            text = &text[..text.floor_char_boundary(tokens[block_tokens - 1].bytes.end)];
            self.drafted_until = usize::MAX;
        }
        if tokens.is_empty() {
            return Ok(None);
        }
        let serial = self.expect(Role::Draft, start..start + text.len());
        Ok(Some(Block { serial, slot: self.pager.next_slot(), tokens }))
    }

    fn expect(&mut self, role: Role, text: Range<usize>) -> u64 {
        let serial = self.next_serial;
        self.next_serial += 1;
        let answers = if role == Role::Part { text.start } else { text.end };
        self.pending.push_back(Pending { serial, role, text, answers });
        serial
    }

    /// Retires the leading entries that get no outcome: blank sentences, and drafts before
    /// `serial`, which newer work replaced in the engine's queue.
    fn retire_before(&mut self, serial: u64) {
        let is_over = |entry: &mut Pending| entry.role == Role::Blank || entry.serial < serial;
        while let Some(entry) = self.pending.pop_front_if(is_over) {
            if entry.role == Role::Blank {
                self.ledger.settle(&self.answer[entry.text], &[]);
            }
            self.ledger.answer_up_to(entry.answers);
        }
    }
}
