//! A sentence-transformers model: BERT, and the mean of its tokens.

use anyhow::{Result, ensure};
use serde_json::Value;
use tch::{Kind, TchError, Tensor};

use super::xlm_roberta::BertStack;
use super::{Inputs, Weights};
use crate::checkpoint::{Shards, Source};
use crate::device::{Attention, Backend, Kernels};
use crate::text::{Frame, Token, Tokenizer};

/// What the paraphrase models were trained on, and where their library cuts a text.
const MAX_TOKENS: usize = 128;
const PASS_TOKENS: usize = 1024;

pub struct Embedder {
    stack: BertStack,
    tokenizer: Tokenizer,
    frame: Frame,
    backend: Backend,
}

impl Embedder {
    pub fn load(source: Source, backend: Backend) -> Result<Self> {
        let source = source.at_one_commit(&["config.json"])?;
        let config = source.open("config.json")?;
        ensure!(
            config.json::<Value>()?["model_type"] == "bert",
            "{config}: model_type must be bert"
        );
        let shards = Shards::open(&source, "model")?;
        let linear = Kernels::for_linear_layers(backend)?.linear;
        let stack = BertStack::new(
            "",
            &config.json()?,
            &Weights::to_serve(&shards.tensors()?, backend, linear),
        )?;
        let tokenizer = source.open("tokenizer.json")?.tokenizer()?;
        let frame = tokenizer.pair_frame().unwrap_or_default();
        Ok(Self { stack, tokenizer, frame, backend })
    }

    /// The cosine between `text` and each of `others`.
    pub fn similarities(&self, text: &str, others: &[&str]) -> Result<Vec<f32>> {
        let _no_grad = tch::no_grad_guard();
        let wanted = self.embed(&[&self.ids(text)?])?.f_get(0)?;
        let ids = others.iter().map(|other| self.ids(other)).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<_> = (0..others.len()).collect();
        order.sort_by_key(|&index| ids[index].len());

        let mut similarities = vec![0.0; others.len()];
        for alike in order.chunk_by(|&a, &b| ids[a].len() == ids[b].len()) {
            for batch in alike.chunks(PASS_TOKENS / ids[alike[0]].len().max(1)) {
                let texts: Vec<_> = batch.iter().map(|&index| &ids[index][..]).collect();
                let cosines = Vec::<f32>::try_from(self.embed(&texts)?.f_mv(&wanted)?)?;
                batch.iter().zip(cosines).for_each(|(&index, cosine)| similarities[index] = cosine);
            }
        }
        Ok(similarities)
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let ([opening, _, closing], mut ids) =
            (&self.frame, Token::ids(&self.tokenizer.encode(text)?));
        ids.truncate(MAX_TOKENS.saturating_sub(opening.len() + closing.len()));
        Ok([&opening[..], &ids, closing].concat())
    }

    /// Vectors of length 1, for texts that all have as many tokens.
    fn embed(&self, texts: &[&[u32]]) -> Result<Tensor, TchError> {
        let (length, device) = (texts[0].len() as i64, self.backend.device);
        let ids: Vec<_> = texts.concat().into_iter().map(i64::from).collect();
        let inputs = Inputs {
            ids: Tensor::f_from_slice(&ids)?.f_to_device(device)?,
            positions: Tensor::f_arange(length, (Kind::Int64, device))?
                .f_repeat([texts.len() as i64])?,
            scored: ids.len() as i64,
            dropout: 0.0,
        };
        let tokens =
            self.stack.forward(&inputs, &EqualLengths(length))?.f_unflatten(0, [-1, length])?;
        let means = tokens.f_mean_dim(1, false, Kind::Float)?;
        means.f_div(&means.f_norm_scalaropt_dim(2, [1], true)?)
    }
}

/// Attention over texts of one length, so that thousands of them take a single call.
struct EqualLengths(i64);

impl Attention for EqualLengths {
    fn attend(
        &self,
        _: usize,
        _: Option<usize>,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor, TchError> {
        let by_text = |all: &Tensor| all.f_unflatten(0, [-1, self.0])?.f_transpose(1, 2);
        let (queries, keys, values) = (by_text(queries)?, by_text(keys)?, by_text(values)?);
        Tensor::f_scaled_dot_product_attention(
            &queries,
            &keys,
            &values,
            None::<Tensor>,
            0.0,
            false,
            None,
            false,
        )?
        .f_transpose(1, 2)?
        .f_flatten(0, 1)
    }
}
