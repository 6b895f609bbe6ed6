//! XLM-RoBERTa for token classification, under the tensor names of Hugging Face transformers.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tch::{TchError, Tensor};

use super::{Encoder, Inputs, Shape};
use crate::model::checkpoint::Weights;
use crate::model::nn::{Attention, LayerNorm, Linear};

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
    hidden_act: String,
    position_embedding_type: Option<String>,
}

pub struct XlmRoberta {
    embeddings: Embeddings,
    layers: Vec<Layer>,
    classifier: Linear,
    shape: Shape,
}

impl XlmRoberta {
    pub fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, heads) = (config.hidden_size.get(), config.num_attention_heads.get());
        ensure!(config.hidden_act == "gelu", "config.json: hidden_act must be gelu");
        ensure!(
            config.position_embedding_type.as_ref().is_none_or(|kind| kind == "absolute"),
            "config.json: position_embedding_type must be absolute"
        );
        ensure!(
            hidden.is_multiple_of(heads),
            "config.json: hidden_size must be a multiple of num_attention_heads"
        );
        let layers = config.num_hidden_layers.get() as usize;
        Ok(Self {
            embeddings: Embeddings::new(config, weights)?,
            layers: (0..layers).map(|i| Layer::new(i, config, weights)).collect::<Result<_>>()?,
            classifier: weights.linear(&["classifier"], hidden, 2)?,
            shape: Shape {
                vocabulary: config.vocab_size as usize,
                positions: config.max_position_embeddings as usize,
                layers,
                key_heads: heads as usize,
                head_size: (hidden / heads) as usize,
            },
        })
    }
}

impl Encoder for XlmRoberta {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn logits(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError> {
        let mut hidden = self.embeddings.forward(inputs)?;
        let tokens = inputs.ids.size1()?;
        for layer in &self.layers {
            // Of the last layer, unscored tokens are needed only for their keys and values.
            let kept = if layer.index + 1 == self.layers.len() { inputs.scored } else { tokens };
            hidden = layer.forward(&hidden, kept, attention)?;
        }
        self.classifier.forward(&hidden)
    }
}

struct Embeddings {
    words: Tensor,
    /// With the one token type that XLM-R uses already added.
    positions: Tensor,
    norm: LayerNorm,
}

impl Embeddings {
    fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let hidden = config.hidden_size.get();
        let table = |name, rows| {
            weights.tensor(&format!("roberta.embeddings.{name}_embeddings.weight"), &[rows, hidden])
        };
        let token_type = table("token_type", config.type_vocab_size)?.f_get(0)?;
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?.f_add(&token_type)?,
            norm: weights.layer_norm(
                "roberta.embeddings.LayerNorm",
                hidden,
                config.layer_norm_eps,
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
    output: Output,
}

impl Layer {
    fn new(index: usize, config: &Config, weights: &Weights) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size.get(), config.intermediate_size);
        let name = |part: &str| format!("roberta.encoder.layer.{index}.{part}");
        let projections = ["attention.self.query", "attention.self.key", "attention.self.value"];
        Ok(Self {
            index,
            heads: config.num_attention_heads.get().into(),
            query_key_value: weights.linear(&projections.map(name), hidden, hidden)?,
            attention_output: Output::new(&name("attention.output"), hidden, config, weights)?,
            intermediate: weights.linear(&[name("intermediate.dense")], hidden, inner)?,
            output: Output::new(&name("output"), inner, config, weights)?,
        })
    }

    /// The next hidden states of the first `kept` tokens.
    fn forward(
        &self,
        hidden: &Tensor,
        kept: i64,
        attention: &dyn Attention,
    ) -> Result<Tensor, TchError> {
        let projected =
            self.query_key_value.forward(hidden)?.f_unflatten(1, [3, self.heads, -1])?;
        let queries = projected.f_select(1, 0)?.f_narrow(0, 0, kept)?;
        let (keys, values) = (projected.f_select(1, 1)?, projected.f_select(1, 2)?);
        let attended = attention.attend(self.index, &queries, &keys, &values)?.f_flatten(1, 2)?;
        let hidden = self.attention_output.forward(&attended, &hidden.f_narrow(0, 0, kept)?)?;
        let inner = self.intermediate.forward(&hidden)?.f_gelu("none")?;
        self.output.forward(&inner, &hidden)
    }
}

/// The end of each half of a layer: project, add the residual, normalise.
struct Output {
    dense: Linear,
    norm: LayerNorm,
}

impl Output {
    fn new(name: &str, inputs: u32, config: &Config, weights: &Weights) -> Result<Self> {
        let hidden = config.hidden_size.get();
        Ok(Self {
            dense: weights.linear(&[format!("{name}.dense")], inputs, hidden)?,
            norm: weights.layer_norm(
                &format!("{name}.LayerNorm"),
                hidden,
                config.layer_norm_eps,
            )?,
        })
    }

    fn forward(&self, input: &Tensor, residual: &Tensor) -> Result<Tensor, TchError> {
        self.norm.forward(&self.dense.forward(input)?.f_add(residual)?)
    }
}
