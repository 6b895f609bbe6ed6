//! Picks a model's kernels. A fast one is used only if it agrees with the plain one in f32.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tch::{Kind, TchError, Tensor};

use super::cpu::Isa;
use super::linear::{AMX_MIN_TOKENS, Quantization};
use super::{
    AttentionKernel, Backend, Batch, CacheShape, KvCache, Linear, LinearKernel, Pass, Placement,
    Precision, Region, Segment, Shape, is_out_of_memory, shim,
};

/// The result of comparing a fast path with the plain one.
#[derive(Clone, Debug)]
pub struct KernelCheck {
    /// What the kernel computes: `linear`, `attention` or `graphs`.
    pub operation: &'static str,
    pub kernel: String,
    /// The largest difference from the plain path, or why the kernel is not used.
    pub outcome: Result<f64, String>,
}

impl KernelCheck {
    /// A lack of memory may pass, so it fails the load instead of slowing the model for good.
    pub fn new(
        operation: &'static str,
        kernel: String,
        tolerance: f64,
        difference: Result<f64>,
    ) -> Result<Self> {
        let outcome = difference.and_then(|difference| {
            ensure!(difference <= tolerance, "it differs from the plain path by {difference:.1e}");
            Ok(difference)
        });
        let outcome = match outcome {
            Err(error) if is_out_of_memory(&error) => return Err(error),
            other => other.map_err(|it| it.to_string().lines().next().unwrap_or_default().into()),
        };
        Ok(Self { operation, kernel, outcome })
    }

    pub fn name(&self) -> String {
        format!("{}={}", self.operation, self.kernel)
    }
}

#[derive(Clone, Debug)]
pub struct Kernels {
    pub linear: LinearKernel,
    pub attention: AttentionKernel,
    /// One for each fast path that was tried.
    pub checks: Vec<KernelCheck>,
}

impl Kernels {
    pub const PLAIN: Self =
        Self { linear: LinearKernel::Plain, attention: AttentionKernel::Sdpa, checks: Vec::new() };

    /// Picks the kernel for linear layers, which is needed before the weights are read.
    pub fn for_linear_layers(backend: Backend) -> Result<Self> {
        let mut kernels = Self::PLAIN;
        for (kernel, tolerance) in linear_candidates(backend) {
            if kernels.passes("linear", kernel.name(), tolerance, linear_difference(kernel))? {
                kernels.linear = kernel;
                break;
            }
        }
        Ok(kernels)
    }

    /// Also picks the kernel for attention, which is checked on the model's own `shape`.
    pub fn with_attention(mut self, shape: Shape, backend: Backend) -> Result<Self> {
        let kernel = match backend.kind() {
            _ if backend.is_plain() => return Ok(self),
            _ if backend.has_flash() => AttentionKernel::Flash,
            Kind::Float if !backend.is_gpu() => AttentionKernel::Fused(Isa::fastest()),
            _ => return Ok(self),
        };
        let tolerance = if backend.kind() == Kind::Float { 1e-4 } else { 0.05 };
        let difference = attention_difference(kernel, shape, backend);
        if self.passes("attention", kernel.name(), tolerance, difference)? {
            self.attention = kernel;
        }
        Ok(self)
    }

    /// The format that the model really runs in, which a fallback may have changed.
    pub fn precision(&self, backend: Backend) -> Precision {
        match self.linear {
            LinearKernel::Quantized(..) => backend.precision(),
            _ if backend.kind() == Kind::Float => Precision::F32,
            _ => Precision::Bf16,
        }
    }

    fn passes(
        &mut self,
        operation: &'static str,
        kernel: String,
        tolerance: f64,
        difference: Result<f64>,
    ) -> Result<bool> {
        let check = KernelCheck::new(operation, kernel, tolerance, difference)?;
        let passes = check.outcome.is_ok();
        self.checks.push(check);
        Ok(passes)
    }
}

/// The fastest first, each with the difference that its rounding explains.
fn linear_candidates(backend: Backend) -> Vec<(LinearKernel, f64)> {
    // A CUDA graph, and so a device with flash attention, takes only libtorch's own operators.
    if backend.is_plain() || backend.is_gpu() || backend.has_flash() {
        return Vec::new();
    }
    let quantized =
        |format, tolerance| (LinearKernel::Quantized(format, Isa::fastest()), tolerance);
    let (int8, packed) = (quantized(Quantization::Int8Blocks, 0.1), (LinearKernel::Packed, 1e-4));
    match backend.precision() {
        Precision::Int8 if shim::has_amx() => {
            vec![quantized(Quantization::Int8Amx, 0.1), int8, packed]
        }
        Precision::Int8 => vec![int8, packed],
        Precision::Int16 => vec![quantized(Quantization::Int16, 1e-3), packed],
        Precision::F32 => vec![packed],
        Precision::Bf16 | Precision::Auto => Vec::new(),
    }
}

/// On outputs of about 1.
fn linear_difference(kernel: LinearKernel) -> Result<f64> {
    let (rng, inputs, outputs) = (&mut Rng::with_seed(0), 128, 96);
    let weight = random([outputs, inputs], rng)?.f_div_scalar((inputs as f64).sqrt())?;
    let (bias, input) =
        (random([outputs], rng)?, random([AMX_MIN_TOKENS as usize + 1, inputs], rng)?);
    let expected = input.f_linear(&weight, Some(&bias))?;
    let linear = Linear::new(kernel, weight, bias)?;
    // A few tokens may take another path than many.
    let few = linear.forward(&input.f_narrow(0, 0, 5)?)?;
    let actual = Tensor::f_cat(&[linear.forward(&input)?, few], 0)?;
    Ok(largest_difference(&actual, &Tensor::f_cat(&[&expected, &expected.f_narrow(0, 0, 5)?], 0)?)?)
}

/// libtorch does not document that its flash kernel takes key ranges that repeat and come out of
/// order, or where it puts a local window in them.
fn attention_difference(kernel: AttentionKernel, shape: Shape, backend: Backend) -> Result<f64> {
    let (shape, rng) = (Shape { layers: 2, ..shape }, &mut Rng::with_seed(0));
    let tokens = scattered_batch(1).tokens();
    let mut operand =
        |heads| random([tokens, heads, shape.head_size], rng)?.f_to_kind(backend.kind());
    let operands =
        [operand(shape.query_heads)?, operand(shape.key_heads)?, operand(shape.key_heads)?];

    let outputs = |kernel, backend: Backend| {
        let cache_shape = CacheShape::new(&shape, backend);
        let batch = scattered_batch(cache_shape.slot_bytes());
        let cache = &KvCache::new(SCATTERED_SLOTS * cache_shape.slot_bytes(), backend)?;
        let moved = |index: usize| backend.adopt(&operands[index]);
        let (queries, keys, values) = (moved(0)?, moved(1)?, moved(2)?);
        let mut outputs = Vec::new();
        for cache_shape in [Some(cache_shape), None] {
            let inputs = Pass { kernel, cache, cache_shape, reach: shape.reach }.inputs(&batch)?;
            for (reach, asking) in [(None, tokens), (None, inputs.scored), (shape.reach, tokens)] {
                let queries = queries.f_narrow(0, 0, asking as i64)?;
                outputs.push(inputs.attention.attend(1, reach, &queries, &keys, &values)?);
            }
        }
        anyhow::Ok(Backend::CPU.adopt(&Tensor::f_cat(&outputs, 0)?)?)
    };
    let expected = outputs(AttentionKernel::Sdpa, Backend::CPU)?;
    Ok(largest_difference(&outputs(kernel, backend)?, &expected)?)
}

const SCATTERED_SLOTS: usize = 300;

/// Two windows, the later region first, and three blocks of two streams that share one window.
fn scattered_batch(slot_bytes: usize) -> Batch {
    let region = |first: usize, slots| Region { first_byte: first * slot_bytes, slots };
    let (shared, own, pages) = (region(160, 140), region(40, 70), [region(0, 30), region(110, 30)]);
    let segment = |tokens, context: &[Region], region, first_slot| Segment {
        ids: vec![0; tokens].into(),
        first_position: 0,
        placement: Some(Placement { context: Arc::from(context), region, first_slot }),
        scored: !context.is_empty(),
        wants_evidence: false,
    };
    Batch::new(vec![
        segment(shared.slots, &[], shared, 0),
        segment(own.slots, &[], own, 0),
        segment(1, &[shared], pages[0], 0),
        segment(27, &[shared], pages[0], 1),
        segment(15, &[shared, own], pages[1], 0),
    ])
}

/// With a variance of 1. They are drawn on the CPU, since capturing a CUDA graph on another thread
/// takes over the GPU's generator.
fn random<const N: usize>(sizes: [usize; N], rng: &mut Rng) -> Result<Tensor, TchError> {
    let count = sizes.iter().product();
    let values: Vec<_> = (0..count).map(|_| (rng.f32() - 0.5) * 12f32.sqrt()).collect();
    Tensor::f_from_slice(&values)?.f_reshape(sizes.map(|it| it as i64))
}

/// NaN if either tensor has one.
fn largest_difference(a: &Tensor, b: &Tensor) -> Result<f64, TchError> {
    a.f_sub(b)?.f_abs()?.f_max()?.f_double_value(&[])
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    fn shape(query_heads: usize, key_heads: usize, head_size: usize, reach: usize) -> Shape {
        let (vocabulary, positions, first_position, layers, reach) = (1, 1, 0, 1, Some(reach));
        Shape {
            vocabulary,
            positions,
            first_position,
            layers,
            query_heads,
            key_heads,
            head_size,
            reach,
        }
    }

    #[test]
    fn fused_attention_agrees_with_sdpa_in_every_instruction_set() {
        for isa in Isa::available() {
            for shape in
                [shape(2, 2, 64, 64), shape(6, 2, 12, 0), shape(4, 1, 7, 5), shape(1, 1, 256, 99)]
            {
                let difference =
                    attention_difference(AttentionKernel::Fused(isa), shape, Backend::CPU);
                assert!(difference.unwrap() < 1e-5, "{isa:?}, {shape:?}");
            }
        }
    }

    #[test]
    fn a_kernel_that_cannot_take_a_model_falls_back_and_says_why() {
        let kernels = Kernels::PLAIN.with_attention(shape(1, 1, 257, 1), Backend::CPU).unwrap();
        assert_eq!(kernels.attention, AttentionKernel::Sdpa);
        assert!(kernels.checks[0].outcome.as_ref().unwrap_err().contains("cannot take this shape"));

        let flash = attention_difference(AttentionKernel::Flash, shape(2, 1, 8, 4), Backend::CPU);
        assert!(flash.unwrap_err().to_string().contains("_flash_attention_forward"));
    }

    #[test]
    fn a_nan_fails_a_check_and_a_lack_of_memory_fails_the_load() {
        let check = |difference| KernelCheck::new("linear", String::new(), 0.1, difference);
        assert!(check(Ok(f64::NAN)).unwrap().outcome.is_err());
        assert!(check(Err(anyhow!("CUDA out of memory. Tried to allocate 2 MiB"))).is_err());
    }
}
