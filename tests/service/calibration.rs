//! From captures to rows, to a judge's labels, and to thresholds.

use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};
use spanwatch::Settings;
use tempfile::TempDir;

use crate::support::lab::{Llm, eval, parse_rows, printed_json, write_rows};
use crate::support::review::{CaptureFile, http, request};
use crate::support::{Tiny, assert_fails, spanwatch, stdout};

#[tokio::test(flavor = "multi_thread")]
async fn replicas_export_together_and_a_judge_labels_what_no_reviewer_did() {
    let (files, model) = ([CaptureFile::new(), CaptureFile::new()], Tiny::new());
    for (file, rate) in files.iter().zip(["1", "0.999999"]) {
        let server = file.serve(&[("capture_rate", rate)]).await;
        for answer in ["the bridge", "in 1931"] {
            server.check(&request("a", true), answer).await.unwrap();
        }
        server.label(1, json!([])).await.unwrap();
        let served = http().get(format!("http://{}/review/rows?all=true", server.admin)).send();
        assert_eq!(parse_rows(&served.await.unwrap().text().await.unwrap()), file.rows(&["--all"]));
    }
    let rows = files[0].rows(&[&files[1].path(), &files[0].path(), "--all"]);
    assert!(rows.len() == 4 && rows.iter().all(|row| row["split"] == rows[0]["split"]));
    let (rows, out) =
        (write_rows(files[0].0.path(), "rows.jsonl", rows), files[0].0.path().join("out"));
    assert_fails(&mut eval(model.path(), &rows), &["line 2", "--judge"]);

    let llm = Llm::start(|_, _| Llm::reply(r#"{"unsupported": ["1931"]}"#, "stop")).await;
    let mut judged = eval(model.path(), &rows);
    judged.args(["--judge", &llm.url, "--judge-model=big", "--labelled"]).arg(&out);
    let summary = printed_json(&mut judged);
    assert_eq!([&summary["model_labelled_rows"], &summary["judge"]], [&json!(2), &Value::Null]);
    assert_eq!(summary["weighted"]["recall"]["samples"], 2);
    let labels = parse_rows(&fs::read_to_string(&out).unwrap());
    let labels = Vec::from_iter(labels.iter().map(|row| json!([row["labelled_by"], row["spans"]])));
    assert_eq!(
        labels[1..3],
        [json!(["reviewer", []]), json!(["model:big", [{ "start": 3, "end": 7 }]])]
    );
    assert_eq!(printed_json(&mut eval(model.path(), &out))["model_labelled_rows"], 2);
}

#[test]
fn each_route_gets_lines_for_the_settings_or_the_rows_that_it_lacks() {
    let (folder, model, rng) = (TempDir::new().unwrap(), Tiny::new(), &mut Rng::with_seed(0));
    let words = ["the", "bridge", "opened", "in", "a", "day", "is", "long", "1931"];
    let rows = (0..110).map(|number| {
        let answer = [(); 3].map(|()| rng.choice(words).unwrap()).join(" ");
        let spans = Vec::from_iter((number % 5 == 0).then_some([0, 1]));
        let task = if number < 100 { "rag" } else { "rare\"\nthreshold = 0" };
        json!({ "prompt": "a", "answer": answer, "spans": spans, "task": task })
    });
    let rows = write_rows(folder.path(), "rows.jsonl", rows);
    let calibrate = |false_alarms: &str| {
        let mut command = spanwatch();
        command.args(["calibrate", "--model", &model.source(), "--false-alarms", false_alarms]);
        command.arg(&rows);
        command
    };
    let lines = stdout(calibrate("0.1").output().unwrap());
    Settings::from_toml(&format!("[[routes]]\n{lines}")).unwrap();
    assert!(
        lines.contains("It has 8 clean answers, and needs 29. Label at least 21 more."),
        "{lines}"
    );

    // 3 of 80 may be flagged, since the chance of so few at a true rate of 10% is 3.5%.
    let rag = &parse_rows(&stdout(calibrate("0.1").arg("--json").output().unwrap()))[0];
    let at = |threshold: f64| {
        let summary =
            printed_json(eval(model.path(), &rows).arg(format!("--threshold={threshold}")));
        summary["detector"]["groups"]["rag"].clone()
    };
    let threshold = rag["threshold"].as_f64().unwrap();
    let [figures, below] = [threshold, threshold - 0.001].map(at);
    assert!(figures["clean_flagged"].as_f64() <= Some(3.0 / 80.0));
    assert!(below["clean_flagged"].as_f64() > Some(3.0 / 80.0));
    assert_eq!(figures["answers"]["recall"], rag["caught"]["share"]);
    assert_fails(&mut calibrate("0.02"), &["149 clean answers"]);
}
