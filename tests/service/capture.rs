//! What is captured, who may read it, and what faults of the disk or the process do to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use spanwatch::proto::{FeedbackRequest, Judgement, Label};
use tonic::Code;

use crate::support::review::{CaptureFile, http, request};
use crate::support::{Secrets, Server, TOKEN, Tiny, assert_fails, fixture, spanwatch, stdout};

const ANSWER: &str = "the bridge opened in Zanzibar.";

#[tokio::test]
async fn a_row_has_its_text_its_model_and_its_chance_of_capture() {
    let file = CaptureFile::new();
    let server = file.serve(&[("capture_rate", "0.25"), ("capture_flagged_rate", "1")]).await;
    let mut start = request("flagged", true);
    start.context = vec!["a day".into(), "桥".into()];
    let mut call = server.call(&start).await;
    ANSWER.split_inclusive(' ').for_each(|word| call.send(word));
    let report = call.finish().await.unwrap();
    for _ in 0..100 {
        server.check(&request("clean", false), ANSWER).await.unwrap();
    }
    let captured = server.review("queue").await["summary"]["captured"].clone();

    let rows = file.rows(&["--all"]);
    let expected = json!({
        "request_id": "flagged", "task": "direct", "prompt": start.prompt, "context": start.context,
        "answer": ANSWER, "sample_weight": 1.0, "model_digest": report.model_digest, "spans": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&rows[0][key], value, "{key}");
    }
    assert!((5..55).contains(&rows.len()) && captured == rows.len(), "{}", rows.len());
    assert!(rows[1..].iter().all(|row| row["sample_weight"] == 4.0));
    for entry in fs::read_dir(&file.0).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(!server.log().contains("Zanzibar"));
}

#[tokio::test]
async fn a_request_is_deleted_from_the_disk() {
    let file = CaptureFile::new();
    let server = file.serve(&[]).await;
    for (id, answer) in [("a", ANSWER), ("a", ANSWER), ("b", "in Samarkand")] {
        server.check(&request(id, true), answer).await.unwrap();
    }
    let printed = stdout(server.admin_command(&["delete-captures", "a"]).output().unwrap());
    assert_eq!(printed, "Answers deleted: 2\n");
    assert!(!file.holds("Zanzibar") && file.holds("Samarkand"));
}

#[tokio::test]
async fn feedback_labels_an_answer_over_grpc_and_http() {
    let file = CaptureFile::new();
    let server = file.serve(&[]).await;
    for (id, answer) in [("up", ANSWER), ("down", ANSWER), ("two", ANSWER), ("two", "a day")] {
        server.check(&request(id, true), answer).await.unwrap();
    }
    let send = async |id: &str, judgement, end: Option<u32>, answer: &str| {
        let mut request = FeedbackRequest::new(id, judgement);
        request.spans.extend(end.map(|end| Label::new(0..end)));
        request.answer = answer.into();
        server.client().await.feedback(request).await.map(drop).map_err(|status| status.code())
    };
    assert_eq!(send("none", Judgement::Clean, None, "").await, Err(Code::NotFound));
    assert_eq!(send("two", Judgement::Clean, None, "").await, Err(Code::FailedPrecondition));
    for (judgement, end) in
        [(Judgement::Unspecified, 1), (Judgement::Clean, 1), (Judgement::Wrong, 99)]
    {
        assert_eq!(send("up", judgement, Some(end), "").await, Err(Code::InvalidArgument));
    }
    assert_eq!(send("two", Judgement::Wrong, Some(5), "a day").await, Ok(()));
    for (id, judgement) in [("up", "Clean"), ("down", "JUDGEMENT_WRONG")] {
        let body = json!({ "request_id": id, "judgement": judgement });
        let sent = http().post(format!("http://{}/v1/feedback", server.http)).json(&body).send();
        assert_eq!(sent.await.unwrap().status(), 204);
    }

    let labels =
        file.rows(&[]).into_iter().map(|it| json!([it["answer"], it["spans"], it["labelled_by"]]));
    let expected =
        json!([[ANSWER, [], "feedback"], ["a day", [{ "start": 0, "end": 5 }], "feedback"]]);
    assert_eq!(Value::from_iter(labels), expected);
    // The thumbs-down said nothing of where, so it waits for a reviewer.
    assert_eq!(server.review("queue?state=feedback").await["matching"], 3);
    assert_eq!(server.review("queue?state=unlabelled").await["matching"], 2);
}

#[tokio::test]
async fn only_the_admin_listener_shows_captures_and_only_by_its_rules() {
    let (file, secrets) = (CaptureFile::new(), Secrets::new());
    let status = async |address: &str, path: &str, header: (&str, &str)| {
        let request = http().get(format!("http://{address}/review/{path}"));
        request.header(header.0, header.1).send().await.unwrap().status()
    };
    let paths = ["queue", "captures/1", "rows"];
    let open = file.serve(&[]).await;
    open.check(&request("a", true), ANSWER).await.unwrap();
    for path in paths {
        assert_eq!(status(&open.admin, path, ("host", "localhost:1")).await, 200);
        assert_eq!(status(&open.admin, path, ("host", "rebound.example")).await, 403);
        assert_eq!(status(&open.http, path, ("host", "localhost")).await, 404);
    }
    drop(open);
    let guarded = file.serve(&[("admin_token_file", &secrets.path("token"))]).await;
    let token = format!("Bearer {TOKEN}");
    for path in paths {
        assert_eq!(status(&guarded.admin, path, ("authorization", "Bearer a")).await, 401);
        assert_eq!(status(&guarded.admin, path, ("authorization", &token)).await, 200);
    }
    assert_eq!(guarded.label(1, json!([])).await.unwrap_err().status().unwrap(), 401);
}

#[tokio::test]
async fn every_acknowledged_label_outlives_a_kill_during_writes() {
    let (file, acknowledged) = (CaptureFile::new(), AtomicUsize::new(0));
    for round in 1..=3 {
        let server = file.serve(&[]).await;
        let (client, long) = (server.client().await, format!("{ANSWER:<20000}"));
        let write = async |writer: usize| {
            for number in 0.. {
                let id = format!("{round}-{writer}-{number}");
                let check = spanwatch::proto::CheckRequest::new(request(&id, true), &long);
                let feedback = FeedbackRequest::new(id, Judgement::Clean);
                if client.clone().check(check).await.is_err()
                    || client.clone().feedback(feedback).await.is_err()
                {
                    return;
                }
                if acknowledged.fetch_add(1, Ordering::Relaxed) == 15 * round {
                    server.signal("KILL");
                }
            }
        };
        futures::future::join_all((0..4).map(write)).await;
        let labelled = file.rows(&[]).len();
        assert!(labelled >= acknowledged.load(Ordering::Relaxed) && labelled > 15 * round);
    }
}

#[tokio::test]
async fn a_full_disk_drops_captures_and_fails_no_call() {
    let (file, model) = (CaptureFile::new(), Tiny::new());
    // A write past the limit then fails, as on a full disk, where it would otherwise kill.
    let mut command = Command::new("env");
    let program = spanwatch();
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.arg("--ignore-signal=XFSZ").arg(program.get_program());
    command.env("SPANWATCH_CAPTURE_FILE", file.path()).env("SPANWATCH_CAPTURE_RATE", "1");
    let server = Server::start_with(command, &["--model", &model.source()], "ready").await;
    let limit = |bytes: &str| {
        let flags = [format!("--pid={}", server.pid()), format!("--fsize={bytes}:")];
        stdout(Command::new("prlimit").args(flags).output().unwrap());
    };
    let count = async |result: &str| {
        server.review("queue").await;
        server.metric(&format!("captures_total{{result=\"{result}\"}}")).await
    };

    limit("200000");
    for _ in 0..20 {
        server.check(&request("a", true), ANSWER).await.unwrap();
    }
    let (stored, dropped) = (count("stored").await, count("error").await);
    assert!(dropped > 0.0 && stored + dropped == 20.0, "{stored} and {dropped}");
    assert_eq!(server.log().matches("captures are dropped").count(), 1);
    limit("unlimited");
    server.check(&request("a", true), ANSWER).await.unwrap();
    assert_eq!(count("stored").await, stored + 1.0);
    assert_eq!(file.rows(&["--all"]).len() as f64, stored + 1.0);
}

#[test]
fn a_bad_set_up_is_named_and_other_commands_capture_nothing() {
    let (file, model) = (CaptureFile::new(), fixture("xlm-roberta"));
    let command = |name: &str| {
        let mut command = spanwatch();
        command.args([name, "--model", &model]).env("SPANWATCH_CAPTURE_RATE", "1");
        command
    };
    assert_fails(&mut command("serve"), &["capture_file"]);
    let mut check = command("check");
    check.env("SPANWATCH_CAPTURE_FILE", file.path()).args(["--context=a", "--answer", ANSWER]);
    stdout(check.output().unwrap());
    assert_fails(&mut file.export(), &["captures.db", "No such file"]);

    let notes = "Somebody's notes, which must stay as they are.\n".repeat(9);
    fs::write(file.path(), &notes).unwrap();
    assert_fails(command("serve").env("SPANWATCH_CAPTURE_FILE", file.path()), &["not a database"]);
    assert_eq!(fs::read_to_string(file.path()).unwrap(), notes);
}
