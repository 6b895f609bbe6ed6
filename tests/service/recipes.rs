//! The keys of a recipe that mix sets, freeze layers, explain, calibrate and distill.

use std::fs;

use fastrand::Rng;
use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::lab::{eval, printed_json};
use crate::support::planted::{Lab, RECIPE};
use crate::support::{Tiny, assert_fails, fixture, stdout};

/// The year stands in one of five passages. Each answer may get it wrong, or add a word.
fn write_conversations(lab: &Lab) {
    let rng = &mut Rng::with_seed(0);
    let conversation = |number| {
        let mut passages = ["in 1931", "the day", "a bridge", "is long", "the road"];
        rng.shuffle(&mut passages);
        let passages: String = passages.map(|it| format!("--- document\n{it}\n")).concat();
        format!(
            "=== chat-{number} en\n{passages}--- user\nwhen\n--- answer\nin <<1931::77>> it is<<++ zzz>>\n"
        )
    };
    fs::write(lab.path("chats.txt"), String::from_iter((0..120).map(conversation))).unwrap();
    let recipe = r#"
        windows = "aligned"
        rate = 0.01
        epochs = 3
        batch_answers = 8
        dropout = 0
        kind_weight = 1
        evidence_weight = 1
        best_by = "auroc"
        false_alarms = { flag = 0.1, provisional = 0.05, block = 0 }
        data = [
            { files = ["chats.txt"], split = "train", weight = 2 },
            { files = ["chats.txt"], split = "dev", validation = 1 },
        ]
    "#;
    fs::write(lab.path("recipe.toml"), recipe).unwrap();
}

#[test]
fn a_detector_learns_kinds_and_evidence_from_conversations() {
    let lab = Lab::new();
    write_conversations(&lab);
    lab.trained("out", &fixture("xlm-roberta"), &[]);
    let summary = printed_json(eval(lab.path("out"), &lab.path("chats.txt")).arg("--split=test"));
    assert_eq!(summary["detector"]["all"]["auroc"], 1.0);
    for part in ["kinds", "evidence"] {
        let Value::Object(tally) = &summary["explanations"][part] else { panic!("{summary}") };
        assert!(tally["spans"].as_u64() > Some(4) && tally["right"] == tally["spans"], "{summary}");
    }
    assert!(summary["calibration_error"].as_f64() < Some(0.1), "{summary}");
    assert_eq!(summary["enforce"]["wrong"], 1.0);
}

#[test]
fn in_integers_an_adapter_learns_as_in_f32_and_only_above_its_frozen_layers() {
    let (lab, base) = (Lab::new(), Tiny::new());
    let run = |dtype: &str| {
        let mut command =
            lab.train(dtype, &base.source(), &["lora_rank=4", "frozen_layers=1", "epochs=1"]);
        stdout(command.args(["--dtype", dtype]).output().unwrap());
        lab.record(dtype)["epochs"][0]["loss"].as_f64().unwrap()
    };
    let (exact, rounded) = (run("f32"), run("int16"));
    assert!(exact != rounded && (exact - rounded).abs() < 0.01, "{exact}, {rounded}");

    let bytes = fs::read(lab.path("int16/adapter_model.safetensors")).unwrap();
    let ups = SafeTensors::deserialize(&bytes).unwrap().tensors();
    for (name, up) in ups.into_iter().filter(|(name, _)| name.contains("lora_B")) {
        assert_eq!(up.data().iter().all(|&byte| byte == 0), name.contains("layer.0."), "{name}");
    }
    assert_fails(lab.train("whole", &base.source(), &[]).arg("--dtype=int8"), &["set lora_rank"]);
}

#[test]
fn a_weight_sets_how_much_of_a_set_an_epoch_has() {
    let lab = Lab::new();
    let steps = ["0.5", "2"].map(|weight| {
        let changes = ["epochs=1", &format!("data[0].weight={weight}")];
        lab.trained(weight, &fixture("xlm-roberta"), &changes)["losses"].as_array().unwrap().len()
    });
    // The set has 64 answers, and a step 4.
    assert_eq!(steps, [8, 32]);
}

#[test]
fn a_student_learns_from_its_teacher_what_the_labels_lack() {
    let (lab, base) = (Lab::new(), fixture("xlm-roberta"));
    lab.trained("teacher", &base, &[]);
    let labelled = fs::read_to_string(lab.path("train.jsonl")).unwrap();
    let blank = |line: &str| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        row["spans"] = json!([]);
        format!("{row}\n")
    };
    fs::write(lab.path("train.jsonl"), String::from_iter(labelled.lines().map(blank))).unwrap();
    let teacher = format!("teacher = {{ model = {:?}, share = 1 }}", lab.path("teacher"));
    fs::write(lab.path("recipe.toml"), teacher + RECIPE).unwrap();

    let record = lab.trained("student", &base, &[]);
    assert!(record["epochs"][4]["validation"]["characters"]["f1"].as_f64() > Some(0.9), "{record}");
    assert_fails(&mut lab.train("other", &base, &["window=20"]), &["layout that is being trained"]);
}
