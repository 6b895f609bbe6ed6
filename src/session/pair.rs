//! Reads an answer for a pair model: in rounds that each score all of it so far, of which only the
//! last settles.
//!
//! One round runs at a time, so the chunks that arrive meanwhile share the next.

use std::collections::VecDeque;
use std::sync::Arc;

use super::coverage::Unread;
use super::reporter::Reporter;
use super::{Answer, Error, INLINE_BYTES, Reader};
use crate::engine::{Block, Outcome, Work};
use crate::model::{Detector, Score};
use crate::text::{AnswerWindow, PairLayout, Plan, Prompt, Token, stable_prefix};

pub struct PairReader {
    detector: Arc<Detector>,
    layout: PairLayout,
    prompt: Prompt,
    max_passes: usize,
    wants_drafts: bool,
    /// How much of the answer `work` has seen.
    read_bytes: usize,
    /// How much of it the latest round took.
    drafted_bytes: usize,
    running: Option<Round>,
    /// The last round that ran to its end. Windows that have not changed keep its scores.
    finished: Option<Round>,
    next_serial: u64,
}

struct Round {
    is_last: bool,
    tokens: Vec<Token>,
    plan: Plan,
    /// For each answer window, the lowest score so far of each token that it sees.
    scores: Vec<Vec<Score>>,
    /// The serial of each pass without an outcome, and its answer window.
    awaited: VecDeque<(u64, usize)>,
}

impl Round {
    fn ids(&self, window: usize) -> Option<Vec<u32>> {
        Some(Token::ids(&self.tokens[self.plan.answer_windows.get(window)?.seen.clone()]))
    }

    fn scored_tokens(&self) -> Vec<(Token, Score)> {
        let windows = self.plan.answer_windows.iter().zip(&self.scores);
        let scores = windows.flat_map(|(AnswerWindow { seen, judged }, scores)| {
            &scores[judged.start - seen.start..judged.end - seen.start]
        });
        self.tokens.iter().cloned().zip(scores.copied()).collect()
    }
}

impl Reader for PairReader {
    fn can_advance(&self, answer: &Answer, _: &Reporter) -> bool {
        match &self.running {
            _ if self.is_done() => false,
            // The last round does not wait for a draft, but replaces it.
            Some(round) => answer.has_ended && !round.is_last,
            None => answer.has_ended || self.read_bytes < answer.text.len(),
        }
    }

    fn is_slow(&self, answer: &Answer) -> bool {
        answer.text.len() > INLINE_BYTES && (answer.has_ended || self.wants_drafts)
    }

    fn work(&mut self, answer: &Answer, reporter: &mut Reporter) -> Result<Work, Error> {
        let end =
            if answer.has_ended { Some(answer.text.len()) } else { self.draft_end(&answer.text) };
        self.read_bytes = answer.text.len();
        let Some(end) = end else {
            reporter.answer_up_to(self.read_bytes);
            return Ok(Work::default());
        };
        self.drafted_bytes = end;
        let blocks = self.begin_round(&answer.text[..end], answer.has_ended)?;
        self.finish_round(&answer.text, reporter);
        Ok(if answer.has_ended {
            Work { closed: blocks, open: Vec::new() }
        } else {
            Work { closed: Vec::new(), open: blocks }
        })
    }

    fn absorb(&mut self, outcome: Outcome, answer: &Answer, reporter: &mut Reporter) {
        let Some(round) = &mut self.running else { return };
        // An outcome that is not the awaited one belongs to a draft that was replaced or skipped.
        let Some((_, window)) = round.awaited.pop_front_if(|(serial, _)| *serial == outcome.serial)
        else {
            return;
        };
        let Some(scores) = outcome.scores else {
            self.running = None;
            return reporter.answer_up_to(self.read_bytes);
        };
        // Evidence in any one window of the prompt counts as support.
        let lowest = &mut round.scores[window];
        let own = &scores[self.layout.answer_in(scores.len(), lowest.len())];
        for (lowest, own) in lowest.iter_mut().zip(own) {
            if own.probability <= lowest.probability {
                *lowest = *own;
            }
        }
        self.finish_round(&answer.text, reporter);
    }

    fn is_done(&self) -> bool {
        self.finished.as_ref().is_some_and(|round| round.is_last)
    }
}

impl PairReader {
    pub fn new(
        detector: Arc<Detector>,
        layout: PairLayout,
        prompt: Prompt,
        max_passes: usize,
        wants_drafts: bool,
    ) -> Self {
        Self {
            detector,
            layout,
            prompt,
            max_passes,
            wants_drafts,
            read_bytes: 0,
            drafted_bytes: 0,
            running: None,
            finished: None,
            next_serial: 0,
        }
    }

    /// Where a draft should end, if the unread text completes a word.
    fn draft_end(&self, answer: &str) -> Option<usize> {
        // It starts one character back, in the word that the unread text may complete.
        let start = answer.floor_char_boundary(self.read_bytes.saturating_sub(1));
        let stable = stable_prefix(&answer[start..]).len();
        Some(start + stable)
            .filter(|&end| self.wants_drafts && stable > 0 && end > self.drafted_bytes)
    }

    /// Gives the passes that `text` needs.
    fn begin_round(&mut self, text: &str, is_last: bool) -> Result<Vec<Block>, Error> {
        let tokens = self.detector.tokenizer.encode(text)?;
        let plan = self.layout.plan(&self.prompt, tokens.len(), self.max_passes);
        let earlier = self.finished.as_ref();
        let earlier = earlier.filter(|round| round.plan.prompt_windows == plan.prompt_windows);

        let (mut scores, mut awaited, mut blocks) = (Vec::new(), VecDeque::new(), Vec::new());
        for (index, window) in plan.answer_windows.iter().enumerate() {
            let answer = Token::ids(&tokens[window.seen.clone()]);
            if let Some(round) = earlier.filter(|round| round.ids(index).as_ref() == Some(&answer))
            {
                scores.push(round.scores[index].clone());
                continue;
            }
            scores.push(vec![1.0.into(); answer.len()]);
            for evidence in &plan.prompt_windows {
                let ids = self.layout.sequence(&self.prompt, evidence, &answer);
                blocks.push(Block { serial: self.next_serial, slot: 0, ids: ids.into() });
                awaited.push_back((self.next_serial, index));
                self.next_serial += 1;
            }
        }
        self.running = Some(Round { is_last, tokens, plan, scores, awaited });
        Ok(blocks)
    }

    /// Reports the running round's scores, if all its passes are back.
    fn finish_round(&mut self, answer: &str, reporter: &mut Reporter) {
        let Some(round) = self.running.take_if(|round| round.awaited.is_empty()) else { return };
        let first_unjudged = round.tokens.get(round.plan.judged_tokens());
        let cut = first_unjudged.map(|token| answer.floor_char_boundary(token.bytes.start));
        reporter.leave_unread(Unread { prompt_end: round.plan.cuts_prompt, answer_from: cut });

        let text = &answer[..cut.unwrap_or(self.drafted_bytes)];
        if round.is_last {
            reporter.settle(text, &round.scored_tokens());
        } else {
            reporter.draft(text, &round.scored_tokens());
        }
        reporter.answer_up_to(self.read_bytes);
        self.finished = Some(round);
    }
}
