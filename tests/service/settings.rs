//! The layers of settings, and what a bad one says.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::{Tiny, assert_fails, spanwatch, stdout};

/// Checks a prompt of 10 bytes, with a settings file that names the model and adds `toml`.
fn check_with(model: &Tiny, toml: &str) -> Command {
    let file = model.path().join("settings.toml");
    fs::write(&file, format!("\u{feff}model = '{}'\r\n\r\n{toml}", model.path().display()))
        .unwrap();
    let mut command = spanwatch();
    command.args(["check", "--prompt", "0123456789", "--answer", "Fine.", "--config"]).arg(file);
    command
}

#[test]
fn a_file_overrides_defaults_a_variable_the_file_and_a_flag_the_variable() {
    let model = Tiny::new();
    let closed_book = |command: &mut Command| {
        let report: Value = serde_json::from_str(&stdout(command.output().unwrap())).unwrap();
        report["closed_book"].as_bool().unwrap()
    };
    assert!(closed_book(&mut check_with(&model, "")));
    let mut command = check_with(&model, "closed_book_bytes = 5");
    assert!(!closed_book(&mut command));
    assert!(closed_book(command.env("SPANWATCH_CLOSED_BOOK_BYTES", "50")));
    assert_fails(command.env("SPANWATCH_MODEL", "./missing"), &["./missing"]);
    assert!(closed_book(command.arg("--model").arg(model.path())));
}

#[test]
fn a_misspelt_key_or_a_bad_value_is_named_with_its_place() {
    let model = Tiny::new();
    for (key, value) in [
        ("max_answr_bytes", "5"),
        ("max_answer_bytes", "'lots'"),
        ("max_prompt_tokens", "-1"),
        ("cache_mib", "0"),
        ("max_queue_seconds", "0"),
        ("max_queue_seconds", "nan"),
        ("random_weights", "true"),
        ("threads", "70000"),
        ("device", "'tpu'"),
        ("device", "'cpu,cuda:0'"),
        ("dtype", "'f8'"),
        ("log_level", "'loud'"),
    ] {
        assert_fails(&mut check_with(&model, &format!("{key} = {value}")), &[key, "settings.toml"]);
        let variable = format!("SPANWATCH_{}", key.to_uppercase());
        assert_fails(check_with(&model, "").env(&variable, value.trim_matches('\'')), &[&variable]);
    }
    assert_fails(check_with(&model, "").args(["--device", "cuda:x"]), &["device", "cuda:x"]);
    assert_fails(spanwatch().args(["serve", "--listen", "50051"]), &["listen", "50051"]);
    assert_fails(spanwatch().args(["serve", "--config", "missing.toml"]), &["missing.toml"]);
}

#[test]
fn a_bad_route_is_named() {
    let read = |keys: &str| spanwatch::Settings::from_toml(&format!("[[routes]]\n{keys}"));
    assert!(read("policy = 'Enforce'\nsample_rate = 1").is_ok());
    for (keys, cause) in [
        ("policy = 'block'", "observe, annotate or enforce"),
        ("sample_rate = 10", "from 0 to 1"),
        ("block_threshold = nan", "from 0 to 1"),
        ("deadline_ms = 0", "deadline_ms"),
        ("polcy = 'enforce'", "polcy"),
    ] {
        assert!(read(keys).unwrap_err().to_string().contains(cause), "{keys}");
    }
}

#[test]
fn the_variables_that_kubernetes_sets_for_a_service_are_not_settings() {
    let model = Tiny::new();
    let mut command = check_with(&model, "");
    for name in ["SERVICE_HOST", "PORT", "SERVICE_PORT_GRPC", "METRICS_PORT_9090_TCP_ADDR"] {
        command.env(format!("SPANWATCH_{name}"), "10.0.0.1");
    }
    assert!(stdout(command.output().unwrap()).contains(r#""done":true"#));
}

#[test]
fn the_docs_list_every_key() {
    let error = spanwatch::Settings::from_toml("unknown = 1").unwrap_err().to_string();
    let keys: Vec<_> = error.split('`').skip(3).step_by(2).collect();
    let mut sections = include_str!("../../docs/reference.md").split("\n## ");
    let rows = sections.find(|section| section.starts_with("Settings")).unwrap().lines();
    let documented: Vec<_> =
        rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(keys, documented);
}
