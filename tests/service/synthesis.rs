//! `spanwatch data synth`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::lab::{labelled, parse_rows, write_rows};
use crate::support::{assert_fails, spanwatch, stdout};

const TEXT: &str = "The line from Aurach is 58 kilometres long.\nIt opened on a Monday in 1912.\n\n\
    The harbour of Sellin took 240 ships in 2019. Its pier was rebuilt after the storm.\n\n\
    青川大桥全长1500米。它于2009年建成通车。";

fn synth(file: &Path) -> Command {
    let mut command = spanwatch();
    command.args(["data", "synth", "--prompts", "300"]).arg(file);
    command
}

fn rows(command: &mut Command) -> Vec<Value> {
    parse_rows(&stdout(command.output().unwrap()))
}

fn numbers(text: &str) -> Vec<&str> {
    text.split(|it: char| !it.is_ascii_digit()).filter(|it| it.len() > 1).collect()
}

#[test]
fn a_number_that_the_evidence_lacks_is_always_labelled_and_a_new_one_is_not_always_wrong() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("notes.md");
    fs::write(&file, TEXT).unwrap();
    let made = rows(&mut synth(&file));
    let (mut wrong, mut new_and_right) = (0, 0);
    for row in &made {
        let (evidence, spans) =
            (format!("{} {}", row["context"], row["prompt"]), labelled(row).join(" "));
        for number in numbers(row["answer"].as_str().unwrap()) {
            let is_labelled = numbers(&spans).contains(&number);
            assert!(is_labelled || numbers(&evidence).contains(&number), "{row}");
            wrong += usize::from(is_labelled);
            new_and_right += usize::from(!is_labelled && !TEXT.contains(number));
        }
    }
    assert!(wrong > 100 && new_and_right > 100, "{wrong}, {new_and_right}");

    fs::write(&file, format!("\u{feff}{}\r\n\r\n", TEXT.replace('\n', "\r\n"))).unwrap();
    assert!(made == rows(&mut synth(&file)) && made != rows(synth(&file).args(["--seed", "1"])));
}

#[test]
fn a_claim_about_a_record_is_labelled_exactly_if_the_record_lacks_it() {
    let folder = TempDir::new().unwrap();
    let records = [
        json!({ "city": "Aurach", "seats": 40, "wifi": true, "owner": null }),
        json!({ "city": "Sellin", "seats": 12, "wifi": false, "owner": "Lind" }),
    ];
    let words = "passage_frames = []\nprompt_frames = []\nstates = ['{key}={value}']\nhas = ['{value}=true']\nlacks = ['{value}=false']";
    fs::write(folder.path().join("words.toml"), words).unwrap();
    let mut command = synth(&write_rows(folder.path(), "records.jsonl", records));
    let mut counts = [0, 0];
    for row in rows(command.arg("--words").arg(folder.path().join("words.toml"))) {
        let record: Value = serde_json::from_str(row["context"][0].as_str().unwrap()).unwrap();
        let claims =
            row["answer"].as_str().unwrap().split(' ').map(|claim| claim.split_once('=').unwrap());
        let untrue =
            claims.filter(|(key, value)| record[key].to_string().trim_matches('"') != *value);
        let expected: Vec<_> =
            untrue.map(|(key, value)| if key == "wifi" { key } else { value }).collect();
        assert_eq!(labelled(&row), expected, "{row}");
        counts[usize::from(expected.is_empty())] += 1;
    }
    assert!(counts.iter().all(|&count| count > 100), "{counts:?}");
}

#[test]
fn files_with_nothing_to_say_are_refused() {
    let folder = TempDir::new().unwrap();
    for (name, text, cause) in [
        ("a.txt", "\n…\n", "no text"),
        ("b.json", "[{}]", "no sentences or values"),
        ("c.jsonl", "{\"text\": 5}", "line 1"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
        assert_fails(&mut synth(&folder.path().join(name)), &[cause]);
    }
}

#[test]
fn only_the_kinds_that_use_material_need_files() {
    let of_kinds = |kinds: &str| {
        let mut command = spanwatch();
        command.args(["data", "synth", "--prompts", "40", "--kinds", kinds]);
        command
    };
    let made = rows(&mut of_kinds("table,code"));
    assert_eq!(made.len(), 80);
    assert!(made.iter().all(|row| row["task"] == "table" || row["task"] == "code"));
    assert_fails(&mut of_kinds("table,near_miss"), &["near_miss needs files"]);
    assert_fails(of_kinds("table").arg("notes.md"), &["read no files"]);
}

#[test]
fn a_translated_number_is_labelled_exactly_if_the_evidence_lacks_it() {
    let folder = TempDir::new().unwrap();
    let versions = [("en", "The pier was built in 1912."), ("de", "Der Steg entstand 1912.")];
    let versions = versions
        .map(|(language, text)| json!({ "para_id": 1, "language": language, "text": text }));
    let mut command = synth(&write_rows(folder.path(), "texts.jsonl", versions));
    let mut counts = [0, 0];
    for row in rows(command.args(["--kinds", "translation"])) {
        let evidence = row["context"][0].as_str().unwrap();
        assert_eq!(evidence.contains("pier"), row["language"] == "de", "{row}");
        let mut wrong = numbers(row["answer"].as_str().unwrap());
        wrong.retain(|number| !numbers(evidence).contains(number));
        assert_eq!(labelled(&row), wrong, "{row}");
        counts[wrong.len()] += 1;
    }
    assert!(counts.iter().all(|&count| count > 100), "{counts:?}");
}

#[test]
fn a_misplaced_number_is_one_that_the_evidence_has() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("notes.txt");
    let text =
        "The old tower on the cape was built in 1874. It stands 31 metres above the harbour.";
    fs::write(&file, text).unwrap();
    let made = rows(synth(&file).args(["--kinds", "misplaced"]));
    let labelled =
        made.iter().filter_map(|row| Some((row["answer"].as_str()?, row["spans"].get(0)?)));
    let wrong = Vec::from_iter(labelled.map(|(answer, span)| match span["truth"].as_str() {
        Some("1874") => answer.contains("in 31"),
        _ => answer.contains("1874 metres"),
    }));
    assert_eq!(wrong, vec![true; made.len() / 2]);
}
