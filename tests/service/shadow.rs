//! A model that judges beside the one that serves, and then in its place.

use serde_json::json;
use spanwatch::proto::{LoadModelRequest, Start, UnloadModelRequest};

use crate::support::review::{CaptureFile, request};
use crate::support::{Server, Tiny, assert_fails, stdout};

const ANSWER: &str = "the bridge opened in 1931.";

/// It flags every answer.
async fn load_candidate(server: &Server) -> Tiny {
    let candidate = Tiny::aligned();
    candidate.edit_json("spanwatch.json", |manifest| manifest["threshold"] = json!(0.0));
    server.load(LoadModelRequest::new("candidate", candidate.source())).await.unwrap();
    candidate
}

fn admin(server: &Server, arguments: &[&str]) -> String {
    stdout(server.admin_command(arguments).output().unwrap())
}

#[tokio::test]
async fn clients_see_nothing_of_it_and_disagreements_are_counted_and_captured() {
    let file = CaptureFile::new();
    let server = file.serve(&[("capture_rate", "0"), ("capture_disagreement_rate", "1")]).await;
    let _candidate = load_candidate(&server).await;
    let alone = server.check(&request("a", false), ANSWER).await.unwrap();
    assert!(admin(&server, &["shadow", "candidate", "--sample-rate=1"]).contains("shadow"));
    assert_eq!(server.check(&request("a", false), ANSWER).await.unwrap(), alone);
    server.check(&request("b", true), ANSWER).await.unwrap();
    let mut to_candidate = request("c", false);
    to_candidate.model = "candidate".into();
    server.check(&to_candidate, ANSWER).await.unwrap();

    for result in ["shadow_only", "both"] {
        let labels = format!(r#"model="tiny",shadow="candidate",result="{result}""#);
        server.await_metric(&format!("shadow_answers_total{{{labels}}}"), |it| it == 1.0).await;
    }
    server.until(async || server.review("queue?state=disagreement").await["matching"] == 1).await;
    let capture = server.review("captures/1").await;
    assert_eq!([&capture["request_id"], &capture["shadow_report"]["model"]], ["a", "candidate"]);
    server.await_no_cache_in_use().await;
    for (series, count) in [
        ("shadow_answers_total", 2.0),
        ("captures_total", 1.0),
        ("streams_total", 4.0),
        ("report_lag_seconds_count", 4.0),
    ] {
        assert_eq!(server.metric(series).await, count, "{series}");
    }
}

#[tokio::test]
async fn a_promotion_serves_it_under_the_old_name_until_a_rollback() {
    let first = Tiny::new();
    let server = Server::of(&first.source(), &[]).await;
    let _candidate = load_candidate(&server).await;
    let judge = async |model: &str| {
        let mut start = Start::new("a");
        start.model = model.into();
        server.check(&start, ANSWER).await.unwrap().model_digest
    };
    let (old, new) = (judge("").await, judge("candidate").await);
    assert_fails(&mut server.admin_command(&["promote"]), &["no such shadow"]);
    assert_fails(&mut server.admin_command(&["shadow", "tiny"]), &["cannot shadow itself"]);
    assert_fails(&mut server.admin_command(&["shadow", "absent"]), &["unknown model"]);

    admin(&server, &["shadow", "candidate"]);
    assert_fails(&mut server.admin_command(&["promote", "other"]), &["no such shadow"]);
    admin(&server, &["promote"]);
    assert_eq!([judge("").await, judge("tiny").await], [&*new; 2]);
    assert!(!admin(&server, &["list"]).contains("shadow"));
    admin(&server, &["rollback"]);
    assert_eq!(judge("").await, old);

    admin(&server, &["shadow", "candidate"]);
    server.admin().await.unload_model(UnloadModelRequest::new("candidate")).await.unwrap();
    assert_fails(&mut server.admin_command(&["promote"]), &["no such shadow"]);
}
