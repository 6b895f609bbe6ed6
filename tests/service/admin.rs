//! Loading, listing, rolling back and unloading models.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use spanwatch::proto::{LoadModelRequest, Model, RollbackModelRequest, UnloadModelRequest};
use tonic::{Code, Status};

use crate::support::{
    Server, Tiny, assert_fails, assert_same_result, fixture, scoring, spanwatch, stdout,
};

const ANSWER: &str = "The bridge opened in 1931. It is long. ";

fn request(name: &str, checkpoint: &str) -> LoadModelRequest {
    LoadModelRequest::new(name, fixture(checkpoint))
}

async fn roll_back(server: &Server, name: &str) -> Result<Model, Status> {
    let response = server.admin().await.rollback_model(RollbackModelRequest::new(name)).await?;
    Ok(response.into_inner().model.unwrap())
}

async fn unload(server: &Server, name: &str) -> Result<(), Status> {
    server.admin().await.unload_model(UnloadModelRequest::new(name)).await.map(drop)
}

/// The digest of the model that judges a call to `name`.
async fn digest(server: &Server, name: &str) -> Result<String, Status> {
    let mut start = scoring("");
    start.model = name.into();
    Ok(server.check(&start, ANSWER).await?.model_digest)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, cause: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(cause), "{cause}: {status}");
}

#[tokio::test]
async fn a_stream_ends_on_its_model_which_is_then_gone() {
    let server = Server::tiny(&[("dtype", "f32")]).await;
    let expected = server.check(&scoring(""), &ANSWER.repeat(2)).await.unwrap();
    let mut call = server.call(&scoring("")).await;
    call.exchange(ANSWER).await;

    let new = server.load(request("tiny", "eurobert")).await.unwrap();
    assert_eq!(digest(&server, "").await.unwrap(), new.digest);
    let models = server.models().await;
    let listed = models.iter().map(|m| (&m.layout[..], m.is_default, m.is_retired, m.open_streams));
    assert_eq!(
        listed.collect::<Vec<_>>(),
        [("pair", true, false, 0), ("incremental", false, true, 1)]
    );
    assert_eq!([new.source, new.device, new.dtype], [&fixture("eurobert"), "cpu", "f32"]);
    let (_, metrics) = server.get("/metrics").await;
    assert!(metrics.contains(&new.digest) && !metrics.contains(&expected.model_digest));

    call.send(ANSWER);
    let report = call.finish().await.unwrap();
    assert_eq!(report.model_digest, expected.model_digest);
    assert_same_result(&report, &expected);
    server.until(async || server.models().await.len() == 1).await;
}

#[tokio::test]
async fn models_serve_side_by_side_and_any_but_the_default_can_be_unloaded() {
    let server = Server::tiny(&[]).await;
    let first = digest(&server, "").await.unwrap();
    let second = server.load(request("second", "modernbert")).await.unwrap().digest;
    assert_eq!(digest(&server, "").await.unwrap(), first);
    assert_eq!(digest(&server, "second").await.unwrap(), second);
    assert_refused(digest(&server, "third").await, Code::NotFound, "this server has second, tiny");
    assert_refused(unload(&server, "tiny").await, Code::FailedPrecondition, "default");
    assert_refused(unload(&server, "third").await, Code::NotFound, "unknown model");

    let mut call = server.call(&scoring("")).await;
    call.exchange(ANSWER).await;
    let mut third = request("third", "xlm-roberta");
    third.make_default = true;
    let third = server.load(third).await.unwrap().digest;
    unload(&server, "tiny").await.unwrap();
    assert_eq!(digest(&server, "").await.unwrap(), third);
    assert_refused(digest(&server, "tiny").await, Code::NotFound, "has second, third");
    assert_eq!(call.finish().await.unwrap().model_digest, first);
}

#[tokio::test]
async fn a_rollback_returns_to_the_very_files_of_before() {
    let first = Tiny::new();
    let server = Server::of(&first.source(), &[]).await;
    let original = digest(&server, "").await.unwrap();
    assert_refused(roll_back(&server, "").await, Code::FailedPrecondition, "no earlier source");

    for _ in 0..2 {
        let loaded = server.load(request("", "modernbert")).await.unwrap();
        assert_eq!(loaded.previous_source, first.source());
    }
    assert_eq!(roll_back(&server, "tiny").await.unwrap().digest, original);
    assert_eq!(digest(&server, "").await.unwrap(), original);
    assert_eq!(roll_back(&server, "").await.unwrap().source, fixture("modernbert"));

    first.edit_json("spanwatch.json", |manifest| manifest["threshold"] = json!(0.9));
    assert_refused(roll_back(&server, "").await, Code::FailedPrecondition, "not the expected");
}

/// Weights of `bytes`, in a sparse file.
fn model_of_size(bytes: u64) -> Tiny {
    let model = Tiny::new();
    model.edit_json("config.json", |config| config["type_vocab_size"] = json!(bytes / 128));
    let tensor = json!({ "dtype": "F32", "shape": [bytes / 128, 32], "data_offsets": [0, bytes] });
    let header = json!({ "roberta.embeddings.token_type_embeddings.weight": tensor }).to_string();
    let mut file = File::create(model.path().join("model.safetensors")).unwrap();
    file.write_all(&[&header.len().to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len(8 + header.len() as u64 + bytes).unwrap();
    model
}

#[tokio::test]
async fn a_failed_load_says_why_and_changes_nothing() {
    let server = Server::tiny(&[]).await;
    let before = server.models().await;
    let (truncated, one_nan, huge) = (Tiny::new(), Tiny::new(), model_of_size(4 << 40));
    truncated.edit_bytes("model.safetensors", |bytes| bytes.truncate(bytes.len() / 2));
    one_nan
        .edit_bytes("model.safetensors", |bytes| bytes.last_chunk_mut::<4>().unwrap().fill(0xff));
    let overflowing = Tiny::new();
    overflowing.edit_json("config.json", |config| config["layer_norm_eps"] = json!(-1e9));
    let mut unexpected = request("", "modernbert");
    unexpected.digest.clone_from(&before[0].digest);
    let mut too_wide = request("", "modernbert");
    too_wide.window = 5000;

    let from = |source: &str| LoadModelRequest::new("", source);
    let failed = Code::FailedPrecondition;
    for (request, code, cause) in [
        (from("./missing"), failed, "\"./missing\" is not a folder"),
        (from(&"/x".repeat(50_000)), failed, "/x/x"),
        (from("tests"), failed, "tests has no config.json"),
        (from(&truncated.source()), failed, "its header describes"),
        (from(&one_nan.source()), failed, "holds NaN"),
        (from(&overflowing.source()), failed, "give NaN scores"),
        (from(&huge.source()), Code::ResourceExhausted, "MiB of memory"),
        (unexpected, failed, "not the expected sha256:"),
        (too_wide, failed, "at most 1026 tokens"),
        (from(""), Code::InvalidArgument, "source"),
        (request("\u{1b}[2J", "modernbert"), Code::InvalidArgument, "name"),
    ] {
        assert_refused(server.load(request).await, code, cause);
        assert_eq!(server.models().await, before);
        assert_eq!(digest(&server, "").await.unwrap(), before[0].digest);
    }
    assert_eq!(server.metric(r#"model_loads_total{result="failed"}"#).await, 9.0);
}

#[tokio::test]
async fn an_allocation_that_fails_fails_only_the_load() {
    let (server, large) = (Server::tiny(&[]).await, model_of_size(512 << 20));
    let original = digest(&server, "").await.unwrap();
    server.load(request("warm", "modernbert")).await.unwrap();

    let limit = format!("--as={}", (server.memory_mib("VmSize") + 300) << 20);
    stdout(
        Command::new("prlimit")
            .args(["--pid", &server.pid().to_string(), &limit])
            .output()
            .unwrap(),
    );
    let refusal = server.load(LoadModelRequest::new("", large.source())).await;
    assert_refused(refusal, Code::FailedPrecondition, "allocate");
    assert_eq!(digest(&server, "").await.unwrap(), original);
}

#[tokio::test]
async fn loads_wait_their_turn_while_calls_go_on() {
    let (server, slow) = (Server::tiny(&[]).await, Tiny::new());
    // Opening a named pipe blocks until both ends are open, and the next pipe does so again.
    let pipes = ["tokenizer.json", "model.safetensors"].map(|name| slow.path().join(name));
    pipes.iter().for_each(|pipe| fs::remove_file(pipe).unwrap());
    stdout(Command::new("mkfifo").args(&pipes).output().unwrap());
    let open = async |index: usize| {
        let pipe = pipes[index].clone();
        tokio::task::spawn_blocking(|| File::create(pipe).unwrap()).await.unwrap()
    };
    let first = server.load(LoadModelRequest::new("", slow.source()));
    let others = async {
        open(0).await;
        let queued = ["modernbert", "eurobert"].into_iter().zip(0..).map(async |(name, place)| {
            tokio::time::sleep(Duration::from_millis(300 * place)).await;
            server.load(request("", name)).await.unwrap()
        });
        let meanwhile = async {
            tokio::time::sleep(Duration::from_millis(600)).await;
            assert_eq!(server.models().await[0].layout, "incremental");
            digest(&server, "").await.unwrap();
            open(1).await;
        };
        tokio::join!(futures::future::join_all(queued), meanwhile).0
    };
    let (first, others) = tokio::join!(first, others);
    assert_refused(first, Code::FailedPrecondition, "model.safetensors");
    assert_eq!(others[1].previous_source, others[0].source);
    assert_eq!(server.models().await, others[1..]);
}

#[tokio::test]
async fn the_command_does_each_of_these() {
    let server = Server::of(&fixture("xlm-roberta"), &[]).await;
    let admin = |arguments: &[&str]| {
        let mut command = spanwatch();
        // A relative folder is the caller's, wherever the server runs.
        command.current_dir(fixture("")).arg("admin").args(arguments);
        command.args(["--server", &server.admin]);
        command
    };
    let run = |arguments: &[&str]| stdout(admin(arguments).output().unwrap());
    let loaded: Value = serde_json::from_str(&run(&["load", "b", "eurobert", "--json"])).unwrap();
    let digest = loaded["digest"].as_str().unwrap();
    run(&["load", "b", "modernbert", "--window", "64"]);
    assert!(run(&["rollback", "b"]).contains(&digest[..19]));
    run(&["load", "c", "eurobert", "--default", "--digest", &digest[7..].to_uppercase()]);
    run(&["unload", "xlm-roberta"]);

    let table = run(&["list"]);
    let rows: Vec<Vec<_>> =
        table.lines().map(|row| row.split_whitespace().take(4).collect()).collect();
    assert_eq!(rows[1..], [["b", "serving", "0", "pair"], ["c", "default", "0", "pair"]]);
    assert_fails(&mut admin(&["unload", "c"]), &["cannot unload c"]);
    assert_fails(
        spanwatch().args(["admin", "list", "--server", &server.grpc]),
        &["not an admin listener"],
    );
}
