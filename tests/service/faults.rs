//! A forward pass that runs out of memory, or does not end.

use tonic::Code;

use crate::support::{Server, Shape, Tiny, assert_same_result, assert_status, scoring, words};

const ANSWER: &str = "the bridge in a day in 1931 a bridge. It is the bridge.";

#[tokio::test]
async fn a_pass_that_runs_out_of_memory_fails_only_the_stream_that_is_too_large() {
    // A full window needs 512 MiB between a layer's two halves.
    let wide = Tiny::shaped(Shape { intermediate: 1 << 15, window: 4096, ..Shape::SMALLEST });
    let server = Server::of(&wide.source(), &[("step_tokens", "8192")]).await;
    let expected = server.check(&scoring("a"), ANSWER).await.unwrap();
    server.cap_memory(256);

    let mut bystander = server.call(&scoring("a")).await;
    for word in words(ANSWER) {
        let greedy = scoring(&"a ".repeat(4000));
        let (failed, _) = tokio::join!(server.check(&greedy, "Fine."), bystander.exchange(word));
        assert_status(failed, Code::Internal, "allocate");
    }
    assert_same_result(&bystander.finish().await.unwrap(), &expected);
    assert_eq!(server.errors("failed", "forward").await, words(ANSWER).count() as f64);
    assert_eq!(server.metric("failed_batches_total").await, words(ANSWER).count() as f64);
    server.await_no_cache_in_use().await;
    assert_eq!(server.get("/healthz").await.0, 200);
}

#[tokio::test]
async fn a_pass_that_does_not_end_fails_liveness_and_does_not_hold_up_the_exit() {
    // Attention over one such window takes far longer than a second.
    let slow = Tiny::shaped(Shape { window: 65_000, ..Shape::SMALLEST });
    let settings =
        [("max_step_seconds", "1"), ("drain_seconds", "0"), ("max_prompt_tokens", "65000")];
    let mut server = Server::of(&slow.source(), &settings).await;
    let mut call = server.call(&scoring(&"a ".repeat(64_000))).await;
    server.until(async || server.get("/healthz").await.0 == 503).await;
    let (status, cause) = server.get("/readyz").await;
    assert!(status == 503 && cause.contains("max_step_seconds"), "{cause}");

    server.signal("TERM");
    assert_status(call.read().await, Code::Unavailable, "shut down");
    assert_eq!(server.exit_code().await, Some(0));
}
