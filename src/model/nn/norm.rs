//! Layer normalisation.

use tch::{TchError, Tensor};

pub struct LayerNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub epsilon: f64,
}

impl LayerNorm {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor, TchError> {
        let width = self.weight.size();
        input.f_layer_norm(width, Some(&self.weight), Some(&self.bias), self.epsilon, false)
    }
}
