//! From rows to examples, by the layouts that serve.

use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;

use super::recipe::Labels;
use crate::lab::data::Row;
use crate::text::{
    Example, IncrementalLayout, Layout, Offsets, Pager, PairLayout, Prompt, PromptText, Token,
    Tokenizer, sentences, stable_prefix,
};

#[derive(Clone, Copy)]
pub struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub layout: &'a Layout,
    pub labels: Labels,
    /// The share of sentences that are also shown cut short, as a stream shows them.
    pub unfinished: f64,
    /// Answers share a prompt while their example stays within this.
    pub pass_tokens: usize,
}

#[derive(Clone, Default)]
pub struct Encoded {
    pub example: Example,
    pub answers: usize,
    /// Whether some of the prompt or the answer did not fit.
    pub is_cut: bool,
    /// The token of each target, with its bytes in its answer.
    pub tokens: Vec<Token>,
}

impl Encoder<'_> {
    /// `rows` must share their evidence. An example may have no targets.
    pub fn encode(&self, rows: &[Row], rng: &mut Rng) -> Result<Vec<Encoded>> {
        let Some(first) = rows.first() else { return Ok(Vec::new()) };
        let text = PromptText::plain(&first.context, &first.prompt);
        let (prompt, _) = text.encode(self.tokenizer, self.layout)?;
        match self.layout {
            Layout::Pair(layout) => {
                rows.iter().map(|row| self.pair(layout, &prompt, row)).collect()
            }
            Layout::Incremental(layout) => self.incremental(*layout, prompt, rows, rng),
        }
    }

    /// The first of the passes that serving would make.
    fn pair(&self, layout: &PairLayout, prompt: &Prompt, row: &Row) -> Result<Encoded> {
        let mut tokens = self.tokenizer.encode(&row.answer)?;
        let plan = layout.plan(prompt, tokens.len(), 1);
        let is_cut = plan.cuts_prompt || plan.judged_tokens() < tokens.len();
        tokens.truncate(plan.judged_tokens());
        let ids = layout.sequence(prompt, &plan.prompt_windows[0], &Token::ids(&tokens));
        let mut example = Example::default();
        example.push(&ids, layout.first_position(), &[]);
        example.label(
            layout.answer_in(ids.len(), tokens.len()),
            tokens.iter().map(self.labeller(row)),
        );
        Ok(Encoded { example, answers: 1, is_cut, tokens })
    }

    fn incremental(
        &self,
        layout: IncrementalLayout,
        mut prompt: Prompt,
        rows: &[Row],
        rng: &mut Rng,
    ) -> Result<Vec<Encoded>> {
        let kept = prompt.ids.len().min(layout.max_prompt_tokens().unwrap_or(usize::MAX));
        let mut bare = Encoded { is_cut: kept < prompt.ids.len(), ..Encoded::default() };
        prompt.ids.truncate(kept);
        for window in layout.windows(&prompt) {
            bare.example.push(&window, layout.first_position(), &[]);
        }
        let (mut full, mut open) = (Vec::new(), bare.clone());
        for row in rows {
            let blocks = self.blocks(layout, &row.answer)?;
            let tokens: usize = blocks.iter().map(Vec::len).sum();
            if open.answers > 0 && open.example.ids.len() + tokens > self.pass_tokens {
                full.push(open);
                open = bare.clone();
            }
            self.add_answer(layout, 0..bare.example.ids.len(), row, &blocks, &mut open, rng);
        }
        full.push(open);
        Ok(full)
    }

    fn blocks(&self, layout: IncrementalLayout, answer: &str) -> Result<Vec<Vec<Token>>> {
        let mut blocks = Vec::new();
        for sentence in sentences(answer) {
            let tokens = self.tokenizer.encode_part(answer, sentence)?;
            blocks.extend(tokens.chunks(layout.block_tokens()).map(<[Token]>::to_vec));
        }
        Ok(blocks)
    }

    fn add_answer(
        &self,
        layout: IncrementalLayout,
        prompt: Range<usize>,
        row: &Row,
        blocks: &[Vec<Token>],
        to: &mut Encoded,
        rng: &mut Rng,
    ) {
        let (label, mut pager) = (self.labeller(row), Pager::new(layout));
        let mut add = |tokens: &[Token], slot, seen: &[Range<usize>]| {
            let position = layout.answer_position(prompt.len()) + slot;
            let own = to.example.push(&Token::ids(tokens), position, seen);
            to.example.label(own.clone(), tokens.iter().map(&label));
            to.tokens.extend_from_slice(tokens);
            own
        };
        // The prompt, then the earlier blocks of the page.
        let mut seen = vec![prompt.clone()];
        for block in blocks {
            let slot = pager.place(block.len());
            if slot == 0 {
                seen.truncate(1);
            }
            if rng.f64() < self.unfinished {
                let start = block[0].bytes.start;
                let stop =
                    row.answer.floor_char_boundary(block[rng.usize(..block.len())].bytes.end);
                let end =
                    start + stable_prefix(row.answer.get(start..stop).unwrap_or_default()).len();
                add(&block[..block.partition_point(|token| token.bytes.end <= end)], slot, &seen);
            }
            seen.push(add(block, slot, &seen));
        }
        to.answers += 1;
    }

    /// A token takes the highest label of its characters, apart from the space before it.
    fn labeller<'a>(&self, row: &'a Row) -> impl Fn(&Token) -> f32 + use<'a> {
        let labels = match self.labels {
            Labels::Soft => row.soft_labels(),
            Labels::Hard => row.hard_labels().into_iter().map(f32::from).collect(),
        };
        let offsets = Offsets::new(&row.answer);
        move |Token { bytes, .. }| {
            let has_space = bytes.len() > 1 && row.answer.as_bytes()[bytes.start] == b' ';
            let characters = offsets.chars(bytes.start + usize::from(has_space)..bytes.end);
            labels[characters].iter().copied().fold(0.0, f32::max)
        }
    }
}
