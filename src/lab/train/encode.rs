//! From rows to examples, by the layouts that serve.

use anyhow::Result;
use fastrand::Rng;

use super::Recipe;
use super::targets::{Evidence, Labeller};
use crate::lab::data::Row;
use crate::text::{
    Example, IncrementalLayout, Layout, Pager, PairLayout, Prompt, PromptText, Token, Tokenizer,
    sentences, stable_prefix,
};

#[derive(Clone, Copy)]
pub struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub layout: &'a Layout,
    pub recipe: &'a Recipe,
    /// The share of sentences that are also shown cut short, as a stream shows them.
    pub unfinished: f64,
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
        let (prompt, tokens) = text.encode(self.tokenizer, self.layout)?;
        match self.layout {
            Layout::Pair(layout) => {
                rows.iter().map(|row| self.pair(layout, &prompt, row)).collect()
            }
            Layout::Incremental(layout) => {
                let kept = tokens.len().min(layout.max_prompt_tokens().unwrap_or(usize::MAX));
                let evidence = Evidence { text: &text.text, tokens: &tokens[..kept] };
                self.incremental(*layout, prompt, evidence, rows, rng)
            }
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
        example.push_window(&ids, layout.first_position());
        let labeller = Labeller::new(row, self.recipe, Evidence { text: "", tokens: &[] });
        let first = layout.answer_in(ids.len(), tokens.len()).start;
        example.label(first, tokens.iter().map(|token| labeller.target(token)));
        Ok(Encoded { example, answers: 1, is_cut, tokens })
    }

    /// Answers share the prompt while their example fits in a pass.
    fn incremental(
        &self,
        layout: IncrementalLayout,
        mut prompt: Prompt,
        evidence: Evidence,
        rows: &[Row],
        rng: &mut Rng,
    ) -> Result<Vec<Encoded>> {
        let kept = evidence.tokens.len();
        let mut bare = Encoded { is_cut: kept < prompt.ids.len(), ..Encoded::default() };
        prompt.ids.truncate(kept);
        for window in layout.windows(&prompt) {
            bare.example.push_window(&window, layout.first_position());
        }
        let (mut full, mut open) = (Vec::new(), bare.clone());
        for row in rows {
            let blocks = self.blocks(layout, &row.answer)?;
            let tokens: usize = blocks.iter().map(Vec::len).sum();
            if open.answers > 0 && open.example.ids.len() + tokens > self.recipe.pass_tokens.get() {
                full.push(open);
                open = bare.clone();
            }
            self.add_answer(layout, evidence, row, &blocks, &mut open, rng);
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
        evidence: Evidence,
        row: &Row,
        blocks: &[Vec<Token>],
        to: &mut Encoded,
        rng: &mut Rng,
    ) {
        let (labeller, mut pager) = (Labeller::new(row, self.recipe, evidence), Pager::new(layout));
        let page_position = layout.answer_position(to.example.windows.iter().sum());
        for block in blocks {
            let slot = pager.place(block.len());
            if slot == 0 {
                to.example.start_page();
            }
            let mut add = |tokens: &[Token], is_draft| {
                let first = to.example.ids.len();
                to.example.push_block(&Token::ids(tokens), page_position + slot, is_draft);
                to.example.label(first, tokens.iter().map(|token| labeller.target(token)));
                to.tokens.extend_from_slice(tokens);
            };
            if rng.f64() < self.unfinished {
                let start = block[0].bytes.start;
                let stop =
                    row.answer.floor_char_boundary(block[rng.usize(..block.len())].bytes.end);
                let end =
                    start + stable_prefix(row.answer.get(start..stop).unwrap_or_default()).len();
                add(&block[..block.partition_point(|token| token.bytes.end <= end)], true);
            }
            add(block, false);
        }
        to.answers += 1;
    }
}
