//! How much of a wrong token's attention to the prompt falls on the true value.

use tch::{Kind, TchError, Tensor};

use crate::device::prompt_attention;
use crate::text::{Example, Target};

/// The targets whose true value the prompt has.
pub fn targets(example: &Example) -> impl Iterator<Item = &Target> {
    example.targets.iter().filter(|target| !target.truth.is_empty())
}

/// `[heads, targets]`: the logarithm of that share, for all [`targets`] in order. There must be one.
/// `queries` and `keys` are `[tokens, heads, head size]`.
pub fn log_shares(
    examples: &[&Example],
    queries: &Tensor,
    keys: &Tensor,
) -> Result<Tensor, TchError> {
    let (mut shares, mut first) = (Vec::new(), 0);
    for example in examples {
        let rows = |all: &Tensor, indices: &[usize]| {
            let indices = Vec::from_iter(indices.iter().map(|index| (first + index) as i64));
            all.f_index_select(0, &Tensor::f_from_slice(&indices)?.f_to_device(all.device())?)
        };
        let wrong = Vec::from_iter(targets(example).map(|target| target.index));
        if !wrong.is_empty() {
            let prompt = Vec::from_iter(example.prompt_indices());
            let mut is_other = vec![true; wrong.len() * prompt.len()];
            for (row, target) in is_other.chunks_mut(prompt.len()).zip(targets(example)) {
                target.truth.iter().for_each(|&token| row[token] = false);
            }
            let is_other = Tensor::f_from_slice(&is_other)?.f_view([wrong.len() as i64, -1])?;
            let share = prompt_attention(&rows(queries, &wrong)?, &rows(keys, &prompt)?)?
                .f_log_softmax(-1, Kind::Float)?
                .f_masked_fill(&is_other.f_to_device(keys.device())?, f64::NEG_INFINITY)?
                .f_logsumexp(-1, false)?;
            shares.push(share);
        }
        first += example.ids.len();
    }
    Tensor::f_cat(&shares, 1)
}
