//! Attention by libtorch's `scaled_dot_product_attention`, one segment at a time.

use std::ops::Range;

use tch::{Kind, TchError, Tensor};

use super::{Attention, CachedKeys, all_keys_and_values};
use crate::device::{Batch, CacheShape};

/// A local layer takes this many queries at a time, with only the keys that they reach. One mask
/// over a whole segment would cost as much as global attention.
const TILE: usize = 64;

pub struct SdpaAttention<'a> {
    /// The rows of each segment's queries, and the ranges of its keys.
    segments: Vec<(Range<usize>, Vec<Range<usize>>)>,
    cache: Option<CachedKeys<'a>>,
}

impl<'a> SdpaAttention<'a> {
    pub fn new(batch: &Batch, shape: Option<CacheShape>, cache: Option<CachedKeys<'a>>) -> Self {
        let segments = batch.rows().map(|(rows, segment)| {
            let keys = shape.map_or_else(|| vec![rows.clone()], |it| it.visible_slots(segment));
            (rows, keys)
        });
        Self { segments: segments.collect(), cache }
    }
}

impl Attention for SdpaAttention<'_> {
    fn attend(
        &self,
        layer: usize,
        reach: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let (keys, values) = all_keys_and_values(self.cache.as_ref(), layer, keys, values)?;
        let asking = queries.size3()?.0 as usize;
        if asking == 0 {
            return Ok(queries.shallow_clone());
        }
        let band = reach.map(|reach| Band::new(reach, queries)).transpose()?;
        let segments = self.segments.iter().take_while(|(own, _)| own.end <= asking);
        let attended = segments.map(|(own, ranges)| {
            let operands = [rows(queries, own)?, joined(&keys, ranges)?, joined(&values, ranges)?];
            match &band {
                Some(band) if operands[1].size3()?.0 as usize > band.reach + 1 => {
                    band.attend(&operands)
                }
                _ => call(&operands, None),
            }
        });
        Tensor::f_cat(&attended.collect::<Result<Vec<_>, _>>()?, 0)
    }
}

fn rows(all: &Tensor, range: &Range<usize>) -> Result<Tensor, TchError> {
    all.f_narrow(0, range.start as i64, range.len() as i64)
}

/// A single range is not copied.
fn joined(all: &Tensor, ranges: &[Range<usize>]) -> Result<Tensor, TchError> {
    let mut parts = ranges.iter().map(|range| rows(all, range)).collect::<Result<Vec<_>, _>>()?;
    if parts.len() == 1 { Ok(parts.remove(0)) } else { Tensor::f_cat(&parts, 0) }
}

/// A local layer's mask for a whole tile, over the keys from `reach` before it to `reach` after it.
struct Band {
    reach: usize,
    mask: Tensor,
}

impl Band {
    fn new(reach: usize, like: &Tensor) -> Result<Self, TchError> {
        let (rows, width) = (TILE as i64, 2 * reach as i64);
        let ones = Tensor::f_ones([rows, rows + width], (Kind::Float, like.device()))?;
        Ok(Self { reach, mask: ones.f_triu(0)?.f_tril(width)?.f_log()?.f_to_kind(like.f_kind()?)? })
    }

    /// The last query stands at the last key.
    fn attend(&self, [queries, keys, values]: &[Tensor; 3]) -> Result<Tensor, TchError> {
        let (asking, seen) = (queries.size3()?.0 as usize, keys.size3()?.0 as usize);
        let tiles = (0..asking).step_by(TILE).map(|first| {
            let (tile, own_key) = (first..asking.min(first + TILE), seen - asking + first);
            let behind = self.reach.min(own_key);
            let reached = own_key - behind..seen.min(own_key + tile.len() + self.reach);
            let mask = self.mask.f_narrow(0, 0, tile.len() as i64)?;
            let mask = mask.f_narrow(1, (self.reach - behind) as i64, reached.len() as i64)?;
            // CUDA's kernels need a mask that starts at an aligned address, as only a copy does.
            let mask = mask.f_alias_copy()?;
            call(
                &[rows(queries, &tile)?, rows(keys, &reached)?, rows(values, &reached)?],
                Some(mask),
            )
        });
        Tensor::f_cat(&tiles.collect::<Result<Vec<_>, _>>()?, 0)
    }
}

fn call([queries, keys, values]: &[Tensor; 3], mask: Option<Tensor>) -> Result<Tensor, TchError> {
    let heads_first = |rows: &Tensor| rows.f_transpose(0, 1)?.f_unsqueeze(0);
    let is_grouped = queries.size3()?.1 != keys.size3()?.1;
    let output = Tensor::f_scaled_dot_product_attention(
        &heads_first(queries)?,
        &heads_first(keys)?,
        &heads_first(values)?,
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
        let wave = |rows: i64, step: f64| {
            (Tensor::arange(rows * 8, options) * step).sin().view([rows, 2, 4])
        };
        for reach in [0, 1, 8, 64, 199] {
            for (asking, seen) in [(1, 1), (1, 200), (63, 65), (64, 64), (65, 201), (200, 200)] {
                let operands = [wave(asking, 1.0), wave(seen, 0.7), wave(seen, 0.3)];
                let own = Tensor::arange_start(seen - asking, seen, options);
                let distance = own.unsqueeze(1) - Tensor::arange(seen, options);
                let expected = call(&operands, Some(distance.abs().le(reach as i64))).unwrap();
                let actual = Band::new(reach, &operands[0]).unwrap().attend(&operands).unwrap();
                assert!(actual.allclose(&expected, 0.0, 1e-5, false), "{reach}: {asking}, {seen}");
            }
        }
    }
}
