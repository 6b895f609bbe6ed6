//! `spanwatch eval`, and the data sets that it reads.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::lab::{Llm, eval, parse_rows, printed_json, write_rows};
use crate::support::{assert_fails, fixture};

const PROMPT: &str = "The Café Zoë opened in 1889. It has 40 seats.";
const WRONG: &str = "The Café Zoë opened in 1950. It has 40 seats.";
const RIGHT: &str = "It has 40 seats.";

fn native() -> [Value; 2] {
    let spans = json!([{ "start": 23, "end": 27, "text": "1950" }]);
    [
        json!({ "id": 1, "context": [PROMPT], "answer": WRONG, "spans": spans }),
        json!({ "id": 2, "prompt": PROMPT, "answer": RIGHT, "spans": [] }),
    ]
}

#[test]
fn the_default_detector_is_scored_beside_marking_all() {
    let folder = TempDir::new().unwrap();
    let markup = json!({ "id": "<i>", "prompt": "<script>", "answer": "<b>It</b>", "spans": [[0, 9]], "task": "<u>" });
    let file = write_rows(folder.path(), "rows.jsonl", native().into_iter().chain([markup]));
    let (html, submission) = (folder.path().join("report.html"), folder.path().join("out.jsonl"));
    let mut command = eval("multilingual-base", &file);
    let summary = printed_json(
        command.args(["--stream", "--html"]).arg(&html).arg("--submission").arg(&submission),
    );

    let own = &summary["detector"]["groups"][""];
    assert_eq!(
        (&own["iou"], &own["answers"]["f1"], &own["clean_flagged"]),
        (&json!(1.0), &json!(1.0), &json!(0.0))
    );
    let marking_all = &summary["mark_all"]["groups"][""];
    assert_eq!(marking_all["iou"], 4.0 / 45.0 / 2.0);
    assert_eq!(marking_all["characters"]["precision"], 4.0 / 61.0);
    assert_eq!(summary["stream"]["median_words_to_flag"], 0);
    assert!(summary["suggestion"]["threshold"].as_f64().unwrap() < 0.5);
    assert_eq!(
        parse_rows(&fs::read_to_string(submission).unwrap())[0]["hard_labels"],
        json!([[23, 27]])
    );
    let html = fs::read_to_string(html).unwrap();
    assert!(html.contains("<polyline") && html.contains("&#60;script&#62;"));
    assert!(!["<script>", "<i>", "<u>", "<b>It"].iter().any(|markup| html.contains(markup)));
}

#[test]
fn every_format_gives_the_same_figures() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let each = |row: fn(&str, Value) -> Value| {
        [row(WRONG, json!([{ "start": 23, "end": 27, "prob": 1.0 }])), row(RIGHT, json!([]))]
    };
    let mushroom = each(|answer, soft| {
        let hard = if answer == WRONG { json!([[23, 27]]) } else { json!([]) };
        json!({ "lang": "EN", "model_input": PROMPT, "model_output_text": answer, "soft_labels": soft, "hard_labels": hard })
    });
    let responses =
        each(|answer, labels| json!({ "source_id": "7", "response": answer, "labels": labels }));
    let joined = each(
        |answer, labels| json!({ "prompt": PROMPT, "context": "unused", "answer": answer, "labels": labels }),
    );
    let source =
        json!({ "source_id": "7", "task_type": "QA", "source_info": {}, "prompt": PROMPT });
    write_rows(folder.path(), "source_info.jsonl", [source]);
    fs::write(path("lettuce.json"), format!("{:#}", json!(joined))).unwrap();
    let plain = write_rows(folder.path(), "native.jsonl", native());
    let windows = fs::read_to_string(&plain)
        .unwrap()
        .replace('\n', "\r\n\r\n")
        .replace("\"answer\"", "\"Answer\"");
    let mut zipped =
        GzEncoder::new(fs::File::create(path("saved.JSONL.GZ")).unwrap(), Default::default());
    write!(zipped, "\u{feff}{windows}").and_then(|()| zipped.try_finish()).unwrap();

    let figures =
        |file| printed_json(&mut eval(fixture("xlm-roberta"), file))["detector"]["all"].clone();
    let files = [
        write_rows(folder.path(), "mushroom.jsonl", mushroom),
        write_rows(folder.path(), "response.jsonl", responses),
        write_rows(folder.path(), "joined.jsonl", joined),
        path("lettuce.json"),
        path("saved.JSONL.GZ"),
    ];
    let expected = figures(&plain);
    files.iter().for_each(|file| assert_eq!(figures(file), expected, "{file:?}"));
}

#[test]
fn a_bad_row_is_named_by_file_and_line() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("rows.jsonl");
    for (row, cause) in [
        (r#"{"prompt": "p", "answer": "a",}"#, "is not JSON"),
        (r#""text""#, "must be a JSON object"),
        (r#"{"prompt": "p", "spans": []}"#, "no answer"),
        (r#"{"answer": "a", "spans": []}"#, "no prompt and no context"),
        (r#"{"prompt": "p", "answer": "a"}"#, "a clean answer has []"),
        (r#"{"prompt": "p", "answer": "é", "spans": [[0, 2]]}"#, "1 code points"),
        (r#"{"prompt": "p", "answer": "ab", "spans": [[2, 1]]}"#, "does not fit"),
        (
            r#"{"prompt": "p", "answer": "é ab", "spans": [{"start": 3, "end": 4, "text": "a"}]}"#,
            "code points",
        ),
        (r#"{"prompt": "p", "answer": "a", "spans": [{"start": -1}]}"#, "bad spans"),
        (
            r#"{"prompt": "p", "answer": "a", "spans": [], "soft_spans": [[0, 1, 2]]}"#,
            "from 0 to 1",
        ),
        (r#"{"source_id": 1, "response": "a", "labels": []}"#, "source_info.jsonl beside"),
    ] {
        fs::write(&file, format!("{}\n\n{row}\n", native()[0])).unwrap();
        assert_fails(&mut eval(fixture("xlm-roberta"), &file), &["rows.jsonl", "line 3", cause]);
    }
}

#[test]
fn a_row_past_a_limit_is_counted_and_not_flagged() {
    let folder = TempDir::new().unwrap();
    let mut command =
        eval(fixture("xlm-roberta"), &write_rows(folder.path(), "rows.jsonl", native()));
    let results = &printed_json(command.env("SPANWATCH_MAX_ANSWER_BYTES", "20"))["detector"];
    assert_eq!(
        (&results["incomplete"], &results["all"]["answers"]["recall"]),
        (&json!(1), &json!(0.0))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_judge_is_scored_on_the_same_rows() {
    let llm = Llm::start(|question, _| match question.contains("1950") {
        true => Llm::reply(
            "Let me think {about it}.\n```json\n{\"unsupported\": [\"in 1950\"]}\n```",
            "stop",
        ),
        false => Llm::reply("It looks fine to me.", "stop"),
    })
    .await;
    let folder = TempDir::new().unwrap();
    let mut command =
        eval(fixture("xlm-roberta"), &write_rows(folder.path(), "rows.jsonl", native()));
    let judge =
        &printed_json(command.args(["--judge", &llm.url, "--judge-model", "wise"]))["judge"];
    assert_eq!(judge["all"]["characters"]["precision"], 4.0 / 7.0);
    assert_eq!(judge["incomplete"], 1);
    let (_, call) = &llm.calls.lock()[0];
    assert_eq!(
        (&call["model"], &call["messages"][2]["role"]),
        (&json!("wise"), &json!("assistant"))
    );
}
