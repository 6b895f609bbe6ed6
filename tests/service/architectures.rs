//! Each encoder against Hugging Face transformers, on the checkpoints in `tests/fixtures/tiny`.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Server, Tiny, fixture, scoring};

const TOLERANCE: f32 = 1e-4;
const INT16_TOLERANCE: f32 = 0.01;
/// Large random weights magnify rounding more than trained ones do.
const BF16_TOLERANCE: f32 = 0.2;

#[derive(Deserialize)]
struct Expected {
    /// Prompt and answer.
    cases: Vec<(String, String)>,
    /// For each checkpoint and case, the probability of each answer token.
    scores: BTreeMap<String, Vec<Vec<f32>>>,
}

impl Expected {
    fn read() -> Self {
        serde_json::from_str(include_str!("../fixtures/tiny/expected.json")).unwrap()
    }

    /// Sends every case `copies` times at once.
    async fn largest_error(&self, server: &Server, name: &str, copies: usize) -> f32 {
        let cases =
            self.cases.iter().zip(&self.scores[name]).cycle().take(copies * self.cases.len());
        let errors = cases.map(async |((prompt, answer), expected)| {
            let tokens = server.check(&scoring(prompt), answer).await.unwrap().tokens;
            assert_eq!(tokens.len(), expected.len(), "{name}: {answer}");
            let errors =
                tokens.iter().zip(expected).map(|(token, p)| (token.probability - p).abs());
            errors.fold(0.0, f32::max)
        });
        let error = join_all(errors).await.into_iter().fold(0.0, f32::max);
        println!("{name}: largest error {error:e}");
        error
    }
}

#[tokio::test]
async fn each_matches_alone_and_among_other_lengths() {
    let expected = Expected::read();
    assert_eq!(expected.scores.len(), 8);
    for name in expected.scores.keys() {
        for (step_tokens, is_batched) in [("1", false), ("8192", true)] {
            let server =
                Server::of(&fixture(name), &[("step_tokens", step_tokens), ("dtype", "f32")]).await;
            assert!(expected.largest_error(&server, name, 5).await <= TOLERANCE, "{name}");
            let passes = server.metric("batch_streams_count").await;
            assert_eq!(server.metric("batch_streams_sum").await > passes, is_batched, "{name}");
        }
    }
}

#[tokio::test]
async fn configs_of_transformers_4_give_the_same() {
    let modernbert = |local: Value| json!({ "global_rope_theta": 160_000.0, "local_rope_theta": local, "global_attn_every_n_layers": 2 });
    let eurobert = json!({
        "rope_theta": 250_000, "rope_scaling": null, "clf_pooling": "late", "head_dim": null,
        "auto_map": { "AutoModel": "modeling_eurobert.EuroBertModel" },
    });
    for (name, older) in [
        ("modernbert", modernbert(json!(10_000.0))),
        ("modernbert-biased", modernbert(Value::Null)),
        ("eurobert", eurobert),
    ] {
        let model = Tiny::copy_of(&fixture(name));
        model.edit_json("config.json", |config| {
            let config = config.as_object_mut().unwrap();
            config.retain(|key, _| !["rope_parameters", "layer_types"].contains(&key.as_str()));
            config.extend(older.as_object().unwrap().clone());
        });
        let server = Server::of(&model.source(), &[("dtype", "f32")]).await;
        assert!(Expected::read().largest_error(&server, name, 1).await <= TOLERANCE, "{name}");
    }
}

async fn assert_all_agree(device: &str, dtype: &str, tolerance: f32) {
    let expected = Expected::read();
    for name in expected.scores.keys() {
        let server = Server::of(&fixture(name), &[("device", device), ("dtype", dtype)]).await;
        // Flash attention does not take the head sizes of the tiny EuroBERTs.
        if (device, dtype) == ("cuda", "bf16") && !name.starts_with("eurobert") {
            server.assert_uses_the_gpu_path().await;
        }
        assert!(expected.largest_error(&server, name, 1).await <= tolerance, "{name} in {dtype}");
    }
}

#[tokio::test]
async fn each_agrees_in_bf16() {
    assert_all_agree("cpu", "bf16", BF16_TOLERANCE).await;
}

#[tokio::test]
async fn each_agrees_in_int16() {
    assert_all_agree("cpu", "int16", INT16_TOLERANCE).await;
}

#[tokio::test]
#[ignore = "needs an NVIDIA GPU"]
async fn each_agrees_on_cuda() {
    assert_all_agree("cuda", "f32", TOLERANCE).await;
    assert_all_agree("cuda", "bf16", BF16_TOLERANCE).await;
}
