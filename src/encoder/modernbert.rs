//! ModernBERT for token classification, under the tensor names of Hugging Face transformers.
//! mmBERT and Ettin are this architecture too.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use serde::Deserialize;
use tch::{TchError, Tensor};

use super::activation::Activation;
use super::classifier::Classifier;
use super::norm::Norm;
use super::pre_norm::{Layer, Stack};
use super::{Encoder, Inputs, Shape, Weights, head_size, rope};
use crate::device::{Attention, Linear};

const GLOBAL_THETA: f64 = 160_000.0;
const LOCAL_THETA: f64 = 10_000.0;
const GLOBAL_PERIOD: usize = 3;

#[derive(Deserialize)]
pub struct Config {
    vocab_size: u32,
    max_position_embeddings: u32,
    hidden_size: NonZeroU32,
    intermediate_size: u32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    local_attention: u32,
    norm_eps: f64,
    hidden_activation: Activation,
    classifier_activation: Activation,
    #[serde(default)]
    norm_bias: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    /// Whether `head.dense` has a bias. The classifier itself always has one.
    #[serde(default)]
    classifier_bias: bool,

    // As transformers 5 writes them. These win.
    layer_types: Option<Vec<LayerType>>,
    rope_parameters: Option<RopeByLayerType>,

    // As transformers 4 writes them.
    global_attn_every_n_layers: Option<NonZeroU32>,
    global_rope_theta: Option<f64>,
    /// Null means the global one.
    #[serde(default = "local_theta")]
    local_rope_theta: Option<f64>,
    rope_scaling: Option<rope::Parameters>,
}

fn local_theta() -> Option<f64> {
    Some(LOCAL_THETA)
}

/// Also the index of its rotary in the stack.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RopeByLayerType {
    full_attention: Option<rope::Parameters>,
    sliding_attention: Option<rope::Parameters>,
}

impl Config {
    fn layer_type(&self, index: usize) -> Result<LayerType> {
        let period = self.global_attn_every_n_layers.map_or(GLOBAL_PERIOD, |n| n.get() as usize);
        match &self.layer_types {
            Some(types) => types.get(index).copied().context("config.json: too few layer_types"),
            None if index.is_multiple_of(period) => Ok(LayerType::FullAttention),
            None => Ok(LayerType::SlidingAttention),
        }
    }

    /// In the order of [`LayerType`].
    fn thetas(&self) -> Result<[f64; 2]> {
        let (newer, scaling) = (self.rope_parameters.as_ref(), self.rope_scaling.as_ref());
        let global = rope::theta(newer.and_then(|rope| rope.full_attention.as_ref()), scaling)?;
        let local = rope::theta(newer.and_then(|rope| rope.sliding_attention.as_ref()), scaling)?;
        let global = global.or(self.global_rope_theta).unwrap_or(GLOBAL_THETA);
        Ok([global, local.or(self.local_rope_theta).unwrap_or(global)])
    }

    fn norm(&self, name: &str, weights: &Weights) -> Result<Norm> {
        weights.layer_norm(name, self.hidden_size.get(), self.norm_eps, self.norm_bias)
    }

    fn layer(&self, index: usize, weights: &Weights) -> Result<Layer> {
        let (hidden, inner) = (self.hidden_size.get(), self.intermediate_size);
        let name = |part| format!("model.layers.{index}.{part}");
        let linear =
            |part, inputs, outputs, bias| weights.linear(&name(part), inputs, outputs, bias);
        let layer_type = self.layer_type(index)?;
        let is_local = layer_type == LayerType::SlidingAttention;
        Ok(Layer {
            // The embeddings' norm serves the first layer.
            attention_norm: (index > 0)
                .then(|| self.norm(&name("attn_norm"), weights))
                .transpose()?,
            query_key_value: linear(
                "attn.Wqkv",
                hidden,
                hidden.saturating_mul(3),
                self.attention_bias,
            )?,
            rotary: layer_type as usize,
            reach: is_local.then_some(self.local_attention as usize / 2),
            attention_output: linear("attn.Wo", hidden, hidden, self.attention_bias)?,
            mlp_norm: self.norm(&name("mlp_norm"), weights)?,
            gate_and_up: linear("mlp.Wi", hidden, inner.saturating_mul(2), self.mlp_bias)?,
            activation: self.hidden_activation,
            down: linear("mlp.Wo", inner, hidden, self.mlp_bias)?,
        })
    }
}

pub struct ModernBert {
    embeddings: Tensor,
    embeddings_norm: Norm,
    stack: Stack,
    head: Linear,
    head_activation: Activation,
    head_norm: Norm,
    classifier: Classifier,
}

impl ModernBert {
    pub fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, heads) = (config.hidden_size.get(), config.num_attention_heads.get() as usize);
        let head_size = head_size(config.hidden_size, config.num_attention_heads)?;
        let thetas = config.thetas()?;
        let classifier = weights.classifier(hidden)?;
        let layers = (0..config.num_hidden_layers.get() as usize).map(|i| config.layer(i, weights));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let shape = Shape {
            vocabulary: config.vocab_size as usize,
            positions: config.max_position_embeddings as usize,
            first_position: 0,
            layers: layers.len(),
            query_heads: heads,
            key_heads: heads,
            head_size: head_size as usize,
            reach: layers.iter().find_map(|layer| layer.reach),
        };
        let rotaries = thetas.into_iter().map(|theta| weights.rotary(theta, head_size));
        Ok(Self {
            embeddings: weights
                .tensor("model.embeddings.tok_embeddings.weight", &[config.vocab_size, hidden])?,
            embeddings_norm: config.norm("model.embeddings.norm", weights)?,
            stack: Stack {
                shape,
                rotaries: rotaries.collect::<Result<_>>()?,
                layers,
                final_norm: config.norm("model.final_norm", weights)?,
            },
            head: weights.linear("head.dense", hidden, hidden, config.classifier_bias)?,
            head_activation: config.classifier_activation,
            head_norm: config.norm("head.norm", weights)?,
            classifier,
        })
    }
}

impl Encoder for ModernBert {
    fn shape(&self) -> Shape {
        self.stack.shape
    }

    fn log_odds(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError> {
        let embedded =
            self.embeddings_norm.forward(&self.embeddings.f_index_select(0, &inputs.ids)?)?;
        let hidden = self.stack.forward(embedded, inputs, attention)?;
        let hidden = self.head_activation.apply(&self.head.forward(&hidden)?)?;
        self.classifier.forward(&self.head_norm.forward(&hidden)?)
    }
}
