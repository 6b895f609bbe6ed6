//! Each bad call gets a status that names the cause, and no other stream notices.

use spanwatch::proto::{CheckRequest, Report, Start, VerifyRequest};
use tonic::{Code, Status};

use crate::support::{self, Call, POISON, Server, assert_same_result, scoring};

const SECRET: &str = "Zanzibar";
const ANSWER: &str = "Zanzibar has a bridge in 1931. It is the bridge ";

/// Runs `offend` while another stream is halfway through its answer. Then checks that stream's
/// result, and that nobody's text has leaked.
async fn beside_a_bystander(offend: impl AsyncFnOnce(&Server)) {
    let server = Server::tiny(&[("log_level", "trace")]).await;
    let start = scoring(SECRET);
    let mut bystander = server.call(&start).await;
    bystander.exchange(ANSWER).await;
    offend(&server).await;
    bystander.send(ANSWER);
    let expected = server.check(&start, &ANSWER.repeat(2)).await.unwrap();
    assert_same_result(&bystander.finish().await.unwrap(), &expected);

    server.await_no_cache_in_use().await;
    assert!(!server.log().contains(SECRET), "{}", server.log());
    assert!(!server.get("/metrics").await.1.contains(SECRET));
}

#[track_caller]
fn assert_status(result: Result<Report, Status>, code: Code, cause: &str) {
    assert!(!format!("{result:?}").contains(SECRET), "{result:?}");
    support::assert_status(result, code, cause);
}

#[tokio::test]
async fn messages_out_of_order() {
    beside_a_bystander(async |server| {
        let (start, chunk) = (VerifyRequest::start(scoring(SECRET)), VerifyRequest::chunk(SECRET));
        for (requests, cause) in [
            (vec![chunk], "a chunk came before start"),
            (vec![start.clone(), start.clone()], "start came a second time"),
            (vec![start, VerifyRequest::default()], "neither start nor chunk"),
            (vec![], "no start"),
        ] {
            let mut call = Call::open(server.client().await).await;
            requests.into_iter().for_each(|request| call.request(request));
            assert_status(call.finish().await, Code::InvalidArgument, cause);
        }
        let status = server.client().await.check(CheckRequest::default()).await.unwrap_err();
        assert_status(Err(status), Code::InvalidArgument, "no start");
        assert_eq!(server.metric(r#"streams_total{outcome="invalid"}"#).await, 5.0);
    })
    .await;
}

#[tokio::test]
async fn bad_options() {
    beside_a_bystander(async |server| {
        let check = async |edit: &dyn Fn(&mut Start)| {
            let mut start = Start::new(SECRET);
            edit(&mut start);
            server.check(&start, SECRET).await
        };
        for threshold in [-0.01, 1.01, f32::NAN, f32::INFINITY] {
            let result = check(&|start| start.threshold = Some(threshold)).await;
            assert_status(result, Code::InvalidArgument, "threshold must be from 0 to 1");
        }
        let result = check(&|start| start.model = SECRET.into()).await;
        assert_status(result, Code::NotFound, "unknown model; this server has tiny");
        let result = check(&|start| start.request_id = SECRET.repeat(33)).await;
        assert_status(result, Code::OutOfRange, "request_id");
    })
    .await;
}

#[tokio::test]
async fn a_prompt_past_its_limits() {
    beside_a_bystander(async |server| {
        let check = async |start: Start| server.check(&start, "").await;
        assert!(check(Start::new("a ".repeat(32_768))).await.unwrap().done);
        let result = check(Start::new("a ".repeat(32_769))).await;
        assert_status(result, Code::OutOfRange, "32768 tokens (max_prompt_tokens)");

        // Too many tokens as well, so the message shows that bytes were counted first.
        let mut start = Start::new("a");
        start.context = vec![SECRET.repeat(1 << 15); 2];
        assert_status(check(start).await, Code::OutOfRange, "524288 bytes (max_prompt_bytes)");
        assert_status(check(Start::new("a".repeat(6 << 20))).await, Code::OutOfRange, "too large");
    })
    .await;
}

#[tokio::test]
async fn an_answer_past_its_limit() {
    beside_a_bystander(async |server| {
        let longest = format!("{SECRET:4096}").repeat(64);
        let cause = "262144 bytes (max_answer_bytes)";
        assert!(server.check(&scoring(""), &longest).await.unwrap().done);
        let result = server.check(&scoring(""), &format!("{longest}.")).await;
        assert_status(result, Code::OutOfRange, cause);

        let mut call = server.call(&scoring("")).await;
        call.exchange(&longest).await;
        call.send(".");
        assert_status(call.finish().await, Code::OutOfRange, cause);
    })
    .await;
}

#[tokio::test]
async fn a_nan_is_an_error_and_never_clean() {
    beside_a_bystander(async |server| {
        let poisoned = format!("{SECRET} {POISON} ");
        assert_status(server.check(&scoring(&poisoned), "Fine.").await, Code::Internal, "NaN");
        let mut call = server.call(&scoring("Fine.")).await;
        call.send(&poisoned);
        assert_status(call.read().await, Code::Internal, "NaN");
        assert_eq!(server.metric(r#"streams_total{outcome="failed"}"#).await, 2.0);
    })
    .await;
}
