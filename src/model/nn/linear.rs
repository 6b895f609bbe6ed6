//! A linear layer, in the form that its device runs fastest.

use tch::{Device, Kind, TchError, Tensor};

use crate::model::shim;

/// Outputs in one panel: the fastest of 16 to 64 with AVX2, and whole registers with AVX-512.
const PANEL_WIDTH: i64 = 32;

pub struct Linear {
    weight: Weight,
    bias: Tensor,
}

enum Weight {
    Plain(Tensor),
    /// For a few tokens, a product is bound by reading its weight. Panels are read in one sweep,
    /// with no repacking. libtorch's `_reorder_linear_weight` would not do: without AVX-512, it
    /// leaves a weight as it is.
    Packed(Tensor),
}

impl Linear {
    /// `weight` is `[outputs, inputs]`.
    pub fn new(weight: Tensor, bias: Tensor) -> Result<Self, TchError> {
        if weight.device() != Device::Cpu || weight.f_kind()? != Kind::Float {
            return Ok(Self { weight: Weight::Plain(weight), bias });
        }
        let padding = (-weight.size2()?.0).rem_euclid(PANEL_WIDTH);
        let padded = weight.f_constant_pad_nd([0, 0, 0, padding])?;
        let panels = padded.f_unflatten(0, [-1, PANEL_WIDTH])?.f_transpose(1, 2)?;
        Ok(Self { weight: Weight::Packed(shim::copy_to_huge_pages(&panels)?), bias })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        match &self.weight {
            Weight::Plain(weight) => input.f_linear(weight, Some(&self.bias)),
            Weight::Packed(panels) => shim::packed_linear(input, panels, &self.bias),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fixed values that do not repeat along either axis.
    fn wave(sizes: &[i64]) -> Tensor {
        Tensor::arange(sizes.iter().product::<i64>(), (Kind::Float, Device::Cpu)).sin().view(sizes)
    }

    #[test]
    fn a_packed_weight_gives_the_plain_product_at_every_edge() {
        for outputs in [2, 32, 33, 100] {
            let (weight, bias) = (wave(&[outputs, 19]), wave(&[outputs]));
            let linear = Linear::new(weight.copy(), bias.copy()).unwrap();
            for rows in [0, 1, 48, 49, 130] {
                let input = wave(&[19, rows]).tr();
                let expected = input.linear(&weight, Some(&bias));
                let actual = linear.forward(&input).unwrap();
                assert!(actual.allclose(&expected, 0.0, 1e-4, false), "{rows} by {outputs}");
            }
        }
    }

    #[test]
    fn an_input_that_does_not_fit_is_an_error() {
        let linear = Linear::new(wave(&[4, 8]), wave(&[4])).unwrap();
        for input in [wave(&[2, 9]), wave(&[8]), wave(&[2, 8]).to_kind(Kind::Half)] {
            assert!(linear.forward(&input).is_err());
        }
    }
}
