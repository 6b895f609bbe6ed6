//! A linear layer, in the form that its device runs fastest.

mod frozen;
mod quantized;

use tch::{Kind, TchError, Tensor};

pub use frozen::{Frozen, Lora};
pub use quantized::{AMX_MIN_TOKENS, Quantization};

use super::cpu::Isa;
use super::shim;
use quantized::Quantized;

/// Outputs in one panel: the fastest of 16 to 64 with AVX2, and whole registers with AVX-512.
const PANEL_WIDTH: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinearKernel {
    /// libtorch's own, on any device. It is the only one whose weight can learn.
    Plain,
    /// oneDNN's small-matrix kernel, in f32 on the CPU.
    Packed,
    Quantized(Quantization, Isa),
}

impl LinearKernel {
    pub fn name(self) -> String {
        match self {
            Self::Plain => "libtorch".into(),
            Self::Packed => "onednn".into(),
            Self::Quantized(Quantization::Int16, isa) => format!("int16-{}", isa.name()),
            Self::Quantized(Quantization::Int8Blocks, isa) => format!("int8-{}", isa.name()),
            Self::Quantized(Quantization::Int8Amx, _) => "int8-amx".into(),
        }
    }
}

pub enum Linear {
    /// It takes its input in the weight's format, so one layer can be more precise than the rest.
    Plain {
        weight: Tensor,
        bias: Tensor,
        kind: Kind,
    },
    /// For a few tokens, a product is bound by reading its weight. Panels are read in one sweep,
    /// with no repacking. libtorch's `_reorder_linear_weight` would not do: without AVX-512, it
    /// leaves a weight as it is.
    Packed {
        panels: Tensor,
        bias: Tensor,
    },
    Quantized(Quantized),
    Frozen(Box<Frozen>),
}

impl Linear {
    /// `weight` is `[outputs, inputs]`. One that cannot be quantized, such as a classifier's, stays
    /// in f32.
    pub fn new(kernel: LinearKernel, weight: Tensor, bias: Tensor) -> Result<Self, TchError> {
        match kernel {
            LinearKernel::Plain => Ok(Self::Plain { kind: weight.f_kind()?, weight, bias }),
            LinearKernel::Packed => {
                let padding = (-weight.size2()?.0).rem_euclid(PANEL_WIDTH);
                let padded = weight.f_constant_pad_nd([0, 0, 0, padding])?;
                let panels = padded.f_unflatten(0, [-1, PANEL_WIDTH])?.f_transpose(1, 2)?;
                Ok(Self::Packed { panels: shim::copy_to_huge_pages(&panels)?, bias })
            }
            LinearKernel::Quantized(format, isa) => {
                match Quantized::new(format, isa, &weight, &bias)? {
                    Some(quantized) => Ok(Self::Quantized(quantized)),
                    None => Self::new(LinearKernel::Packed, weight, bias),
                }
            }
        }
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        match self {
            Self::Plain { weight, bias, kind } => {
                input.f_to_kind(*kind)?.f_linear(weight, Some(bias))
            }
            Self::Packed { panels, bias } => shim::packed_linear(input, panels, bias),
            Self::Quantized(layer) => layer.forward(input),
            Self::Frozen(layer) => layer.forward(input),
        }
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    const OPTIONS: (Kind, Device) = (Kind::Float, Device::Cpu);

    /// Fixed values that do not repeat along either axis.
    fn wave(sizes: &[i64]) -> Tensor {
        Tensor::arange(sizes.iter().product::<i64>(), OPTIONS).sin().view(sizes)
    }

    /// oneDNN's operator also runs without AMX, only more slowly.
    fn quantized_kernels() -> impl Iterator<Item = LinearKernel> {
        let formats = [Quantization::Int16, Quantization::Int8Blocks, Quantization::Int8Amx];
        Isa::available()
            .into_iter()
            .flat_map(move |isa| formats.map(|it| LinearKernel::Quantized(it, isa)))
    }

    #[test]
    fn a_packed_weight_gives_the_plain_product_at_every_edge() {
        for outputs in [2, 32, 33, 100] {
            let (weight, bias) = (wave(&[outputs, 19]), wave(&[outputs]));
            let linear = Linear::new(LinearKernel::Packed, weight.copy(), bias.copy()).unwrap();
            for rows in [0, 1, 48, 49, 130] {
                let input = wave(&[19, rows]).tr();
                let expected = input.linear(&weight, Some(&bias));
                let actual = linear.forward(&input).unwrap();
                assert!(actual.allclose(&expected, 0.0, 1e-4, false), "{rows} by {outputs}");
            }
        }
    }

    /// Inputs that are equal to a row of weights give the largest sums that there can be.
    #[test]
    fn integers_keep_small_inputs_beside_outliers_and_never_overflow() {
        let (weight, bias) = (wave(&[64, 3072]), wave(&[64]));
        let _ = (weight.get(0).fill_(1), weight.get(1).fill_(0).narrow(0, 8, 2).fill_(1));
        for kernel in quantized_kernels() {
            let linear = Linear::new(kernel, weight.copy(), bias.copy()).unwrap();
            assert!(matches!(linear, Linear::Quantized(_)));
            let is_16_bit = matches!(kernel, LinearKernel::Quantized(Quantization::Int16, _));
            let (relative, absolute) = if is_16_bit { (1e-3, 0.2) } else { (0.02, 6.0) };
            for rows in [0, 1, 5, 6, 7, 13, 64] {
                let (own, with_outlier) = (weight.narrow(0, 0, rows), wave(&[rows, 3072]));
                let _ = with_outlier.select(1, 9).fill_(100);
                for input in [with_outlier, own.zeros_like(), -&own, own] {
                    let expected = input.linear(&weight, Some(&bias));
                    let actual = linear.forward(&input).unwrap();
                    assert!(
                        actual.allclose(&expected, relative, absolute, false),
                        "{kernel:?}, {rows}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_tokens_result_is_the_same_alone_and_in_any_batch() {
        let input = wave(&[AMX_MIN_TOKENS + 7, 128]);
        for kernel in quantized_kernels() {
            let linear = Linear::new(kernel, wave(&[64, 128]), wave(&[64])).unwrap();
            let alone: Vec<_> =
                input.split(1, 0).iter().map(|it| linear.forward(it).unwrap()).collect();
            assert!(linear.forward(&input).unwrap().equal(&Tensor::cat(&alone, 0)), "{kernel:?}");
        }
    }

    #[test]
    fn integers_pass_on_a_nan_to_its_own_token_alone() {
        for kernel in quantized_kernels() {
            let linear = Linear::new(kernel, wave(&[32, 64]), wave(&[32])).unwrap();
            for poison in [f64::NAN, f64::INFINITY] {
                let input = wave(&[3, 64]);
                let _ = input.get(1).get(4).fill_(poison);
                let nans = linear.forward(&input).unwrap().isnan();
                let nans = nans.sum_dim_intlist(1, false, Kind::Int64);
                assert_eq!(Vec::<i64>::try_from(nans).unwrap(), [0, 32, 0]);
            }
        }
    }

    #[test]
    fn an_input_that_does_not_fit_is_an_error() {
        for kernel in quantized_kernels().chain([LinearKernel::Packed]) {
            let linear = Linear::new(kernel, wave(&[32, 64]), wave(&[32])).unwrap();
            for input in [wave(&[2, 65]), wave(&[64]), wave(&[2, 64]).to_kind(Kind::Half)] {
                assert!(linear.forward(&input).is_err());
            }
        }
    }
}
