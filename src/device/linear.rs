//! A linear layer, in the form that its device runs fastest.

use tch::{Device, Kind, TchError, Tensor};

use crate::device::shim;

/// Outputs in one panel: the fastest of 16 to 64 with AVX2, and whole registers with AVX-512.
const PANEL_WIDTH: i64 = 32;
const INT8_PANEL_WIDTH: i64 = 16;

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
    Int8 {
        panels: Tensor,
        scales: Tensor,
    },
}

impl Linear {
    /// `weight` is `[outputs, inputs]`.
    pub fn new(weight: Tensor, bias: Tensor) -> Result<Self, TchError> {
        if weight.device() != Device::Cpu || weight.f_kind()? != Kind::Float {
            return Ok(Self::plain(weight, bias));
        }
        let padding = (-weight.size2()?.0).rem_euclid(PANEL_WIDTH);
        let padded = weight.f_constant_pad_nd([0, 0, 0, padding])?;
        let panels = padded.f_unflatten(0, [-1, PANEL_WIDTH])?.f_transpose(1, 2)?;
        Ok(Self { weight: Weight::Packed(shim::copy_to_huge_pages(&panels)?), bias })
    }

    /// The only form that gradients pass through.
    pub fn plain(weight: Tensor, bias: Tensor) -> Self {
        Self { weight: Weight::Plain(weight), bias }
    }

    /// Rounds an f32 weight on the CPU to 8 bits, with a scale for each output. One that does not
    /// fill whole panels, as a classifier's does not, stays as it is.
    pub fn int8(weight: Tensor, bias: Tensor) -> Result<Self, TchError> {
        let (outputs, inputs) = weight.size2()?;
        if outputs % INT8_PANEL_WIDTH != 0 || inputs % 2 != 0 {
            return Self::new(weight, bias);
        }
        let scales = weight.f_abs()?.f_amax(1, true)?.f_div_scalar(127)?.f_clamp_min(1e-30)?;
        let rounded = weight.f_div(&scales)?.f_round()?.f_to_kind(Kind::Int8)?;
        let panels = rounded.f_view([-1, INT8_PANEL_WIDTH, inputs / 2, 2])?.f_transpose(1, 2)?;
        let panels = shim::copy_to_huge_pages(&panels)?;
        Ok(Self { weight: Weight::Int8 { panels, scales: scales.f_view([-1])? }, bias })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        match &self.weight {
            Weight::Plain(weight) => input.f_linear(weight, Some(&self.bias)),
            Weight::Packed(panels) => shim::packed_linear(input, panels, &self.bias),
            Weight::Int8 { panels, scales } => shim::int8_linear(input, panels, scales, &self.bias),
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

    /// The weights are whole numbers up to 127, so only the inputs are rounded.
    #[test]
    fn int8_keeps_small_inputs_beside_outliers_and_never_overflows() {
        let options = (Kind::Float, Device::Cpu);
        let (weight, bias) = ((wave(&[32, 3072]) * 127).round(), wave(&[32]));
        let _ = weight.get(0).fill_(127);
        let linear = Linear::int8(weight.copy(), bias.copy()).unwrap();
        assert!(matches!(linear.weight, Weight::Int8 { .. }));
        for rows in [0, 1, 5, 6, 7, 100] {
            let with_outlier = wave(&[rows, 3072]);
            let _ = with_outlier.select(1, 9).fill_(100);
            for input in [
                with_outlier,
                Tensor::ones([rows, 3072], options),
                Tensor::zeros([rows, 3072], options),
            ] {
                let expected = input.linear(&weight, Some(&bias));
                let actual = linear.forward(&input).unwrap();
                assert!(actual.allclose(&expected, 1e-3, 25.0, false), "{rows} rows");
            }
        }
    }

    #[test]
    fn int8_passes_on_a_nan_to_its_own_token_alone() {
        let linear = Linear::int8(wave(&[16, 8]), wave(&[16])).unwrap();
        for poison in [f64::NAN, f64::INFINITY] {
            let input = wave(&[3, 8]);
            let _ = input.get(1).get(4).fill_(poison);
            let nans =
                linear.forward(&input).unwrap().isnan().sum_dim_intlist(1, false, Kind::Int64);
            assert_eq!(Vec::<i64>::try_from(nans).unwrap(), [0, 16, 0]);
        }
    }

    #[test]
    fn an_input_that_does_not_fit_is_an_error() {
        for build in [Linear::new, Linear::int8] {
            let linear = build(wave(&[16, 8]), wave(&[16])).unwrap();
            for input in [wave(&[2, 9]), wave(&[8]), wave(&[2, 8]).to_kind(Kind::Half)] {
                assert!(linear.forward(&input).is_err());
            }
        }
    }
}
