//! The architectures. Each is one forward pass over packed tokens: what a token sees is up to the
//! [`Attention`] that it is given, and how a weight is held is up to [`Weights`].

mod activation;
mod classifier;
mod embedder;
mod eurobert;
mod modernbert;
mod norm;
mod pre_norm;
mod rope;
mod rotary;
mod weights;
mod xlm_roberta;

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, ensure};
use tch::{TchError, Tensor};

pub use classifier::KIND_HEAD;
pub use embedder::Embedder;
pub use weights::Weights;

use crate::checkpoint::{Family, File};
use crate::device::{Attention, Shape};
use crate::text::{Layout, PairLayout, Tokenizer};
use eurobert::EuroBert;
use modernbert::ModernBert;
use xlm_roberta::XlmRoberta;

/// An encoder with its token classification head.
pub trait Encoder: Send {
    fn shape(&self) -> Shape;

    /// `[scored tokens, heads]` in f32: the log-odds that a token is not supported, and, if the
    /// model has a second head, that such a token is contradicted.
    fn log_odds(&self, inputs: &Inputs, attention: &dyn Attention) -> Result<Tensor, TchError>;
}

/// A batch's tokens, on the device. Positions come from the layout and never from the ids, since
/// a literal `<pad>` in users' text becomes that token.
pub struct Inputs {
    pub ids: Tensor,
    pub positions: Tensor,
    /// Log-odds are wanted for this many tokens, which come first.
    pub scored: i64,
    /// Above 0 only in training.
    pub dropout: f64,
}

impl Inputs {
    fn drop_out(&self, hidden: Tensor) -> Result<Tensor, TchError> {
        if self.dropout > 0.0 { hidden.f_dropout(self.dropout, true) } else { Ok(hidden) }
    }
}

pub fn build(family: Family, config: &File, weights: &Weights) -> Result<Box<dyn Encoder>> {
    Ok(match family {
        Family::XlmRoberta => Box::new(XlmRoberta::new(&config.json()?, weights)?),
        Family::Modernbert => Box::new(ModernBert::new(&config.json()?, weights)?),
        Family::Eurobert => Box::new(EuroBert::new(&config.json()?, weights)?),
    })
}

/// The pair layout for an encoder. By default, `window` is all that the encoder can read.
pub fn pair_layout(window: Option<usize>, shape: &Shape, tokenizer: &Tokenizer) -> Result<Layout> {
    let longest = shape.positions.saturating_sub(shape.first_position);
    let window = window.unwrap_or(longest);
    ensure!(window <= longest, "window is {window}, but the model reads at most {longest} tokens");
    let frame = tokenizer.pair_frame().context("tokenizer.json cannot encode a pair of texts")?;
    ensure!(
        frame.iter().flatten().all(|&id| (id as usize) < shape.vocabulary),
        "tokenizer.json's post_processor has ids past the model's vocabulary"
    );
    PairLayout::new(frame, window, shape.first_position)
        .map(Layout::Pair)
        .map_err(|error| anyhow!(error))
}

fn head_size(hidden: NonZeroU32, heads: NonZeroU32) -> Result<u32> {
    ensure!(
        hidden.get().is_multiple_of(heads.get()),
        "config.json: hidden_size must be a multiple of num_attention_heads"
    );
    Ok(hidden.get() / heads)
}
