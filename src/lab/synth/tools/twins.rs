//! Two answers of one wording, of which each is wrong exactly where the other is right.

use std::iter::zip;

use fastrand::Rng;

use super::catalog::Phrases;
use crate::lab::data::{Row, SlottedAnswer};
use crate::lab::synth::chance;
use crate::lab::synth::draft::Draft;

/// The chance of an opening, and of a closing.
const FILLER_RATE: f64 = 0.45;

/// Hands out slots, which must stand in the answer in that order.
#[derive(Default)]
pub struct Twins {
    /// For each slot, the evidence's own form of the right value, if it has one.
    truths: Vec<Option<String>>,
}

impl Twins {
    pub fn contradiction(&mut self, right: &str, wrong: &str, truth: Option<String>) -> String {
        self.truths.push(truth);
        format!("<<{right}::{wrong}>>")
    }

    pub fn invention(&mut self, right: &str, wrong: &str) -> String {
        self.truths.push(None);
        format!("<<{right}++{wrong}>>")
    }

    /// Around `body` go sentences that assert nothing. `None` if it has no slot.
    pub fn into_draft(
        self,
        evidence: String,
        prompt: String,
        body: &str,
        phrases: &Phrases,
        rng: &mut Rng,
    ) -> Option<Draft> {
        let [opening, closing] = [&phrases.openings, &phrases.closings]
            .map(|all| rng.choice(all).filter(|_| chance(rng, FILLER_RATE)).map(String::as_str));
        let parts = Vec::from_iter([opening, Some(body), closing].into_iter().flatten());
        let text = parts.join(if body.contains('\n') { "\n\n" } else { " " });
        let slotted = text.parse::<SlottedAnswer>().ok().filter(|it| it.slot_count() > 0)?;

        let first = Vec::from_iter(self.truths.iter().map(|_| rng.bool()));
        let second = Vec::from_iter(first.iter().map(|is_wrong| !is_wrong));
        let rows = [first, second].map(|switched| {
            let (answer, mut spans) = slotted.render(&switched);
            let truths = zip(&self.truths, switched).filter(|(_, is_wrong)| *is_wrong);
            zip(&mut spans, truths).for_each(|(span, (truth, _))| span.truth.clone_from(truth));
            Row { answer, spans, ..Row::default() }
        });
        Some(Draft { context: vec![evidence], prompt, ..Draft::of_rows(&rows) })
    }
}
