//! `spanwatch data translate`, against a scripted translator, and with the real embedder.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::process::Command;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::lab::{Llm, labelled, parse_rows, printed_json, write_rows};
use crate::support::{assert_fails, spanwatch};

const ANSWER: &str = "The bridge opened in spring, and it is painted green.";
const GERMAN: &str = "Die Brücke wurde im Frühling eröffnet und ist grün gestrichen.";

fn row(id: &str, answer: &str, spans: Value) -> Value {
    json!({ "id": id, "context": ["A passage."], "prompt": "When?", "answer": answer, "spans": spans })
}

fn translate(folder: &TempDir, rows: Vec<Value>, flags: &[&str]) -> Command {
    let mut command = spanwatch();
    command.args(["data", "translate", "--to", "DE", "--device", "cpu"]).args(flags);
    command
        .arg(write_rows(folder.path(), "in.jsonl", rows))
        .arg("--out")
        .arg(folder.path().join("out.jsonl"));
    command.env("NO_PROXY", "127.0.0.1");
    command
}

fn output(folder: &TempDir) -> Vec<Value> {
    parse_rows(&fs::read_to_string(folder.path().join("out.jsonl")).unwrap())
}

/// It moves every offset.
fn translation(text: &str) -> Response {
    Llm::reply(&format!("«ü» {text}"), "stop")
}

#[tokio::test(flavor = "multi_thread")]
async fn tags_carry_spans_through_a_flaky_endpoint_and_broken_rows_are_counted() {
    let llm = Llm::start(|text, earlier| match earlier {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response(),
        1 => StatusCode::BAD_GATEWAY.into_response(),
        2 => Llm::cut_off(),
        _ if text.contains("Lost") => translation(&text.replace("</hal>", "")),
        _ if text.contains("Long") => Llm::reply("«ü» Lo", "length"),
        _ if text.contains("Huge") => {
            (StatusCode::BAD_REQUEST, "context_length_exceeded").into_response()
        }
        _ => translation(text),
    })
    .await;
    let rows = vec![
        row("overlapping", ANSWER, json!([[21, 25], [23, 27], [47, 52]])),
        row("lost", "Lost tags.", json!([[0, 4]])),
        row("long", "Long text.", json!([])),
        row("huge", "Huge text.", json!([])),
        row("clean", "It is fine.", json!([])),
    ];
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("key"), "sk-1\r\n").unwrap();
    let mut command = translate(&folder, rows, &["--endpoint", &llm.url]);
    let tally = printed_json(command.arg("--key-file").arg(folder.path().join("key")));
    assert_eq!(tally, json!({ "translated": 2, "dropped": { "broken_tags": 1, "cut_reply": 2 } }));

    let first = &output(&folder)[0];
    assert_eq!(labelled(first), ["spring", "green"]);
    assert_eq!(
        [&first["context"][0], &first["prompt"], &first["language"]],
        ["«ü» A passage.", "«ü» When?", "de"]
    );
    let calls = llm.calls.lock();
    // The evidence is translated once for all five.
    assert_eq!(calls.len(), 4 * (2 + 5));
    assert_eq!(calls[0].0["authorization"], "Bearer sk-1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_failed_goes_on_where_it_stopped() {
    let llm = Llm::start(|text, earlier| match (text, earlier) {
        ("Third.", 0) => (StatusCode::UNAUTHORIZED, "the key has expired").into_response(),
        _ => translation(text),
    })
    .await;
    let rows = ["First.", "Second.", "Third."].map(
        |text| json!({ "id": text, "prompt": "?".repeat(text.len()), "answer": text, "spans": [] }),
    );
    let folder = TempDir::new().unwrap();
    let mut command =
        translate(&folder, rows.into(), &["--endpoint", &llm.url, "--concurrency", "1"]);
    assert_fails(&mut command, &["401", "the key has expired"]);
    let mut file = OpenOptions::new().append(true).open(folder.path().join("out.jsonl")).unwrap();
    file.write_all(b"{\"id\": \"Third.\", \"answer\": \"\xc3").unwrap();

    let before = llm.calls.lock().len();
    assert_eq!(printed_json(&mut command)["translated"], 3);
    assert_eq!(llm.calls.lock().len(), before + 2);
    assert_eq!(
        Vec::from_iter(output(&folder).iter().map(|row| &row["id"])),
        ["First.", "Second.", "Third."]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn alignment_finds_spans_by_their_meaning() {
    let llm =
        Llm::start(|text, _| Llm::reply(if text == ANSWER { GERMAN } else { text }, "stop")).await;
    let rows = vec![row("1", ANSWER, json!([[21, 27], [47, 52]]))];
    let folder = TempDir::new().unwrap();
    printed_json(&mut translate(
        &folder,
        rows.clone(),
        &["--endpoint", &llm.url, "--method", "align"],
    ));
    let found = labelled(&output(&folder)[0]);
    assert!(
        found.len() == 2 && found[0].contains("Frühling") && found[1].contains("grün"),
        "{found:?}"
    );

    let folder = TempDir::new().unwrap();
    let given = write_rows(
        folder.path(),
        "de.jsonl",
        [json!({ "id": "1", "prompt": "Wann?", "answer": GERMAN })],
    );
    let rows = [rows, vec![row("2", ANSWER, json!([]))]].concat();
    let tally =
        printed_json(translate(&folder, rows, &["--whole-words"]).arg("--translated").arg(given));
    assert_eq!(tally, json!({ "translated": 1, "dropped": { "no_translation": 1 } }));
    assert_eq!(labelled(&output(&folder)[0]), ["Frühling", "grün"]);
}
