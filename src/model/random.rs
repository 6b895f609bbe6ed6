//! A model of the default detector's size with seeded random weights, which needs no download. It
//! takes as long as the real one, and its scores mean nothing.

use std::cell::Cell;

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, json};
use tch::{Device, Kind, Tensor};

use super::{Detector, Model};
use crate::checkpoint::{Family, File, Store};
use crate::device::Backend;
use crate::text::{IncrementalLayout, Layout, Tokenizer};

const CONFIG: &str = r#"{
    "vocab_size": 20000, "max_position_embeddings": 514, "type_vocab_size": 1, "hidden_size": 768,
    "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
    "layer_norm_eps": 1e-5, "hidden_act": "gelu"
}"#;

pub fn load(name: &str, backends: &[Backend]) -> Result<(Vec<Model>, Detector)> {
    let config = File::embedded("config.json", CONFIG.as_bytes());
    let build = |&backend| Model::build(Family::XlmRoberta, &config, &Seeded::default(), backend);
    let copies = backends.iter().map(build).collect::<Result<Vec<_>>>()?;
    let shape = copies[0].encoder.shape();
    let frame = [vec![0], vec![], vec![2]];
    let layout =
        IncrementalLayout::fitting(shape.first_position..shape.positions, false, None, &frame);
    let layout = Layout::Incremental(layout.context("the layout does not fit")?);
    let detector = Detector::new(name.into(), "none".into(), layout, tokenizer()?, &copies[0]);
    Ok((copies, detector))
}

/// Makes up any tensor. The same tensors, read in the same order, get the same values.
#[derive(Default)]
struct Seeded(Cell<i64>);

impl Store for Seeded {
    fn has(&self, _: &str) -> bool {
        true
    }

    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        tch::manual_seed(self.0.replace(self.0.get() + 1));
        let sizes: Vec<_> = shape.iter().copied().map(i64::from).collect();
        // Large enough that a wrong key changes a score, and small enough that rounding does not.
        let noise = Tensor::f_randn(sizes, (Kind::Float, Device::Cpu))?.f_mul_scalar_(0.03)?;
        Ok(if name.ends_with("LayerNorm.weight") { noise.f_add_scalar(1)? } else { noise })
    }
}

/// One token for each word, by its last three letters, so that different texts get different ids.
fn tokenizer() -> Result<Tokenizer> {
    let mut words: Vec<String> = ["<s>", "<pad>", "</s>", "<unk>", ".", ","].map(Into::into).into();
    for alphabet in ['a'..='z', '0'..='9'] {
        let mut endings = vec![String::new()];
        for _ in 0..3 {
            let longer =
                endings.iter().flat_map(|it| alphabet.clone().map(move |c| format!("{it}{c}")));
            endings = longer.collect();
            words.extend_from_slice(&endings);
        }
    }
    let vocabulary: Map<_, _> =
        words.into_iter().zip(0..).map(|(word, id)| (word, json!(id))).collect();
    let json = json!({
        "normalizer": { "type": "Sequence", "normalizers": [
            { "type": "Lowercase" },
            { "type": "Replace", "pattern": { "Regex": r"\w+(?=\w{3})" }, "content": "" },
        ]},
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>" },
    });
    json.to_string().parse().map_err(|error| anyhow!("{error}"))
}
