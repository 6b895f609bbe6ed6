//! Attention within each of a batch's examples, with no cache.
//!
//! Each window and each page is a call of its own, so the cost grows linearly with a prompt and
//! with the answers that share it.

use std::ops::Range;

use tch::{TchError, Tensor};

use crate::device::Attention;
use crate::text::{Example, PageBlock};

pub struct ExampleAttention {
    runs: Vec<Run>,
}

/// A window or a page.
struct Run {
    tokens: i64,
    /// The runs that it sees before itself.
    prompt: Range<usize>,
    /// `None` if every query sees every key.
    global_mask: Option<Tensor>,
    local_mask: Option<Tensor>,
}

impl ExampleAttention {
    pub fn new(
        examples: &[&Example],
        positions: &Tensor,
        reach: Option<usize>,
    ) -> Result<Self, TchError> {
        let mut runs = Vec::new();
        for example in examples {
            let windows = runs.len()..runs.len() + example.windows.len();
            runs.extend(example.windows.iter().map(|&tokens| Run::unmasked(tokens, 0..0)));
            for page in &example.pages {
                let tokens = page.iter().map(|block| block.tokens).sum();
                let mask = page_mask(page, tokens, example.windows.iter().sum())?;
                let global_mask = Some(mask.f_to_device(positions.device())?);
                runs.push(Run { global_mask, ..Run::unmasked(tokens, windows.clone()) });
            }
        }
        let mut attention = Self { runs };
        if let Some(reach) = reach {
            attention.add_local_masks(positions, reach as i64)?;
        }
        Ok(attention)
    }

    fn add_local_masks(&mut self, positions: &Tensor, reach: i64) -> Result<(), TchError> {
        let positions = self.split(positions)?;
        for (index, run) in self.runs.iter_mut().enumerate() {
            let distances =
                positions[index].f_unsqueeze(1)?.f_sub(&run.seen(&positions, index)?)?;
            let near = distances.f_abs()?.f_le(reach)?;
            run.local_mask = Some(match &run.global_mask {
                Some(seen) => near.f_logical_and(seen)?,
                None => near,
            });
        }
        Ok(())
    }

    /// One split, since in the backward pass each slice would get a gradient as large as the whole.
    fn split(&self, rows: &Tensor) -> Result<Vec<Tensor>, TchError> {
        rows.f_split_with_sizes(Vec::from_iter(self.runs.iter().map(|run| run.tokens)), 0)
    }
}

impl Run {
    fn unmasked(tokens: usize, prompt: Range<usize>) -> Self {
        Self { tokens: tokens as i64, prompt, global_mask: None, local_mask: None }
    }

    /// The rows that it sees, of those of all runs. Its own are at `index`.
    fn seen(&self, rows: &[Tensor], index: usize) -> Result<Tensor, TchError> {
        let seen = rows[self.prompt.clone()].iter().chain([&rows[index]]);
        Tensor::f_cat(&Vec::from_iter(seen), 0)
    }
}

/// `[tokens, prompt tokens + tokens]`
fn page_mask(page: &[PageBlock], tokens: usize, prompt_tokens: usize) -> Result<Tensor, TchError> {
    let (mut mask, mut row) = (Vec::new(), vec![true; prompt_tokens + tokens]);
    row[prompt_tokens..].fill(false);
    let mut own = 0..prompt_tokens;
    for block in page {
        own = own.end..own.end + block.tokens;
        row[own.clone()].fill(true);
        mask.extend(row.repeat(block.tokens));
        row[own.clone()].fill(!block.is_draft);
    }
    Tensor::f_from_slice(&mask)?.f_view([tokens as i64, -1])
}

impl Attention for ExampleAttention {
    fn attend(
        &self,
        _: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let is_grouped = queries.size3()?.1 != keys.size3()?.1;
        let (queries, keys, values) =
            (self.split(queries)?, self.split(keys)?, self.split(values)?);
        let by_head = |rows: &Tensor| rows.f_transpose(0, 1)?.f_unsqueeze(0);
        let attended = self.runs.iter().enumerate().map(|(index, run)| {
            Tensor::f_scaled_dot_product_attention(
                &by_head(&queries[index])?,
                &by_head(&run.seen(&keys, index)?)?,
                &by_head(&run.seen(&values, index)?)?,
                if reach.is_some() { &run.local_mask } else { &run.global_mask }.as_ref(),
                0.0,
                false,
                None,
                is_grouped,
            )?
            .f_squeeze_dim(0)?
            .f_transpose(0, 1)
        });
        Tensor::f_cat(&attended.collect::<Result<Vec<_>, _>>()?, 0)
    }
}
