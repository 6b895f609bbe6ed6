//! Streaming through a pair model, and its cap on passes.

use spanwatch::proto::Coverage;

use crate::support::{Server, assert_same_result, fixture, scoring, spanwatch, stdout, words};

const SENTENCE: &str = "The bridge opened in 1931. ";
const PROVISIONAL: &str = r#"model_tokens_total{purpose="provisional"}"#;

async fn server(settings: &[(&str, &str)]) -> Server {
    Server::of(&fixture("modernbert"), settings).await
}

#[tokio::test]
async fn everything_is_provisional_until_the_end_and_takes_no_cache() {
    let server = server(&[]).await;
    let mut start = scoring(SENTENCE);
    start.threshold = Some(0.0);
    let mut call = server.call(&start).await;
    let report = call.exchange("It opened in 1947. It is 503 metres lo").await;
    assert_eq!((report.scored_bytes, report.settled_bytes), (35, 0));
    let spans: Vec<_> = report.spans.iter().map(|span| (&span.text[..], span.settled)).collect();
    assert_eq!(spans, [("It opened in 1947", false), ("It is 503 metres", false)]);
    server.await_no_cache_in_use().await;

    let scored = server.metric(PROVISIONAL).await;
    assert_eq!(call.exchange("ng").await.scored_bytes, 35);
    assert_eq!(server.metric(PROVISIONAL).await, scored, "no word was completed");
    assert_eq!(call.exchange(" ").await.scored_bytes, 40);
    assert!(call.finish().await.unwrap().spans.iter().all(|span| span.settled));
}

#[tokio::test]
async fn chunks_that_arrive_together_share_a_pass() {
    let server = server(&[]).await;
    let mut call = server.call(&scoring(&SENTENCE.repeat(20))).await;
    let answer = SENTENCE.repeat(60);
    words(&answer).for_each(|word| call.send(word));
    call.exchange("").await;
    let passes = server.metric("batch_streams_count").await;
    assert!(passes < 100.0, "{passes} passes for 300 chunks");
}

#[tokio::test]
async fn settled_only_takes_one_pass_and_an_empty_answer_none() {
    let server = server(&[]).await;
    let mut start = scoring(SENTENCE);
    start.settled_only = true;
    let mut call = server.call(&start).await;
    for word in words(SENTENCE) {
        assert_eq!(call.exchange(word).await.scored_bytes, 0);
    }
    call.finish().await.unwrap();
    assert_eq!(server.check(&start, "").await.unwrap().coverage(), Coverage::Full);
    assert_eq!(server.metric("batch_streams_count").await, 1.0);
}

#[tokio::test]
async fn an_update_to_a_long_answer_scores_only_its_last_windows() {
    let server = server(&[("window", "128")]).await;
    let mut call = server.call(&scoring(SENTENCE)).await;
    let long = SENTENCE.repeat(200);
    call.exchange(&long).await;
    let before = server.metric(PROVISIONAL).await;
    call.exchange("It is long. ").await;
    assert!(before > 2000.0 && server.metric(PROVISIONAL).await - before <= 256.0);

    let whole = server.check(&scoring(SENTENCE), &format!("{long}It is long. ")).await.unwrap();
    assert_same_result(&call.finish().await.unwrap(), &whole);
}

#[tokio::test]
async fn a_token_takes_its_lowest_score_over_the_windows_of_the_prompt() {
    // Each character here is one token, so a window has room for 24 of the prompt's.
    let (prompt, answer) = ("ABCDEFGHJKLMNOPQRSUVWXYZZYXWVUSRQPONMLKJHGFEDCBAQX", "VWXYZ");
    let server = server(&[("window", "32")]).await;
    let scores = async |prompt: &str| -> Vec<_> {
        let tokens = server.check(&scoring(prompt), answer).await.unwrap().tokens;
        tokens.iter().map(|token| token.probability).collect()
    };
    let windows =
        [scores(&prompt[..24]).await, scores(&prompt[18..42]).await, scores(&prompt[26..]).await];
    for (token, score) in scores(prompt).await.into_iter().enumerate() {
        let lowest = windows.iter().map(|window| window[token]).fold(1.0, f32::min);
        assert!((score - lowest).abs() < 1e-5, "{score} is not the lowest of {windows:?}");
    }
}

#[tokio::test]
async fn past_the_cap_on_passes_coverage_is_partial() {
    let server = server(&[("window", "64"), ("max_pair_passes", "3")]).await;
    let long = SENTENCE.repeat(40);
    let report = server.check(&scoring(&long), SENTENCE).await.unwrap();
    assert_eq!(report.reason, "max_pair_passes leaves out the end of the prompt's evidence");
    assert_eq!((report.coverage(), report.settled_bytes), (Coverage::Partial, 27));

    let report = server.check(&scoring(SENTENCE), &long).await.unwrap();
    let reached = report.tokens.last().unwrap().end_byte;
    assert_eq!(report.reason, format!("max_pair_passes leaves out the answer from byte {reached}"));
    assert_eq!((report.scored_bytes, report.settled_bytes), (reached, reached));
    assert_eq!(server.metric(r#"answers_total{coverage="partial"}"#).await, 2.0);
    assert_eq!(server.metric("batch_tokens_sum").await, 6.0 * 64.0);

    let mut check = spanwatch();
    check.args([
        "check",
        "--text",
        "--threshold",
        "1",
        "--server",
        &server.grpc,
        "--answer",
        &long,
    ]);
    let text = stdout(check.output().unwrap());
    assert!(text.starts_with(&long) && text.contains("not fully checked: max_pair"), "{text}");
}
