//! A linear layer in training whose weight does not learn, with LoRA matrices beside it that do.
//!
//! The weight needs no gradient, which saves a third of the products. The other two can then run in
//! the integer kernels that serve.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::{TchError, Tensor};

use super::{Linear, LinearKernel};
use crate::device::shim;

/// The update `scale * up * down` of a weight.
pub struct Lora {
    pub down: Tensor,
    pub up: Tensor,
    pub scale: f64,
}

pub struct Frozen {
    base: Linear,
    /// Gives the input's gradient, for a kernel that autograd cannot see into. The graph shares it.
    transposed: Option<Arc<Mutex<Linear>>>,
    /// One for each of the modules that the weight is fused of, or none.
    updates: Vec<Lora>,
}

impl Frozen {
    pub fn new(
        kernel: LinearKernel,
        weight: Tensor,
        bias: Tensor,
        updates: Vec<Lora>,
    ) -> Result<Self, TchError> {
        let transpose = || {
            let linear = Linear::new(kernel, weight.f_tr()?, weight.f_get(0)?.f_zeros_like()?);
            linear.map(|linear| Arc::new(Mutex::new(linear)))
        };
        let transposed = (kernel != LinearKernel::Plain).then(transpose).transpose()?;
        Ok(Self { base: Linear::new(kernel, weight, bias)?, transposed, updates })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        let mut output = match self.transposed.clone().filter(|_| input.requires_grad()) {
            Some(transposed) => {
                let output = self.base.forward(&input.f_detach()?)?;
                shim::set_backward(input, &output, move |it| transposed.lock().forward(it))?;
                output
            }
            None => self.base.forward(input)?,
        };
        if self.updates.is_empty() {
            return Ok(output);
        }
        let kind = output.f_kind()?;
        let downs = Vec::from_iter(self.updates.iter().map(|lora| &lora.down));
        let ups = self.updates.iter().map(|lora| lora.up.f_mul_scalar(lora.scale));
        let down = Tensor::f_cat(&downs, 0)?.f_to_kind(kind)?;
        let up = Tensor::f_block_diag(&ups.collect::<Result<Vec<_>, _>>()?)?.f_to_kind(kind)?;
        output.f_addmm_(&input.f_mm(&down.f_tr()?)?, &up.f_tr()?)
    }
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind};

    use super::*;
    use crate::device::cpu::Isa;
    use crate::device::linear::Quantization;

    fn wave(rows: i64, columns: i64) -> Tensor {
        Tensor::arange(rows * columns, (Kind::Float, Device::Cpu)).square().sin().view([rows, -1])
    }

    /// The output, then the gradients of the input and of each LoRA matrix.
    fn results(forward: impl Fn(&Tensor, Vec<Lora>) -> Tensor) -> Vec<Tensor> {
        let leaves = [wave(9, 64), wave(2, 64), wave(64, 2), wave(3, 64), wave(128, 3)]
            .map(|it| it.detach().set_requires_grad(true));
        let lora = |pair: &[Tensor]| Lora {
            down: pair[0].shallow_clone(),
            up: pair[1].shallow_clone(),
            scale: 0.5,
        };
        let output = forward(&leaves[0], leaves[1..].chunks(2).map(lora).collect());
        (output.square().sum(Kind::Float) * 1e-9).backward();
        [output].into_iter().chain(leaves.iter().map(Tensor::grad)).collect()
    }

    #[test]
    fn each_kernel_gives_the_gradients_of_the_merged_weight() {
        let (weight, bias) = (wave(192, 64), wave(1, 192).get(0));
        let expected = results(|input, updates| {
            let updates = Vec::from_iter(updates.iter().map(|it| it.up.mm(&it.down) * it.scale));
            input.linear(&(&weight + Tensor::cat(&updates, 0)), Some(&bias))
        });
        let quantized = |format| LinearKernel::Quantized(format, Isa::fastest());
        for (kernel, tolerance) in [
            (LinearKernel::Plain, 1e-5),
            (quantized(Quantization::Int16), 1e-3),
            (quantized(Quantization::Int8Blocks), 0.05),
        ] {
            let actual = results(|input, updates| {
                let layer = Frozen::new(kernel, weight.copy(), bias.copy(), updates).unwrap();
                layer.forward(input).unwrap()
            });
            for (actual, expected) in actual.iter().zip(&expected) {
                let error = ((actual - expected).norm() / expected.norm()).double_value(&[]);
                assert!(error < tolerance, "{kernel:?}: {error}");
            }
        }
    }
}
