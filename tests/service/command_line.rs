//! `spanwatch check`, as a person runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

use crate::support::{Server, Tiny, assert_fails, spanwatch, stdout};

const PROMPT: &str = "the bridge\nin 1931";
const ANSWER: &str = "the bridge in 1931 →\n大桥 in a day.";

fn check(model: &Tiny) -> Command {
    let mut command = spanwatch();
    command.arg("check").arg("--model").arg(model.path()).current_dir(model.path());
    command
}

fn piping(command: &mut Command, input: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A report's spans and counts, without the scores whose last digits depend on batching.
fn gist(output: Output) -> Value {
    let mut report = lines(&stdout(output)).remove(0);
    report["risk"] = json!(format!("{:.3}", report["risk"].as_f64().unwrap()));
    for span in report["spans"].as_array_mut().unwrap() {
        span["score"].take();
    }
    report
}

/// The ways in which editors save `text`.
fn saved_forms(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [text.into(), windows.into_bytes(), utf16]
}

#[tokio::test]
async fn flags_files_a_pipe_and_a_server_give_the_same_report() {
    let (model, server) = (Tiny::new(), Server::tiny(&[]).await);
    let flags = ["--prompt", "Why?", "--context", PROMPT, "--answer", ANSWER];
    let expected = gist(check(&model).args(flags).output().unwrap());
    assert_eq!(expected["coverage"], "COVERAGE_FULL");
    assert_eq!(expected["settled_bytes"], ANSWER.len());
    let remote = spanwatch().args(["check", "--server", &server.grpc]).args(flags).output();
    assert_eq!(gist(remote.unwrap()), expected);

    for (context, answer) in saved_forms(PROMPT).into_iter().zip(saved_forms(ANSWER)) {
        fs::write(model.path().join("context"), context).unwrap();
        fs::write(model.path().join("answer"), &answer).unwrap();
        let mut command = check(&model);
        command.args(["--prompt", "Why?", "--context-file", "context"]);
        assert_eq!(gist(piping(&mut command, &answer)), expected);
        assert_eq!(gist(command.args(["--answer-file", "answer"]).output().unwrap()), expected);
    }
}

#[test]
fn piped_text_is_marked_before_the_pipe_closes() {
    let model = Tiny::new();
    let mut command = check(&model);
    command.args(["--text", "--threshold", "0"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
    // It ends inside a character.
    stdin.write_all(b"the bridge in 1931.\nthe bridge in a day. caf\xc3").unwrap();
    assert_eq!(printed.next().unwrap().unwrap(), "[[the bridge in 1931]].");
    stdin.write_all(b"\xa9").unwrap();
    drop(stdin);
    assert_eq!(printed.next().unwrap().unwrap(), "[[the bridge in a day]]. [[café]]");
    assert!(printed.any(|line| line.unwrap().starts_with("3 unsupported spans")));
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_terminal_gets_colour_unless_it_is_refused_and_never_the_answers_own_escapes() {
    let model = Tiny::new();
    let on_a_terminal = |flags: &str, no_color: bool| {
        let line = format!(r#""$BINARY" check --model . --threshold 0 --answer "$ANSWER" {flags}"#);
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).current_dir(model.path()).env_remove("NO_COLOR");
        script.env("BINARY", env!("CARGO_BIN_EXE_spanwatch")).env("TERM", "xterm");
        script.env("ANSWER", "the \x1b]0;title\x07 \u{9b}2J bridge");
        script.envs(no_color.then_some(("NO_COLOR", "1")));
        let printed = stdout(script.output().unwrap());
        assert!(!printed.contains("\x1b]") && !printed.contains(['\x07', '\u{9b}']), "{printed:?}");
        printed
    };
    assert!(on_a_terminal("", false).contains("\x1b[31m\x1b[1m\x1b[4mthe "));
    let plain = on_a_terminal("", true);
    assert!(plain.starts_with("[[the ") && !plain.contains('\x1b'), "{plain:?}");
    assert!(on_a_terminal("--json", false).contains(r"\u009b2J"));
}

#[test]
fn jsonl_gives_a_report_a_line_in_order_even_when_the_cache_holds_one() {
    let model = Tiny::new();
    let line = |index: usize| {
        let (prompt, id) = ("a ".repeat(800), index.to_string());
        json!({ "Prompt": prompt, "context": ["b"], "answer": "a ".repeat(5 - index), "request_id": id })
    };
    let input = (0..3).map(|index| format!("{}\n\n", line(index))).collect::<String>();
    for form in saved_forms(&input) {
        let mut command = check(&model);
        command.args(["--jsonl", "-"]).env("SPANWATCH_CACHE_MIB", "1");
        let reports = lines(&stdout(piping(&mut command, &form)));
        let seen: Vec<_> =
            reports.iter().map(|r| json!([r["request_id"], r["settled_bytes"]])).collect();
        assert_eq!(seen, [json!(["0", 10]), json!(["1", 8]), json!(["2", 6])]);
    }
}

#[test]
fn a_bad_jsonl_line_is_named_and_costs_no_other() {
    let model = Tiny::new();
    let input = [
        &br#"{"prompt": "a", "answer": "b""#[..],
        br#"{"prompt": "a", "answr": "b"}"#,
        br#"{"prompt": "a", "answer": 5}"#,
        br#"{"context": [1], "answer": "b"}"#,
        br#"{"answer": "b"}"#,
        b"{\"prompt\": \"caf\xe9\", \"answer\": \"b\"}",
        br#"{"context": "a", "answer": "b"}"#,
    ];
    let output = piping(check(&model).args(["--jsonl", "-"]), &input.join(&b'\n'));
    let printed = lines(&String::from_utf8(output.stdout).unwrap());
    let causes =
        ["not JSON", "no answer", "answer must be", "context must be", "no prompt", "UTF-8"];
    for (index, cause) in causes.into_iter().enumerate() {
        assert_eq!(printed[index]["line"], index + 1);
        assert!(printed[index]["error"].as_str().unwrap().contains(cause), "{}", printed[index]);
    }
    assert_eq!((printed.len(), &printed[6]["done"]), (7, &json!(true)));
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(warnings.contains("\"answr\"") && warnings.contains("6 of 7 lines"), "{warnings}");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn mistakes_are_named() {
    let model = Tiny::new();
    fs::write(model.path().join("latin1"), b"caf\xe9 au lait").unwrap();
    assert_fails(check(&model).args(["--answer-file", "latin1"]), &["latin1", "UTF-8"]);
    let latin1 = fs::File::open(model.path().join("latin1")).unwrap();
    assert_fails(check(&model).stdin(latin1), &["standard input", "UTF-8"]);
    assert_fails(check(&model).args(["--prompt-file", "absent"]), &["cannot read absent"]);
    assert_fails(check(&model).args(["--answer", "a", "--threshold", "2"]), &["threshold"]);
}
