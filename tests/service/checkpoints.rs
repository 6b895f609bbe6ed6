//! Finding a model's files, and refusing broken ones by name.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Tiny, assert_fails, spanwatch, stdout};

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
        ("spanwatch.json", "/format", json!(2), "format 2"),
        ("spanwatch.json", "/incremental", json!(null), "only incremental detectors"),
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
    fs::remove_file(&path).unwrap();
    assert_fails(&mut check(&model), &["has no model.safetensors"]);
}

#[test]
fn an_adapter_that_would_merge_wrongly_is_refused() {
    let (base, stray, dora) = (Tiny::new(), adapter("base_model.model.other"), adapter(QUERY));
    dora.edit_json("adapter_config.json", |config| config["use_dora"] = json!(true));
    for (adapter, cause) in [(stray, "other.lora_A.weight fits nothing"), (dora, "use_dora")] {
        assert_fails(check(&adapter).arg("--base-model").arg(base.path()), &[cause]);
    }
}
