//! Finding a model's files, and refusing broken ones by name.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Tiny, assert_fails, fixture, spanwatch, stdout};

const QUERY: &str = "base_model.model.roberta.encoder.layer.0.attention.self.query";
const REVISION: &str = "0123456789abcdef0123456789abcdef01234567";

fn check(model: &Tiny) -> Command {
    let mut command = spanwatch();
    command.args(["check", "--answer", "Fine.", "--model"]).arg(model.path());
    command
}

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.output().unwrap())).unwrap()
}

/// An adapter for the tiny model, which it knows as acme/tiny at a pinned revision.
fn adapter(module: &str) -> Tiny {
    let adapter = Tiny::new();
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        fs::remove_file(adapter.path().join(file)).unwrap();
    }
    let shapes = [("A", vec![2, 32]), ("B", vec![32, 2])]
        .map(|(part, shape)| (format!("{module}.lora_{part}.weight"), shape));
    adapter.write_tensors("adapter_model.safetensors", &shapes, |_, _| {});
    let config = json!({
        "peft_type": "LORA", "base_model_name_or_path": "acme/tiny", "r": 2, "lora_alpha": 4,
        "use_dora": false, "rank_pattern": {},
    });
    adapter.write_json("adapter_config.json", &config);
    adapter.edit_json("spanwatch.json", |manifest| manifest["base_revision"] = json!(REVISION));
    adapter
}

#[test]
fn a_base_comes_from_a_folder_or_from_the_cache_without_a_request() {
    let (adapter, base) = (adapter(QUERY), Tiny::new());
    let from_folder = report(check(&adapter).arg("--base-model").arg(base.path()));
    assert_ne!(from_folder["risk"], report(&mut check(&base))["risk"]);

    let (cache, hub) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = check(&adapter);
    command.env("HF_HUB_CACHE", cache.path());
    command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    assert_fails(command.env("HF_HUB_OFFLINE", "1"), &["config.json", "acme/tiny", REVISION]);

    let snapshots = cache.path().join("models--acme--tiny/snapshots");
    fs::create_dir_all(&snapshots).unwrap();
    std::os::unix::fs::symlink(base.path(), snapshots.join(REVISION)).unwrap();
    assert_eq!(report(command.env_remove("HF_HUB_OFFLINE")), from_folder);
    hub.set_nonblocking(true).unwrap();
    assert_eq!(hub.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn the_digest_is_that_of_the_files_one_after_another() {
    let model = Tiny::new();
    let script = "cat spanwatch.json config.json tokenizer.json model.safetensors | sha256sum";
    let sum = Command::new("sh").args(["-c", script]).current_dir(model.path()).output().unwrap();
    let expected = format!("sha256:{}", &stdout(sum)[..64]);
    assert_eq!(report(&mut check(&model))["model_digest"], expected);
}

#[test]
fn a_bad_field_is_named() {
    for (file, pointer, value, cause) in [
        ("spanwatch.json", "/format", json!(4), "format 4"),
        ("spanwatch.json", "/incremental/block_tokens", json!(0), "block_tokens"),
        ("spanwatch.json", "/incremental/prompt_window", json!(2), "prompt_window"),
        ("spanwatch.json", "/incremental/page_tokens", json!(-1), "incremental.page_tokens"),
        ("spanwatch.json", "/incremental/page_tokens", json!(100), "needs 118 positions"),
        ("spanwatch.json", "/incremental/close_id", json!(9999), "close_id"),
        ("config.json", "/model_type", json!("gpt2"), "gpt2"),
        ("config.json", "/hidden_act", json!("relu"), "hidden_act"),
        ("config.json", "/num_attention_heads", json!(0), "num_attention_heads"),
        ("config.json", "/num_hidden_layers", json!(4), "no tensor roberta.encoder.layer.3."),
        ("config.json", "/intermediate_size", json!(8), "has the shape [64, 32], not [8, 32]"),
        ("tokenizer.json", "/model", json!(1), "tokenizer.json"),
    ] {
        let model = Tiny::new();
        model.edit_json(file, |json| *json.pointer_mut(pointer).unwrap() = value);
        assert_fails(&mut check(&model), &[cause]);
    }
}

#[test]
fn a_bad_field_of_format_3_is_named() {
    for (format, key, value, cause) in [
        (2, "block_threshold", json!(0.5), "block_threshold needs format 3"),
        (3, "provisional_threshold", json!(1.5), "provisional_threshold must be from 0 to 1"),
        (3, "calibration", json!({ "scale": -1, "bias": 0 }), "a scale above 0"),
        (3, "calibration", json!({ "scale": 1, "bias": 1e60 }), "must be finite"),
        (3, "evidence_head", json!({ "layer": 3, "head": 0 }), "3 layers of 2 heads"),
    ] {
        let model = Tiny::new();
        model.edit_json("spanwatch.json", |json| {
            (json["format"], json[key]) = (json!(format), value)
        });
        assert_fails(&mut check(&model), &[cause]);
    }
}

#[test]
fn broken_weights_are_refused() {
    let model = Tiny::new();
    let path = model.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let data_start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    bytes[data_start..].fill(0xff);
    for (contents, cause) in [
        (&bytes[..], "NaN"),
        (&bytes[..bytes.len() - 1], "its header describes"),
        (b"version https://git-lfs.github.com/spec/v1", "not a safetensors file"),
    ] {
        fs::write(&path, contents).unwrap();
        assert_fails(&mut check(&model), &[cause]);
    }
    fs::rename(&path, model.path().join("pytorch_model.bin")).unwrap();
    assert_fails(&mut check(&model), &["has no model.safetensors", "pickle"]);
}

#[test]
fn an_adapter_that_would_merge_wrongly_is_refused() {
    let (base, stray) = (Tiny::new(), adapter("base_model.model.other"));
    let cause = "other.lora_A.weight fits nothing";
    assert_fails(check(&stray).arg("--base-model").arg(base.path()), &[cause]);

    for (option, value) in [
        ("use_dora", json!(true)),
        ("use_rslora", json!(true)),
        ("rank_pattern", json!({ "q_proj": 4 })),
        ("init_lora_weights", json!("pissa")),
        ("alora_invocation_tokens", json!([5])),
        ("future_config", json!({ "experts": 2 })),
        ("peft_type", json!("IA3")),
        ("task_type", json!("SEQ_CLS")),
    ] {
        let adapter = Tiny::copy_of(&fixture("eurobert-lora"));
        adapter.edit_json("adapter_config.json", |config| config[option] = value);
        assert_fails(&mut check(&adapter), &[option]);
    }
}

#[test]
fn a_published_checkpoint_that_would_be_served_wrongly_is_refused() {
    let yarn = json!({ "rope_type": "yarn", "factor": 4.0 });
    for (name, key, value, cause) in [
        ("modernbert", "architectures", json!(["ModernBertForMaskedLM"]), "not a token classifier"),
        ("modernbert", "architectures", json!(["ModernBertForSequenceClassification"]), "Sequence"),
        ("modernbert", "rope_parameters", json!({ "full_attention": yarn }), "yarn"),
        ("modernbert", "rope_scaling", json!({ "type": "linear" }), "linear"),
        ("modernbert", "layer_types", json!(["full_attention"]), "layer_types"),
        ("modernbert", "num_hidden_layers", json!(2), "model.layers.2.attn.Wo.weight fits nothing"),
        ("modernbert", "norm_bias", json!(true), "no tensor model.layers.0.mlp_norm.bias"),
        ("modernbert", "num_attention_heads", json!(16), "must be even"),
        ("modernbert", "hidden_activation", json!("relu"), "hidden_activation"),
        ("modernbert-biased", "mlp_bias", json!(false), "mlp.Wi.bias fits nothing"),
        ("eurobert", "rope_parameters", yarn.clone(), "yarn"),
        ("eurobert", "rope_parameters", json!(null), "rope_theta"),
        ("eurobert", "num_key_value_heads", json!(4), "num_key_value_heads"),
        ("eurobert", "num_key_value_heads", json!(3), "k_proj.weight has the shape [8, 24]"),
        ("xlm-roberta", "pad_token_id", json!(1020), "window must be at least"),
    ] {
        let model = Tiny::copy_of(&fixture(name));
        model.edit_json("config.json", |config| config[key] = value);
        assert_fails(&mut check(&model), &[cause]);
    }
}

#[test]
fn a_head_for_other_labels_is_refused() {
    let model = Tiny::copy_of(&fixture("modernbert"));
    let shapes = [("classifier.weight".to_owned(), vec![9, 16])];
    model.write_tensors("model.safetensors", &shapes, |_, _| {});
    assert_fails(&mut check(&model), &["2 labels", "classifier.weight has the shape [9, 16]"]);
}

#[test]
fn shards_count_in_the_digest_and_must_all_be_in_the_folder() {
    let model = Tiny::copy_of(&fixture("eurobert"));
    let script = "cat config.json tokenizer.json *.index.json model-*.safetensors | sha256sum";
    let sum = Command::new("sh").args(["-c", script]).current_dir(model.path()).output().unwrap();
    assert_eq!(
        report(&mut check(&model))["model_digest"],
        format!("sha256:{}", &stdout(sum)[..64])
    );

    fs::remove_file(model.path().join("model-00002-of-00002.safetensors")).unwrap();
    assert_fails(&mut check(&model), &["has no model-00002-of-00002.safetensors"]);
    let index = json!({ "weight_map": { "classifier.bias": "../other/model.safetensors" } });
    model.write_json("model.safetensors.index.json", &index);
    assert_fails(&mut check(&model), &["not a plain file name"]);
}

#[test]
fn local_attention_refuses_a_layout_whose_positions_are_not_its_slots() {
    let model = Tiny::copy_of(&fixture("modernbert"));
    fs::copy(Tiny::new().path().join("spanwatch.json"), model.path().join("spanwatch.json"))
        .unwrap();
    assert_fails(&mut check(&model), &["local attention needs"]);
}
