//! XLM-RoBERTa for token classification, under the tensor names of Hugging Face transformers.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{TchError, Tensor};

use super::activation::Activation;
use super::classifier::Classifier;
use super::norm::Norm;
use super::{Encoder, Inputs, Shape, Weights, head_size};
use crate::device::{Attention, Linear};

#[derive(Deserialize)]
pub struct Config {
    vocab_size: u32,
    max_position_embeddings: u32,
    type_vocab_size: u32,
    hidden_size: NonZeroU32,
    intermediate_size: u32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    layer_norm_eps: f64,
    hidden_act: Activation,
    pad_token_id: Option<u32>,
    position_embedding_type: Option<String>,
}

pub struct XlmRoberta {
    stack: BertStack,
    classifier: Classifier,
    shape: Shape,
}

impl XlmRoberta {
    pub fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, heads) = (config.hidden_size.get(), config.num_attention_heads.get());
        let head_size = head_size(config.hidden_size, config.num_attention_heads)?;
        let layers = config.num_hidden_layers.get() as usize;
        Ok(Self {
            stack: BertStack::new("roberta.", config, weights)?,
            classifier: weights.classifier(hidden)?,
            shape: Shape {
                vocabulary: config.vocab_size as usize,
                positions: config.max_position_embeddings as usize,
                first_position: config.pad_token_id.unwrap_or(1) as usize + 1,
                layers,
                query_heads: heads as usize,
                key_heads: heads as usize,
                head_size: head_size as usize,
                reach: None,
            },
        })
    }
}

impl Encoder for XlmRoberta {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn log_odds(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError> {
        self.classifier.forward(&self.stack.forward(inputs, attention)?)
    }
}

/// The layers, which are also BERT's.
pub struct BertStack {
    embeddings: Embeddings,
    layers: Vec<Layer>,
}

impl BertStack {
    /// Each tensor's name begins with `prefix`.
    pub fn new(prefix: &str, config: &Config, weights: &Weights) -> Result<Self> {
        ensure!(
            config.position_embedding_type.as_ref().is_none_or(|kind| kind == "absolute"),
            "config.json: position_embedding_type must be absolute"
        );
        let layers = 0..config.num_hidden_layers.get() as usize;
        Ok(Self {
            embeddings: Embeddings::new(prefix, config, weights)?,
            layers: layers
                .map(|i| Layer::new(prefix, i, config, weights))
                .collect::<Result<_>>()?,
        })
    }

    /// The last hidden states of the scored tokens.
    pub fn forward(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError> {
        let mut hidden = inputs.drop_out(self.embeddings.forward(inputs)?)?;
        let tokens = inputs.ids.size1()?;
        for layer in &self.layers {
            // In the last layer, unscored tokens are needed only for their keys and values.
            let kept = if layer.index + 1 == self.layers.len() { inputs.scored } else { tokens };
            hidden = layer.forward(&hidden, kept, inputs, attention)?;
        }
        Ok(hidden)
    }
}

struct Embeddings {
    words: Tensor,
    /// With the one token type that XLM-R uses already added.
    positions: Tensor,
    norm: Norm,
}

impl Embeddings {
    fn new(prefix: &str, config: &Config, weights: &Weights) -> Result<Self> {
        let hidden = config.hidden_size.get();
        let table = |name, rows| {
            weights.tensor(&format!("{prefix}embeddings.{name}_embeddings.weight"), &[rows, hidden])
        };
        let token_type = table("token_type", config.type_vocab_size)?.f_get(0)?;
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?.f_add(&token_type)?,
            norm: weights.layer_norm(
                &format!("{prefix}embeddings.LayerNorm"),
                hidden,
                config.layer_norm_eps,
                true,
            )?,
        })
    }

    fn forward(&self, inputs: &Inputs) -> Result<Tensor, TchError> {
        let words = self.words.f_index_select(0, &inputs.ids)?;
        self.norm.forward(&words.f_add(&self.positions.f_index_select(0, &inputs.positions)?)?)
    }
}

struct Layer {
    index: usize,
    heads: i64,
    query_key_value: Linear,
    attention_output: Output,
    intermediate: Linear,
    activation: Activation,
    output: Output,
}

impl Layer {
    fn new(prefix: &str, index: usize, config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size.get(), config.intermediate_size);
        let name = |part: &str| format!("{prefix}encoder.layer.{index}.{part}");
        let projections = ["attention.self.query", "attention.self.key", "attention.self.value"];
        Ok(Self {
            index,
            heads: config.num_attention_heads.get().into(),
            query_key_value: weights.fused(
                &projections.map(|part| (name(part), hidden)),
                hidden,
                true,
            )?,
            attention_output: Output::new(&name("attention.output"), hidden, config, weights)?,
            intermediate: weights.linear(&name("intermediate.dense"), hidden, inner, true)?,
            activation: config.hidden_act,
            output: Output::new(&name("output"), inner, config, weights)?,
        })
    }

    /// The next hidden states of the first `kept` tokens.
    fn forward(
        &self,
        hidden: &Tensor,
        kept: i64,
        inputs: &Inputs,
        attention: &dyn Attention,
    ) -> Result<Tensor, TchError> {
        let projected =
            self.query_key_value.forward(hidden)?.f_unflatten(1, [3, self.heads, -1])?;
        let queries = projected.f_select(1, 0)?.f_narrow(0, 0, kept)?;
        let (keys, values) = (projected.f_select(1, 1)?, projected.f_select(1, 2)?);
        let attended =
            attention.attend(self.index, None, &queries, &keys, &values)?.f_flatten(1, 2)?;
        let hidden =
            self.attention_output.forward(&attended, &hidden.f_narrow(0, 0, kept)?, inputs)?;
        let inner = self.activation.apply(&self.intermediate.forward(&hidden)?)?;
        self.output.forward(&inner, &hidden, inputs)
    }
}

/// The end of each half of a layer: project, add the residual, normalise.
struct Output {
    dense: Linear,
    norm: Norm,
}

impl Output {
    fn new(name: &str, inputs: u32, config: &Config, weights: &Weights) -> Result<Self> {
        let hidden = config.hidden_size.get();
        Ok(Self {
            dense: weights.linear(&format!("{name}.dense"), inputs, hidden, true)?,
            norm: weights.layer_norm(
                &format!("{name}.LayerNorm"),
                hidden,
                config.layer_norm_eps,
                true,
            )?,
        })
    }

    fn forward(
        &self,
        input: &Tensor,
        residual: &Tensor,
        inputs: &Inputs,
    ) -> Result<Tensor, TchError> {
        self.norm.forward(&inputs.drop_out(self.dense.forward(input)?)?.f_add(residual)?)
    }
}
