//! Attention by libtorch's `scaled_dot_product_attention`, one segment at a time.

use std::ops::Range;

use tch::{Kind, TchError, Tensor};

use super::Operands;

/// A local layer takes this many queries at a time, with only the keys that they reach. One mask
/// over a whole segment would cost as much as global attention.
const TILE: usize = 64;

/// `queries` and `keys` are the rows of each segment, whose last query stands at its last key.
pub fn attend(
    operands: &Operands,
    queries: &[Range<usize>],
    keys: &[Range<usize>],
) -> Result<Tensor, TchError> {
    let reach = operands.reach.filter(|reach| keys.iter().any(|rows| rows.len() > reach + 1));
    let band = reach.map(|reach| band(reach, operands.queries)).transpose()?;
    let mut attended = Vec::with_capacity(queries.len());
    for (queries, keys) in queries.iter().zip(keys) {
        let Some((reach, band)) = reach.zip(band.as_ref()) else {
            attended.push(call(operands, queries, keys, None)?);
            continue;
        };
        for first in queries.clone().step_by(TILE) {
            let tile = first..queries.end.min(first + TILE);
            let own_key = keys.end - (queries.end - first);
            let behind = reach.min(own_key - keys.start);
            let reached = own_key - behind..keys.end.min(own_key + tile.len() + reach);
            let mask = band.f_narrow(0, 0, tile.len() as i64)?;
            let mask = mask.f_narrow(1, (reach - behind) as i64, reached.len() as i64)?;
            // CUDA's kernels need a mask that starts at an aligned address.
            attended.push(call(operands, &tile, &reached, Some(mask.f_contiguous()?))?);
        }
    }
    Tensor::f_cat(&attended, 0)
}

/// The mask to add for a whole tile, over the keys from `reach` before it to `reach` after it.
fn band(reach: usize, like: &Tensor) -> Result<Tensor, TchError> {
    let (rows, width) = (TILE as i64, 2 * reach as i64);
    let ones = Tensor::f_ones([rows, rows + width], (Kind::Float, like.device()))?;
    ones.f_triu(0)?.f_tril(width)?.f_log()?.f_to_kind(like.f_kind()?)
}

fn call(
    operands: &Operands,
    queries: &Range<usize>,
    keys: &Range<usize>,
    mask: Option<Tensor>,
) -> Result<Tensor, TchError> {
    let heads_first = |all: &Tensor, rows: &Range<usize>| {
        all.f_narrow(0, rows.start as i64, rows.len() as i64)?.f_transpose(0, 1)?.f_unsqueeze(0)
    };
    let is_grouped = operands.queries.size3()?.1 != operands.keys.size3()?.1;
    let output = Tensor::f_scaled_dot_product_attention(
        &heads_first(operands.queries, queries)?,
        &heads_first(operands.keys, keys)?,
        &heads_first(operands.values, keys)?,
        mask,
        0.0,
        false,
        None,
        is_grouped,
    )?;
    output.f_squeeze_dim(0)?.f_transpose(0, 1)
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn tiles_give_the_result_of_one_mask_at_every_edge() {
        let options = (Kind::Float, Device::Cpu);
        let wave = |step: f64| (Tensor::arange(300 * 8, options) * step).sin().view([300, 2, 4]);
        let (queries, keys, values) = (&wave(1.0), &wave(0.7), &wave(0.3));
        for reach in [0, 1, 8, 64, 199] {
            let operands = Operands { queries, keys, values, reach: Some(reach) };
            for (asking, seen) in [(1, 1), (1, 200), (63, 65), (64, 64), (65, 201), (200, 200)] {
                let rows = [5..5 + asking, 9..9 + seen];
                let own = Tensor::arange_start((seen - asking) as i64, seen as i64, options);
                let distance = own.unsqueeze(1) - Tensor::arange(seen as i64, options);
                let mask = Some(distance.abs().le(reach as i64));
                let expected = call(&operands, &rows[0], &rows[1], mask).unwrap();
                let actual = attend(&operands, &rows[..1], &rows[1..]).unwrap();
                assert!(actual.allclose(&expected, 0.0, 1e-5, false), "{reach}: {asking}, {seen}");
            }
        }
    }
}
