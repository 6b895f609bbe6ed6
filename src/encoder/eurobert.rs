//! EuroBERT for token classification, under the tensor names of Hugging Face transformers.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tch::{TchError, Tensor};

use super::activation::Activation;
use super::classifier::Classifier;
use super::pre_norm::{Layer, Stack};
use super::{Encoder, Inputs, Shape, Weights, head_size, rope};
use crate::device::Attention;

#[derive(Deserialize)]
pub struct Config {
    vocab_size: u32,
    max_position_embeddings: u32,
    hidden_size: NonZeroU32,
    intermediate_size: u32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    rms_norm_eps: f64,
    hidden_act: Activation,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,

    // As transformers 5 writes it. This wins.
    rope_parameters: Option<rope::Parameters>,

    // As EuroBERT's own code for transformers 4 writes them.
    rope_theta: Option<f64>,
    rope_scaling: Option<rope::Parameters>,
}

impl Config {
    fn heads(&self) -> (u32, u32) {
        let queries = self.num_attention_heads;
        (queries.get(), self.num_key_value_heads.unwrap_or(queries).get())
    }

    fn layer(&self, index: usize, head_size: u32, weights: &Weights) -> Result<Layer> {
        let (hidden, inner) = (self.hidden_size.get(), self.intermediate_size);
        let (queries, keys) = self.heads();
        let [queries, keys] = [queries, keys].map(|heads| heads.saturating_mul(head_size));
        let name = |part| format!("model.layers.{index}.{part}");
        let norm = |part| weights.rms_norm(&name(part), hidden, self.rms_norm_eps);
        let projections = [
            (name("self_attn.q_proj"), queries),
            (name("self_attn.k_proj"), keys),
            (name("self_attn.v_proj"), keys),
        ];
        let gate_and_up = [(name("mlp.gate_proj"), inner), (name("mlp.up_proj"), inner)];
        Ok(Layer {
            attention_norm: Some(norm("input_layernorm")?),
            query_key_value: weights.fused(&projections, hidden, self.attention_bias)?,
            rotary: 0,
            reach: None,
            attention_output: weights.linear(
                &name("self_attn.o_proj"),
                queries,
                hidden,
                self.attention_bias,
            )?,
            mlp_norm: norm("post_attention_layernorm")?,
            gate_and_up: weights.fused(&gate_and_up, hidden, self.mlp_bias)?,
            activation: self.hidden_act,
            down: weights.linear(&name("mlp.down_proj"), inner, hidden, self.mlp_bias)?,
        })
    }
}

pub struct EuroBert {
    embeddings: Tensor,
    stack: Stack,
    classifier: Classifier,
}

impl EuroBert {
    pub fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, (query_heads, key_heads)) = (config.hidden_size.get(), config.heads());
        ensure!(
            query_heads.is_multiple_of(key_heads),
            "config.json: num_attention_heads must be a multiple of num_key_value_heads"
        );
        let head_size = match config.head_dim {
            Some(size) => size.get(),
            None => head_size(config.hidden_size, config.num_attention_heads)?,
        };
        // transformers would fall back to 10,000, which no EuroBERT was trained with.
        let theta = rope::theta(config.rope_parameters.as_ref(), config.rope_scaling.as_ref())?
            .or(config.rope_theta)
            .context("config.json has no rope_theta")?;
        let classifier = weights.classifier(hidden)?;
        let layers = 0..config.num_hidden_layers.get() as usize;
        let shape = Shape {
            vocabulary: config.vocab_size as usize,
            positions: config.max_position_embeddings as usize,
            first_position: 0,
            layers: layers.len(),
            query_heads: query_heads as usize,
            key_heads: key_heads as usize,
            head_size: head_size as usize,
            reach: None,
        };
        Ok(Self {
            embeddings: weights
                .tensor("model.embed_tokens.weight", &[config.vocab_size, hidden])?,
            stack: Stack {
                shape,
                layers: layers
                    .map(|i| config.layer(i, head_size, weights))
                    .collect::<Result<_>>()?,
                rotaries: vec![weights.rotary(theta, head_size)?],
                final_norm: weights.rms_norm("model.norm", hidden, config.rms_norm_eps)?,
            },
            classifier,
        })
    }
}

impl Encoder for EuroBert {
    fn shape(&self) -> Shape {
        self.stack.shape
    }

    fn log_odds(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError> {
        let embedded = self.embeddings.f_index_select(0, &inputs.ids)?;
        self.classifier.forward(&self.stack.forward(embedded, inputs, attention)?)
    }
}
