//! The stack that ModernBERT and EuroBERT share: each layer is rotary attention and a gated MLP,
//! both with a norm before them and a residual around them.

use tch::{TchError, Tensor};

use super::activation::Activation;
use super::norm::Norm;
use super::rotary::{Rotary, Rotation};
use super::{Inputs, Shape};
use crate::device::{Attention, Linear};

pub struct Stack {
    pub shape: Shape,
    pub rotaries: Vec<Rotary>,
    pub layers: Vec<Layer>,
    pub final_norm: Norm,
}

impl Stack {
    /// From the embeddings of all tokens to the last hidden states of the scored ones.
    pub fn forward(
        &self,
        mut hidden: Tensor,
        inputs: &Inputs,
        attention: &dyn Attention,
    ) -> Result<Tensor, TchError> {
        let rotations = self.rotaries.iter().map(|rotary| rotary.at(&inputs.positions));
        let rotations = rotations.collect::<Result<Vec<_>, _>>()?;
        let tokens = inputs.ids.size1()?;
        for (index, layer) in self.layers.iter().enumerate() {
            // In the last layer, unscored tokens are needed only for their keys and values.
            let kept = if index + 1 == self.layers.len() { inputs.scored } else { tokens };
            let [queries, keys, values] = layer.project(&hidden, &rotations, &self.shape)?;
            let queries = queries.f_narrow(0, 0, kept)?;
            let attended = attention.attend(index, layer.reach, &queries, &keys, &values)?;
            let update = layer.attention_output.forward(&attended.f_flatten(1, 2)?)?;
            hidden = hidden.f_narrow(0, 0, kept)?.f_add(&inputs.drop_out(update)?)?;
            hidden = hidden.f_add(&layer.mlp(&hidden)?)?;
        }
        self.final_norm.forward(&hidden)
    }
}

pub struct Layer {
    pub attention_norm: Option<Norm>,
    pub query_key_value: Linear,
    /// Which of the stack's rotaries it uses.
    pub rotary: usize,
    pub reach: Option<usize>,
    pub attention_output: Linear,
    pub mlp_norm: Norm,
    /// The first half of its outputs is activated, and gates the second.
    pub gate_and_up: Linear,
    pub activation: Activation,
    pub down: Linear,
}

impl Layer {
    /// The queries, keys and values, with the first two rotated.
    fn project(
        &self,
        hidden: &Tensor,
        rotations: &[Rotation],
        shape: &Shape,
    ) -> Result<[Tensor; 3], TchError> {
        let normed = self.attention_norm.as_ref().map(|norm| norm.forward(hidden)).transpose()?;
        let projected = self.query_key_value.forward(normed.as_ref().unwrap_or(hidden))?;
        let heads = projected.f_unflatten(1, [-1, shape.head_size as i64])?;
        let (queries, keys) = (shape.query_heads as i64, shape.key_heads as i64);
        let rotated = rotations[self.rotary].apply(&heads.f_narrow(1, 0, queries + keys)?)?;
        Ok([
            rotated.f_narrow(1, 0, queries)?,
            rotated.f_narrow(1, queries, keys)?,
            heads.f_narrow(1, queries + keys, keys)?,
        ])
    }

    fn mlp(&self, hidden: &Tensor) -> Result<Tensor, TchError> {
        let both = self.gate_and_up.forward(&self.mlp_norm.forward(hidden)?)?;
        let width = both.size2()?.1 / 2;
        let gate = self.activation.apply(&both.f_narrow(1, 0, width)?)?;
        self.down.forward(&gate.f_mul(&both.f_narrow(1, width, width)?)?)
    }
}
