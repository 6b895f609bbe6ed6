//! Attention within each of a batch's examples, with no cache.

use std::iter::zip;

use tch::{Device, Kind, TchError, Tensor};

use crate::device::Attention;
use crate::text::Example;

pub struct ExampleAttention {
    lengths: Vec<i64>,
    /// For each example. `None` if every token sees every other.
    global: Vec<Option<Tensor>>,
    local: Vec<Option<Tensor>>,
}

impl ExampleAttention {
    pub fn new(
        examples: &[&Example],
        positions: &Tensor,
        reach: Option<usize>,
    ) -> Result<Self, TchError> {
        let lengths: Vec<_> = examples.iter().map(|example| example.ids.len() as i64).collect();
        let masks = examples.iter().map(|example| mask(example, positions.device()));
        let global = masks.collect::<Result<Vec<_>, _>>()?;
        let mut local = Vec::new();
        if let Some(reach) = reach {
            for (positions, seen) in zip(positions.f_split_with_sizes(&lengths, 0)?, &global) {
                let near =
                    positions.f_unsqueeze(1)?.f_sub(&positions)?.f_abs()?.f_le(reach as i64)?;
                local.push(Some(match seen {
                    Some(seen) => near.f_logical_and(seen)?,
                    None => near,
                }));
            }
        }
        Ok(Self { lengths, global, local })
    }
}

fn mask(example: &Example, device: Device) -> Result<Option<Tensor>, TchError> {
    if example.sight.len() == 1 {
        return Ok(None);
    }
    let mask = Tensor::f_zeros([example.ids.len() as i64; 2], (Kind::Bool, Device::Cpu))?;
    for (queries, keys) in &example.sight {
        let rows = mask.f_narrow(0, queries.start as i64, queries.len() as i64)?;
        let _ = rows.f_narrow(1, keys.start as i64, keys.len() as i64)?.f_fill_(1)?;
    }
    mask.f_to_device(device).map(Some)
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
        // One split, since in the backward pass each slice would get a gradient as large as the
        // whole.
        let split = |all: &Tensor| {
            all.f_transpose(0, 1)?.f_unsqueeze(0)?.f_split_with_sizes(&self.lengths, 2)
        };
        let operands = zip(split(queries)?, zip(split(keys)?, split(values)?));
        let masks = if reach.is_some() { &self.local } else { &self.global };
        let attended = zip(operands, masks).map(|((queries, (keys, values)), mask)| {
            let mask = mask.as_ref();
            Tensor::f_scaled_dot_product_attention(
                &queries, &keys, &values, mask, 0.0, false, None, is_grouped,
            )?
            .f_squeeze_dim(0)?
            .f_transpose(0, 1)
        });
        Tensor::f_cat(&attended.collect::<Result<Vec<_>, _>>()?, 0)
    }
}
