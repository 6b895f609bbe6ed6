//! AdamW, as PyTorch has it. tch's own cannot save its moments, which resuming needs.

use std::iter::zip;

use anyhow::{Result, ensure};
use tch::{Kind, TchError, Tensor};

use super::parameters::Named;

const EPSILON: f64 = 1e-8;

#[derive(Clone, Copy)]
pub struct StepSize {
    /// From 1.
    pub number: usize,
    pub rate: f64,
    pub betas: [f64; 2],
    pub weight_decay: f64,
    /// The limit on the norm of all gradients together.
    pub clip: Option<f64>,
}

pub struct AdamW {
    /// In the parameters' order.
    moments: Vec<[Tensor; 2]>,
}

impl AdamW {
    pub fn new(parameters: &Named) -> Result<Self, TchError> {
        let zeros = parameters.values().map(|it| Ok([it.f_zeros_like()?, it.f_zeros_like()?]));
        Ok(Self { moments: zeros.collect::<Result<_, TchError>>()? })
    }

    pub fn state(&self) -> impl Iterator<Item = (String, Tensor)> {
        let moments = self.moments.iter().flatten().map(Tensor::shallow_clone);
        moments.enumerate().map(|(index, moment)| (format!("moment.{index}"), moment))
    }

    pub fn step(&mut self, parameters: &Named, size: StepSize) -> Result<()> {
        let gradients: Vec<_> = parameters.values().map(Tensor::grad).collect();
        let norms = gradients.iter().map(Tensor::f_norm).collect::<Result<Vec<_>, _>>()?;
        let norm =
            Tensor::f_stack(&norms, 0)?.f_to_kind(Kind::Double)?.f_norm()?.f_double_value(&[])?;
        ensure!(norm.is_finite(), "the gradient is not finite; lower the rate");
        let shrink = size.clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));

        let [first_bias, second_bias] = size.betas.map(|beta| 1.0 - beta.powf(size.number as f64));
        let states = zip(gradients, &mut self.moments);
        for (parameter, (mut gradient, [first, second])) in zip(parameters.values(), states) {
            // The gradient's memory is reused for the intermediate results, to save allocations.
            let _ = first.f_lerp_(&gradient.f_mul_scalar_(shrink)?, 1.0 - size.betas[0])?;
            let _ = second.f_lerp_(&gradient.f_square_()?, 1.0 - size.betas[1])?;
            let mut divisor = second.f_sqrt_out(&gradient)?;
            let _ = divisor.f_add_scalar_(EPSILON * second_bias.sqrt())?;
            let _ = divisor.f_mul_scalar_(-first_bias / (size.rate * second_bias.sqrt()))?;
            let mut parameter = parameter.shallow_clone();
            let _ = parameter.f_mul_scalar_(1.0 - size.rate * size.weight_decay)?;
            let _ = parameter.f_addcdiv_(first, &divisor)?;
            let _ = gradient.f_zero_()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;
    use tch::nn::{self, OptimizerConfig};

    use super::*;

    #[test]
    fn it_takes_the_steps_of_libtorchs_adamw() {
        let start = Tensor::arange(6, (Kind::Float, Device::Cpu)).sin();
        let loss = |weights: &Tensor| (weights * 3.0 - 1.0).square().sum(Kind::Float);
        let store = nn::VarStore::new(Device::Cpu);
        let theirs = store.root().var_copy("weights", &start);
        let mut reference = nn::adamw(0.9, 0.98, 0.1).build(&store, 0.05).unwrap();
        let ours = Named::from([("weights".into(), start.copy().set_requires_grad(true))]);
        let mut optimizer = AdamW::new(&ours).unwrap();
        for number in 1..=20 {
            reference.backward_step_clip_norm(&loss(&theirs), 8.0);
            loss(&ours["weights"]).backward();
            let size = StepSize {
                number,
                rate: 0.05,
                betas: [0.9, 0.98],
                weight_decay: 0.1,
                clip: Some(8.0),
            };
            tch::no_grad(|| optimizer.step(&ours, size)).unwrap();
        }
        assert!(ours["weights"].allclose(&theirs, 0.0, 1e-5, false));
        assert!(!ours["weights"].allclose(&start, 0.0, 0.1, false));
    }
}
