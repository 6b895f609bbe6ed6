//! Normalisation of each token's hidden state.

use tch::{TchError, Tensor};

pub enum Norm {
    Layer { weight: Tensor, bias: Option<Tensor>, epsilon: f64 },
    Rms { weight: Tensor, epsilon: f64 },
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        match self {
            Self::Layer { weight, bias, epsilon } => {
                input.f_layer_norm(weight.size(), Some(weight), bias.as_ref(), *epsilon, false)
            }
            Self::Rms { weight, epsilon } => {
                input.f_rms_norm(weight.size(), Some(weight), *epsilon)
            }
        }
    }
}
