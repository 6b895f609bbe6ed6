//! A linear layer in integers, on the CPU. Each token has scales of its own, so its result does not
//! depend on its batch.

#![allow(unsafe_code, reason = "the kernels take raw pointers")]

use tch::{Device, Kind, TchError, Tensor};

use crate::device::cpu::{Isa, QuantizedLinear, QuantizedTokens};
use crate::device::shim;

/// A multiple of every instruction set's panel, so that all CPUs quantize the same layers.
const OUTPUT_MULTIPLE: i64 = 32;
/// The Euclidean norm of a row of 16-bit weights. It leaves twice as much for a token's inputs,
/// whose few large channels take most of theirs.
const ROW_NORM: f64 = 32_000.0;
/// `cpu/block_linear.cpp` explains these two.
const BLOCK_INPUTS: i64 = 64;
const LANE_NORM: f64 = 200.0;
/// oneDNN packs the weight anew in each call, which only this many tokens repay.
pub const AMX_MIN_TOKENS: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantization {
    /// Weights and inputs of 16 bits, with a scale for each output and for each token.
    Int16,
    /// Both of 8 bits, with a scale for each block of inputs.
    Int8Blocks,
    /// Weights of 8 bits and inputs of 16. AMX cannot scale each block, so oneDNN multiplies the
    /// inputs' two bytes apart.
    Int8Amx,
}

pub struct Quantized {
    format: Quantization,
    isa: Isa,
    panels: Tensor,
    /// `[inputs, outputs]`, for oneDNN.
    matrix: Option<Tensor>,
    scales: Tensor,
    bias: Tensor,
    inputs: i64,
    max_input_norm: f32,
}

impl Quantized {
    /// `weight` is `[outputs, inputs]`. `None` if it does not fill whole panels.
    pub fn new(
        format: Quantization,
        isa: Isa,
        weight: &Tensor,
        bias: &Tensor,
    ) -> Result<Option<Self>, TchError> {
        let (outputs, inputs) = weight.size2()?;
        let has_blocks = format == Quantization::Int8Blocks;
        if outputs % OUTPUT_MULTIPLE != 0 || inputs % if has_blocks { BLOCK_INPUTS } else { 2 } != 0
        {
            return Ok(None);
        }
        let blocks = on_cpu(weight, &[outputs, inputs])?.f_view([
            outputs,
            -1,
            if has_blocks { BLOCK_INPUTS } else { inputs },
        ])?;
        // The norms of the weights that are added up in one integer.
        let norms = |blocks: &Tensor| match format {
            Quantization::Int8Blocks => {
                let lanes = blocks.f_unflatten(2, [-1, 2, 2])?.f_square()?.f_sum_dim_intlist(
                    &[2, 4][..],
                    false,
                    None,
                )?;
                lanes.f_amax(2, true)?.f_sqrt()
            }
            _ => blocks.f_norm_scalaropt_dim(2, [2], true),
        };
        let to_fit_a_byte = || blocks.f_abs()?.f_amax(2, true)?.f_div_scalar(127);
        let scales = match format {
            Quantization::Int16 => norms(&blocks)?.f_div_scalar(ROW_NORM)?,
            Quantization::Int8Blocks => {
                to_fit_a_byte()?.f_maximum(&norms(&blocks)?.f_div_scalar(LANE_NORM)?)?
            }
            Quantization::Int8Amx => to_fit_a_byte()?,
        };
        let scales = scales.f_clamp_min(1e-18)?;
        let rounded = blocks.f_div(&scales)?.f_round_()?;

        // By Cauchy-Schwarz, a sum is at most the product of the two norms. The margins are for
        // the rounding of the norms, and of each input by up to a half.
        let (max_sum, terms) =
            if has_blocks { (i16::MAX.into(), BLOCK_INPUTS / 2) } else { (i32::MAX, inputs) };
        let weight_norm = norms(&rounded)?.f_max()?.f_double_value(&[])?.max(1.0);
        let max_input_norm = 0.999 * f64::from(max_sum) / weight_norm - (terms as f64).sqrt() / 2.0;

        let (rounded, step) = match format {
            Quantization::Int16 => (rounded.f_to_kind(Kind::Int16)?, 2),
            Quantization::Int8Blocks => (rounded.f_add_scalar(128)?.f_to_kind(Kind::Uint8)?, 4),
            Quantization::Int8Amx => (rounded.f_to_kind(Kind::Int8)?, 2),
        };
        let (width, rounded) = (isa.kernels().panel_width, rounded.f_reshape([outputs, inputs])?);
        let panels = rounded.f_reshape([-1, width, inputs / step, step])?.f_transpose(1, 2)?;
        let matrix =
            (format == Quantization::Int8Amx).then(|| shim::copy_to_huge_pages(&rounded.f_tr()?));
        Ok(Some(Self {
            format,
            isa,
            panels: shim::copy_to_huge_pages(&panels)?,
            matrix: matrix.transpose()?,
            scales: scales
                .f_reshape([outputs / width, width, -1])?
                .f_transpose(1, 2)?
                .f_contiguous()?,
            bias: on_cpu(bias, &[outputs])?,
            inputs,
            max_input_norm: max_input_norm as f32,
        }))
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        let (count, outputs) = (input.size2()?.0, self.bias.size1()?);
        let input = on_cpu(input, &[count, self.inputs])?;
        let kernels = self.isa.kernels();
        let (quantize, multiply, kind) = match self.format {
            Quantization::Int8Blocks => {
                (kernels.quantize_blocks, kernels.multiply_blocks, Kind::Int8)
            }
            _ => (kernels.quantize, kernels.multiply, Kind::Int16),
        };
        let empty = |width, kind| Tensor::f_empty([count, width], (kind, Device::Cpu));
        let (rounded, scales) =
            (empty(self.inputs, kind)?, empty(2 * self.scales.size3()?.1, Kind::Float)?);
        let result = empty(outputs, Kind::Float)?;

        let layer = QuantizedLinear {
            panels: self.panels.data_ptr(),
            scales: self.scales.data_ptr().cast(),
            bias: self.bias.data_ptr().cast(),
            inputs: self.inputs,
            outputs,
            weight_bytes: self.panels.f_kind()?.elt_size_in_bytes() as i64,
            max_input_norm: self.max_input_norm,
        };
        let tokens =
            QuantizedTokens { values: rounded.data_ptr(), scales: scales.data_ptr(), count };
        // SAFETY: each tensor is contiguous, on the CPU, of the type and size that `layer` and
        // `tokens` state, and outlives the calls. An `Isa` is one that this CPU has.
        unsafe {
            quantize(&layer, input.data_ptr().cast(), &tokens);
            match self.matrix.as_ref().filter(|_| count >= AMX_MIN_TOKENS) {
                Some(matrix) => {
                    let sums = signed_bytes(&rounded)?.f_internal_int_mm(matrix)?.f_contiguous()?;
                    (kernels.combine)(
                        &layer,
                        &tokens,
                        sums.data_ptr().cast(),
                        result.data_ptr().cast(),
                    );
                }
                None => multiply(&layer, &tokens, result.data_ptr().cast()),
            }
        }
        Ok(result)
    }
}

/// The rows of high bytes, then the rows of low bytes, such that a value is `256 * high + low`.
fn signed_bytes(values: &Tensor) -> Result<Tensor, TchError> {
    let high = values.f_add_scalar(128)?.f_bitwise_right_shift_tensor_scalar_(8)?;
    // The cast keeps only the low byte.
    Tensor::f_cat(&[high.f_to_kind(Kind::Int8)?, values.f_to_kind(Kind::Int8)?], 0)
}

/// `tensor` as the kernels take it: contiguous, in f32, on the CPU and of these sizes.
fn on_cpu(tensor: &Tensor, sizes: &[i64]) -> Result<Tensor, TchError> {
    if tensor.device() == Device::Cpu && tensor.f_kind()? == Kind::Float && tensor.size() == sizes {
        tensor.f_contiguous()
    } else {
        Err(TchError::Shape("the input does not fit the quantized weight".into()))
    }
}
