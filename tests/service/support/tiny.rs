//! Checkpoints in a folder that a test may edit.

use std::fs;
use std::path::PathBuf;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BASE: &str = "multilingual-base";
pub const ENGLISH: &str = "detectors/english-base";
/// The one token whose embedding overflows, and so gives NaN.
pub const POISON: &str = "☠";
const HIDDEN: usize = 32;
const LAYERS: usize = 3;

/// One of the pair models that `make.py` there wrote.
pub fn fixture(name: &str) -> String {
    format!("tests/fixtures/tiny/{name}")
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// Of embeddings that no token uses.
    pub spare_mib: usize,
    pub intermediate: usize,
    pub window: usize,
    pub has_kind_head: bool,
}

impl Shape {
    pub const SMALLEST: Self =
        Self { spare_mib: 0, intermediate: 2 * HIDDEN, window: 16, has_kind_head: false };

    fn positions(self) -> usize {
        self.window + 64
    }
}

pub struct Tiny {
    parent: TempDir,
}

impl Tiny {
    /// An incremental XLM-R with seeded random weights, whose windows and pages turn over often.
    pub fn new() -> Self {
        Self::shaped(Shape::SMALLEST)
    }

    /// The same, with a window for each passage.
    pub fn aligned() -> Self {
        let tiny = Self::new();
        tiny.edit_json("spanwatch.json", |manifest| {
            (manifest["format"], manifest["windows"]) = (json!(2), json!("aligned"));
        });
        tiny
    }

    pub fn shaped(shape: Shape) -> Self {
        let (tiny, pieces) = (Self::empty(), pieces());
        let vocabulary = pieces.len() + (shape.spare_mib << 20) / (4 * HIDDEN);
        tiny.write_json("tokenizer.json", &tokenizer(&pieces));
        tiny.write_tensors("model.safetensors", &shapes(vocabulary, shape), |name, values| {
            if name == "classifier.bias" {
                // Centres the scores, so that about half of all words are flagged.
                values[1] += 1.9;
            } else if name.contains("word_embeddings") {
                let row = pieces.iter().position(|piece| piece == POISON).unwrap();
                let row = &mut values[HIDDEN * row..][..HIDDEN];
                row.fill(f32::MAX);
                row[HIDDEN / 2..].fill(f32::MIN);
            }
        });
        tiny.write_json(
            "config.json",
            &json!({
                "model_type": "xlm-roberta", "vocab_size": vocabulary, "type_vocab_size": 1,
                "max_position_embeddings": shape.positions(), "hidden_size": HIDDEN,
                "intermediate_size": shape.intermediate, "num_hidden_layers": LAYERS,
                "hidden_act": "gelu", "num_attention_heads": 2, "layer_norm_eps": 1e-5,
            }),
        );
        tiny.write_json(
            "spanwatch.json",
            &json!({ "format": 1, "incremental": {
                "prompt_window": shape.window, "answer_position": shape.window + 2,
                "first_position": 2, "page_tokens": 60, "block_tokens": 24,
                "open_id": 0, "close_id": 2,
            }}),
        );
        tiny
    }

    pub fn empty() -> Self {
        let tiny = Self { parent: TempDir::new().unwrap() };
        fs::create_dir(tiny.path()).unwrap();
        tiny
    }

    pub fn copy_of(folder: &str) -> Self {
        let tiny = Self::empty();
        for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), tiny.path().join(file.file_name())).unwrap();
        }
        tiny
    }

    /// The English detector's weights, run as a pair model.
    pub fn english_pair() -> Self {
        let pair = Self::copy_of(ENGLISH);
        pair.edit_json("spanwatch.json", |manifest| manifest["incremental"] = Value::Null);
        pair
    }

    pub fn source(&self) -> String {
        self.path().display().to_string()
    }

    pub fn edit_bytes(&self, file: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path().join(file)).unwrap();
        edit(&mut bytes);
        fs::write(self.path().join(file), bytes).unwrap();
    }

    pub fn path(&self) -> PathBuf {
        self.parent.path().join("tiny")
    }

    pub fn write_json(&self, file: &str, value: &Value) {
        fs::write(self.path().join(file), value.to_string()).unwrap();
    }

    pub fn edit_json(&self, file: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = serde_json::from_slice(&fs::read(self.path().join(file)).unwrap()).unwrap();
        edit(&mut value);
        self.write_json(file, &value);
    }

    /// Writes seeded random tensors of these shapes, after `edit` has seen each.
    pub fn write_tensors(
        &self,
        file: &str,
        shapes: &[(String, Vec<usize>)],
        edit: impl Fn(&str, &mut [f32]),
    ) {
        let mut state = 7u32;
        let mut fill = |(name, shape): &(String, Vec<usize>)| -> Vec<u8> {
            let center = if name.ends_with("LayerNorm.weight") { 1.0 } else { 0.0 };
            let random = |_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                center + 0.6 * (state as f32 / u32::MAX as f32 - 0.5)
            };
            let mut values: Vec<f32> = (0..shape.iter().product()).map(random).collect();
            edit(name, &mut values);
            values.into_iter().flat_map(f32::to_le_bytes).collect()
        };
        let data: Vec<_> = shapes.iter().map(&mut fill).collect();
        let views = shapes.iter().zip(&data).map(|((name, shape), bytes)| {
            (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
        });
        fs::write(self.path().join(file), safetensors::serialize(views, None).unwrap()).unwrap();
    }
}

/// Longer pieces make more text change earlier tokens, as it does in a real vocabulary.
fn pieces() -> Vec<String> {
    let special = ["<s>", "<pad>", "</s>", "<unk>", "▁", POISON];
    let longer = ["▁the", "▁a", "▁in", "er", "19", "1931", "▁bridge", "大桥"];
    let single = ('!'..='~').chain("é\u{301}→…”大桥全长米。مرحبا؟".chars()).map(String::from);
    special.into_iter().chain(longer).map(String::from).chain(single).collect()
}

fn tokenizer(pieces: &[String]) -> Value {
    let vocabulary: Vec<_> = pieces.iter().map(|piece| json!([piece, -1.0])).collect();
    json!({
        // A server that obeyed these two would cut and pad its input.
        "truncation": { "max_length": 4, "stride": 0, "strategy": "LongestFirst" },
        "padding": {
            "strategy": { "Fixed": 64 }, "direction": "Right",
            "pad_id": 1, "pad_type_id": 0, "pad_token": "<pad>",
        },
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [
            { "type": "WhitespaceSplit" },
            { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always" },
        ]},
        "model": { "type": "Unigram", "unk_id": 3, "vocab": vocabulary },
    })
}

fn shapes(vocabulary: usize, shape: Shape) -> Vec<(String, Vec<usize>)> {
    let mut shapes = Vec::new();
    for (table, rows) in [("word", vocabulary), ("position", shape.positions()), ("token_type", 1)]
    {
        shapes.push((format!("roberta.embeddings.{table}_embeddings.weight"), vec![rows, HIDDEN]));
    }
    let mut module = |name: &str, weight: &[usize]| {
        shapes.push((format!("{name}.weight"), weight.to_vec()));
        shapes.push((format!("{name}.bias"), vec![weight[0]]));
    };
    module("roberta.embeddings.LayerNorm", &[HIDDEN]);
    module("classifier", &[2, HIDDEN]);
    for layer in 0..LAYERS {
        let name = |part: &str| format!("roberta.encoder.layer.{layer}.{part}");
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            module(&name(&format!("attention.{part}")), &[HIDDEN, HIDDEN]);
        }
        module(&name("attention.output.LayerNorm"), &[HIDDEN]);
        module(&name("intermediate.dense"), &[shape.intermediate, HIDDEN]);
        module(&name("output.dense"), &[HIDDEN, shape.intermediate]);
        module(&name("output.LayerNorm"), &[HIDDEN]);
    }
    if shape.has_kind_head {
        module("kind_classifier", &[2, HIDDEN]);
    }
    shapes
}
