//! The pair layout: a prompt and its answer as one sequence, or in windows if they do not fit one.

use std::ops::Range;

use crate::text::Prompt;

/// The fewest tokens of text that a window must have room for.
const MIN_ROOM: usize = 8;

/// The special tokens before the prompt, between it and the answer, and after the answer.
pub type Frame = [Vec<u32>; 3];

#[derive(Clone, Debug)]
pub struct PairLayout {
    frame: Frame,
    /// The tokens of text that fit a window beside the special ones.
    room: usize,
    first_position: usize,
}

/// The passes that score an answer: each of its windows with each of the prompt's.
#[derive(Debug)]
pub struct Plan {
    /// Each is three runs of the prompt's tokens: those before the evidence, a part of the
    /// evidence, and those after it.
    pub prompt_windows: Vec<[Range<usize>; 3]>,
    pub answer_windows: Vec<AnswerWindow>,
    /// Whether the cap on passes left out the end of the evidence.
    pub cuts_prompt: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct AnswerWindow {
    pub seen: Range<usize>,
    /// The tokens that take their scores from this window. Neighbours split their overlap.
    pub judged: Range<usize>,
}

impl Plan {
    /// How many of the answer's tokens get a score.
    pub fn judged_tokens(&self) -> usize {
        self.answer_windows.last().map_or(0, |window| window.judged.end)
    }
}

impl PairLayout {
    pub fn new(frame: Frame, window: usize, first_position: usize) -> Result<Self, String> {
        let framing: usize = frame.iter().map(Vec::len).sum();
        if window < framing + MIN_ROOM {
            return Err(format!("window must be at least {}", framing + MIN_ROOM));
        }
        Ok(Self { frame, room: window - framing, first_position })
    }

    /// The most tokens in one pass.
    pub fn window(&self) -> usize {
        self.room + self.frame.iter().map(Vec::len).sum::<usize>()
    }

    pub fn first_position(&self) -> usize {
        self.first_position
    }

    /// Each side gets half of a window, and whatever the other side leaves. Past `max_passes`, the
    /// end of the evidence is left out before any of the answer is.
    pub fn plan(&self, prompt: &Prompt, answer_tokens: usize, max_passes: usize) -> Plan {
        let total = prompt.ids.len();
        let answer_room = answer_tokens.min(self.room.saturating_sub(total).max(self.room / 2));
        let seen = slide(0..answer_tokens, answer_room).filter(|seen| !seen.is_empty());
        let answer_windows = split_overlaps(&seen.take(max_passes).collect::<Vec<_>>());

        // The question and instructions go into every window, unless they would fill most of it.
        let prompt_room = self.room - answer_room;
        let is_repeatable = total - prompt.evidence.len() <= prompt_room / 2;
        let evidence = if is_repeatable { prompt.evidence.clone() } else { 0..total };
        let mut parts = slide(evidence.clone(), prompt_room - (total - evidence.len()));
        let affordable = parts.by_ref().take(max_passes / answer_windows.len().max(1));
        let prompt_windows =
            affordable.map(|part| [0..evidence.start, part, evidence.end..total]).collect();
        let cuts_prompt = !answer_windows.is_empty() && parts.next().is_some();
        Plan { prompt_windows, answer_windows, cuts_prompt }
    }

    /// The ids of one pass.
    pub fn sequence(
        &self,
        prompt: &Prompt,
        window: &[Range<usize>; 3],
        answer: &[u32],
    ) -> Vec<u32> {
        let [opening, separator, closing] = &self.frame;
        let [before, evidence, after] = window.clone().map(|run| &prompt.ids[run]);
        [opening, before, evidence, after, separator, answer, closing].concat()
    }

    /// Where an answer of `answer_tokens` stands in a sequence of `tokens`.
    pub fn answer_in(&self, tokens: usize, answer_tokens: usize) -> Range<usize> {
        let end = tokens - self.frame[2].len();
        end - answer_tokens..end
    }
}

/// Windows of `size` that overlap by a quarter, so that a fact at the edge of one is whole in the
/// next. The last ends where `tokens` do, and the others stay in place as those grow.
fn slide(tokens: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let last = tokens.end - size.min(tokens.len());
    let starts = (tokens.start..last).step_by((size - size / 4).max(1));
    starts.map(move |start| start..start + size).chain(std::iter::once(last..tokens.end))
}

fn split_overlaps(seen: &[Range<usize>]) -> Vec<AnswerWindow> {
    let windows = seen.iter().enumerate().scan(0..0, |judged, (index, own)| {
        let end = seen.get(index + 1).map_or(own.end, |next| own.end.midpoint(next.start));
        *judged = judged.end..end;
        Some(AnswerWindow { seen: own.clone(), judged: judged.clone() })
    });
    windows.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn layout(window: usize) -> PairLayout {
        PairLayout::new([vec![900], vec![901, 901], vec![902]], window, 0).unwrap()
    }

    /// Each token's id is its index.
    fn prompt([before, evidence, after]: [usize; 3]) -> Prompt {
        let ids = (0..(before + evidence + after) as u32).collect();
        Prompt { ids, evidence: before..before + evidence, cuts: Vec::new() }
    }

    #[test]
    fn the_question_is_in_every_window_of_the_evidence() {
        let (layout, prompt) = (layout(12), prompt([1, 7, 1]));
        let plan = layout.plan(&prompt, 2, 64);
        let passes = plan.prompt_windows.iter().map(|w| layout.sequence(&prompt, w, &[70, 71]));
        assert_eq!(
            passes.collect::<Vec<_>>(),
            [
                [900, 0, 1, 2, 3, 4, 8, 901, 901, 70, 71, 902],
                [900, 0, 4, 5, 6, 7, 8, 901, 901, 70, 71, 902]
            ]
        );
        assert_eq!(layout.answer_in(12, 2), 9..11);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn every_token_is_read_or_the_plan_says_so(
            window in 12..80usize,
            parts in (0..20usize, 0..200usize, 0..20usize),
            answer in 1..200usize,
            cap in 1..40usize,
        ) {
            let (layout, prompt) = (layout(window), prompt(parts.into()));
            let plan = layout.plan(&prompt, answer, cap);
            let passes = plan.prompt_windows.len() * plan.answer_windows.len();
            prop_assert!((1..=cap).contains(&passes));
            prop_assert!(passes == 1 || prompt.ids.len() + answer + 4 > window);

            let mut read = BTreeSet::new();
            let mut judged_so_far = 0;
            for AnswerWindow { seen, judged } in &plan.answer_windows {
                prop_assert!(judged.start == judged_so_far && !judged.is_empty());
                prop_assert!(seen.start <= judged.start && judged.end <= seen.end);
                judged_so_far = judged.end;
                for runs in &plan.prompt_windows {
                    let ids = layout.sequence(&prompt, runs, &vec![903; seen.len()]);
                    prop_assert!(ids.len() <= window);
                    read.extend(ids.into_iter().filter(|&id| id < 900));
                }
            }
            prop_assert_eq!(plan.cuts_prompt, read.len() < prompt.ids.len());
            prop_assert!(plan.judged_tokens() == answer || plan.answer_windows.len() == cap);
        }
    }
}
