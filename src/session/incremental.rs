//! Reads an answer for an incremental model: sentence by sentence, settling each as it ends.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::reporter::Reporter;
use super::{Answer, Error, INLINE_BYTES, Reader};
use crate::engine::{Block, Outcome, Work};
use crate::model::{Detector, Score};
use crate::text::{Cutter, IncrementalLayout, Pager, Token, stable_prefix};

pub struct SentenceReader {
    detector: Arc<Detector>,
    block_tokens: usize,
    wants_drafts: bool,
    cutter: Cutter,
    pager: Pager,
    /// The open sentence: from the last cut, to as far as the cutter has read.
    open: Range<usize>,
    /// The answer has ended, and its last sentence is closed.
    is_exhausted: bool,
    /// The open sentence is worth scoring again once its stable part ends after this.
    drafted_until: usize,
    /// The blocks that the engine has not scored yet, in the answer's order.
    pending: VecDeque<Pending>,
    next_serial: u64,
    /// The scored blocks of the sentence that settles next.
    settling: Vec<(Token, Score)>,
}

struct Pending {
    serial: u64,
    role: Role,
    /// The text that its tokens count their offsets from.
    text: Range<usize>,
    tokens: Vec<Token>,
    /// Once it is scored, a report can acknowledge the answer up to this byte.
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

/// How far the answer is tokenized. Staying near the settled text bounds a stream's queued work.
fn horizon(reporter: &Reporter) -> usize {
    reporter.settled_bytes() + INLINE_BYTES
}

impl Reader for SentenceReader {
    fn can_advance(&self, answer: &Answer, reporter: &Reporter) -> bool {
        if self.open.end < answer.text.len() {
            self.open.end < horizon(reporter)
        } else {
            answer.has_ended && !self.is_exhausted
        }
    }

    fn is_slow(&self, _: &Answer) -> bool {
        false
    }

    fn work(&mut self, answer: &Answer, reporter: &mut Reporter) -> Result<Work, Error> {
        let (text, mut work) = (&answer.text, Work::default());
        while self.open.end < horizon(reporter)
            && let Some(next) = text[self.open.end..].chars().next()
        {
            if self.cutter.cuts_before(next) {
                self.close_sentence(text, &mut work)?;
            }
            self.open.end += next.len_utf8();
        }
        if self.open.end == text.len() && answer.has_ended {
            self.close_sentence(text, &mut work)?;
            self.is_exhausted = true;
        } else if self.open.end == text.len() && self.wants_drafts {
            work.open.extend(self.draft(text)?);
        }
        match self.pending.back_mut() {
            Some(last) => last.answers = self.open.end,
            None => reporter.answer_up_to(self.open.end),
        }
        // Serial 0 retires no draft, but settles any blank sentence that is now first in line.
        self.retire_before(0, text, reporter);
        Ok(work)
    }

    fn absorb(&mut self, outcome: Outcome, answer: &Answer, reporter: &mut Reporter) {
        self.retire_before(outcome.serial, &answer.text, reporter);
        let Some(pending) = self.pending.pop_front() else { return };
        if let Some(scores) = outcome.scores {
            let scored = pending.tokens.into_iter().zip(scores);
            let text = &answer.text[pending.text];
            if pending.role == Role::Draft {
                reporter.draft(text, &scored.collect::<Vec<_>>());
            } else {
                self.settling.extend(scored);
            }
            if pending.role == Role::LastPart {
                reporter.settle(text, &mem::take(&mut self.settling));
            }
        }
        reporter.answer_up_to(pending.answers);
        self.retire_before(outcome.serial, &answer.text, reporter);
    }

    fn is_done(&self) -> bool {
        self.is_exhausted && self.pending.is_empty()
    }
}

impl SentenceReader {
    pub fn new(detector: Arc<Detector>, layout: IncrementalLayout, wants_drafts: bool) -> Self {
        Self {
            detector,
            block_tokens: layout.block_tokens(),
            wants_drafts,
            cutter: Cutter::default(),
            pager: Pager::new(layout),
            open: 0..0,
            is_exhausted: false,
            drafted_until: 0,
            pending: VecDeque::new(),
            next_serial: 0,
            settling: Vec::new(),
        }
    }

    fn close_sentence(&mut self, answer: &str, work: &mut Work) -> Result<(), Error> {
        let sentence = self.open.clone();
        self.open.start = sentence.end;
        self.drafted_until = sentence.end;

        let tokens = self.detector.tokenizer.encode(&answer[sentence.clone()])?;
        if tokens.is_empty() {
            self.expect(Role::Blank, sentence.clone(), &[]);
        }
        let mut parts = tokens.chunks(self.block_tokens).peekable();
        while let Some(part) = parts.next() {
            let role = if parts.peek().is_some() { Role::Part } else { Role::LastPart };
            let serial = self.expect(role, sentence.clone(), part);
            let slot = self.pager.place(part.len());
            work.closed.push(Block { serial, slot, ids: Token::ids(part).into() });
        }
        Ok(())
    }

    /// The first block of the open sentence, if it has grown since it was last scored.
    fn draft(&mut self, answer: &str) -> Result<Option<Block>, Error> {
        let start = self.open.start;
        let mut text = stable_prefix(&answer[self.open.clone()]);
        if start + text.len() <= self.drafted_until {
            return Ok(None);
        }
        self.drafted_until = start + text.len();

        let mut tokens = self.detector.tokenizer.encode(text)?;
        if tokens.len() > self.block_tokens {
            tokens.truncate(self.block_tokens);
            text = &text[..text.floor_char_boundary(tokens[self.block_tokens - 1].bytes.end)];
            self.drafted_until = usize::MAX;
        }
        if tokens.is_empty() {
            return Ok(None);
        }
        let serial = self.expect(Role::Draft, start..start + text.len(), &tokens);
        Ok(Some(Block { serial, slot: self.pager.next_slot(), ids: Token::ids(&tokens).into() }))
    }

    fn expect(&mut self, role: Role, text: Range<usize>, tokens: &[Token]) -> u64 {
        let serial = self.next_serial;
        self.next_serial += 1;
        let answers = if role == Role::Part { text.start } else { text.end };
        self.pending.push_back(Pending { serial, role, text, tokens: tokens.to_vec(), answers });
        serial
    }

    /// Retires the leading entries that get no outcome: blank sentences, and drafts before
    /// `serial`, which newer work replaced in the engine's queue.
    fn retire_before(&mut self, serial: u64, answer: &str, reporter: &mut Reporter) {
        let is_over = |entry: &mut Pending| entry.role == Role::Blank || entry.serial < serial;
        while let Some(entry) = self.pending.pop_front_if(is_over) {
            if entry.role == Role::Blank {
                reporter.settle(&answer[entry.text], &[]);
            }
            reporter.answer_up_to(entry.answers);
        }
    }
}
