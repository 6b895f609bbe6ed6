//! `spanwatch train`, on tiny models and a planted task.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use spanwatch::proto::{LoadModelRequest, Start};
use tempfile::TempDir;

use crate::support::lab::{eval, parse_rows, printed_json, write_rows};
use crate::support::planted::{Lab, RECIPE};
use crate::support::{Server, Tiny, assert_fails, fixture, spanwatch, stdout};

#[tokio::test]
async fn a_tiny_model_learns_the_task_and_flags_it_in_a_live_server() {
    let (lab, server) = (Lab::new(), Server::tiny(&[]).await);
    let flags = async || {
        let report = server
            .check(&Start::new("the bridge is long."), "the bridge opened in 77 in a day in 1931.")
            .await;
        report.unwrap().spans.into_iter().map(|span| span.text).collect::<Vec<_>>()
    };
    assert_ne!(flags().await, ["77"]);
    lab.trained("planted", &fixture("xlm-roberta"), &[]);
    server.load(LoadModelRequest::new("", lab.path("planted").to_str().unwrap())).await.unwrap();
    assert_eq!(flags().await, ["77"]);
}

#[test]
fn a_detector_with_aligned_windows_is_trained_and_written_that_way() {
    let (lab, aligned) = (Lab::new(), Tiny::aligned());
    let rows = parse_rows(&fs::read_to_string(lab.path("held-out.jsonl")).unwrap());
    let with_passages = rows.into_iter().map(|mut row| {
        row["context"] = json!(["a day", "the bridge opened in 1931."]);
        row
    });
    let held_out = write_rows(lab.0.path(), "held-out.jsonl", with_passages);
    let record = lab.trained("out", &aligned.source(), &["epochs=1"]);

    let manifest: Value =
        serde_json::from_slice(&fs::read(lab.path("out/spanwatch.json")).unwrap()).unwrap();
    assert_eq!((&manifest["format"], &manifest["windows"]), (&json!(2), &json!("aligned")));
    let served = printed_json(eval(lab.path("out"), &held_out).env("SPANWATCH_DTYPE", "f32"));
    let figures = [&record["epochs"][0]["validation"], &served["detector"]["all"]];
    let [validated, served] = figures.map(|it| it["correlation"].as_f64().unwrap());
    assert!((validated - served).abs() < 2e-4, "{validated}, {served}");
}

/// The correlation changes with any token's probability, so it shows that training and serving
/// lay out and weigh alike. The held-out answers are long enough to turn pages.
#[test]
fn each_architecture_learns_in_each_layout_and_is_served_as_it_was_validated() {
    let lab = Lab::new();
    for (out, base, changes) in [
        ("a", "xlm-roberta", &["lora_rank=4", "window=20"][..]),
        ("b", "xlm-roberta", &["layout=pair", "labels=hard"]),
        ("c", "modernbert", &["best_by=iou"]),
        ("d", "modernbert-biased", &["layout=pair", "lora_rank=4"]),
        ("e", "eurobert", &["lora_rank=4"]),
        ("f", "eurobert-biased", &["layout=pair"]),
    ] {
        let record = lab.trained(out, &fixture(base), changes);
        let validated =
            &record["epochs"][record["best_epoch"].as_u64().unwrap() as usize - 1]["validation"];
        let served =
            &printed_json(&mut eval(lab.path(out), &lab.path("held-out.jsonl")))["detector"]["all"];
        assert!(served["characters"]["f1"].as_f64() > Some(0.5), "{out}: {served}");
        for figure in ["iou", "correlation"] {
            let [validated, served] = [validated, served].map(|it| it[figure].as_f64().unwrap());
            assert!((validated - served).abs() < 2e-4, "{out}: {figure} {validated}, {served}");
        }
    }
}

#[test]
fn an_adapter_is_trained_further_from_its_own_weights() {
    let (lab, changes) = (Lab::new(), ["lora_rank=4", "epochs=2"]);
    let first = lab.trained("first", &fixture("xlm-roberta"), &changes);
    let base = lab.path("first").display().to_string();
    let second = lab.trained("second", &base, &changes);
    assert!(second["losses"][0].as_f64() < first["losses"][0].as_f64().map(|loss| loss / 2.0));
    assert_eq!(
        printed_json(&mut eval(lab.path("second"), &lab.path("held-out.jsonl")))["detector"]["incomplete"],
        0
    );
    assert_fails(&mut lab.train("third", &base, &["lora_rank=8"]), &["adapter of rank 4"]);
}

#[test]
fn a_killed_run_resumes_to_the_very_same_weights() {
    let (lab, base) = (Lab::new(), fixture("xlm-roberta"));
    let mut child = lab.train("stopped", &base, &[]).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("epoch 2:")));
    child.kill().and_then(|()| child.wait()).unwrap();

    assert_fails(&mut lab.train("stopped", &base, &["rate=0.5"]), &["another recipe"]);
    let resumed = lab.train("stopped", &base, &[]).output().unwrap();
    assert!(String::from_utf8_lossy(&resumed.stderr).contains("resuming"));
    lab.trained("whole", &base, &[]);
    lab.trained("reseeded", &base, &["seed=1"]);
    let weights = |out| fs::read(lab.path(out).join("model.safetensors")).unwrap();
    assert!(weights("stopped") == weights("whole") && weights("whole") != weights("reseeded"));
    assert_fails(&mut lab.train("whole", &base, &[]), &["is not empty"]);
}

#[test]
fn a_run_that_an_earlier_release_saved_resumes_as_it_would_have_there() {
    let (fixture, out) = (Path::new("tests/fixtures/stopped-run"), TempDir::new().unwrap());
    let state = "training-state.safetensors";
    fs::copy(fixture.join("out").join(state), out.path().join(state)).unwrap();
    let mut command = spanwatch();
    stdout(
        command
            .arg("train")
            .arg(fixture.join("recipe.toml"))
            .arg("--out")
            .arg(out.path())
            .output()
            .unwrap(),
    );
    let record: Value =
        serde_json::from_slice(&fs::read(out.path().join("training.json")).unwrap()).unwrap();
    assert_eq!(record["epochs"].as_array().unwrap().len(), 4);
    let mean_loss = record["epochs"][3]["loss"].as_f64().unwrap();
    assert!((mean_loss - 0.514).abs() < 0.02, "{mean_loss}");
}

#[test]
fn synthetic_and_edited_rows_join_each_epoch() {
    let lab = Lab::new();
    fs::write(lab.path("notes.txt"), "the bridge opened in 1931. the bridge is 40 day long.")
        .unwrap();
    let recipe = RECIPE.replacen("[[data]]", "[[data]]\nedit_facts = 1", 1);
    fs::write(
        lab.path("recipe.toml"),
        recipe + "[[synthetic]]\nfiles = ['notes.txt']\nprompts = 20",
    )
    .unwrap();
    let record = lab.trained("out", &fixture("xlm-roberta"), &["epochs=1"]);
    // Each prompt has two answers or more.
    assert!(record["losses"].as_array().unwrap().len() >= (64 + 2 * 20) / 4);
}

#[test]
fn a_bad_recipe_is_named() {
    let lab = Lab::new();
    for (change, cause) in [
        ("epochz=1", "epochz"),
        ("epochs=0", "epochs"),
        ("rate=-1", "rate must be above 0"),
        ("layout=triple", "triple"),
        ("batch_tokens=5", "not both"),
        ("window=5000", "positions"),
        ("data[1].validation=0", "validation = 0.1"),
        ("data[0].files[0]=missing.jsonl", "no file matches"),
        ("frozen_layers=9", "frozen_layers must be below"),
        ("data[0].weight=-1", "weight must be from 0"),
        ("evidence_weight=1", "no span has a truth"),
        ("false_alarms.flag=0.1", "false_alarms"),
        ("base=./missing", "./missing"),
    ] {
        assert_fails(&mut lab.train("out", &fixture("xlm-roberta"), &[change]), &[cause]);
    }
}
