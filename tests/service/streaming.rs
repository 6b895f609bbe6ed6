//! What reports say, and what they cost.

use spanwatch::proto::{Coverage, Start, VerifyRequest};
use spanwatch::{Settings, Verifier};
use tokio_stream::StreamExt;

use crate::support::{Server, Tiny, assert_same_result, scoring, words};

const SENTENCE: &str = "the bridge in a day in 1931 a bridge. ";

#[tokio::test]
async fn a_late_update_costs_what_an_early_one_does() {
    let server = Server::tiny(&[("prefix_caching", "false")]).await;
    let mut call = server.call(&scoring(&"a ".repeat(600))).await;
    call.exchange(SENTENCE).await;
    let prompt_tokens = server.metric(r#"model_tokens_total{purpose="prompt"}"#).await;
    assert_eq!(prompt_tokens, 600.0 + 2.0 * 43.0, "43 windows");
    let cache_bytes = server.metric("cache_used_bytes").await;

    let mut costs_of_a_sentence = async |sentences_before: usize| {
        call.exchange(&SENTENCE.repeat(sentences_before)).await;
        let mut costs = Vec::new();
        for word in words(SENTENCE) {
            let before = server.metric("batch_tokens_sum").await;
            call.exchange(word).await;
            costs.push(server.metric("batch_tokens_sum").await - before);
        }
        costs
    };
    let early = costs_of_a_sentence(0).await;
    assert_eq!(early, [1.0, 2.0, 3.0, 4.0, 8.0, 9.0, 11.0, 12.0, 14.0]);
    assert_eq!(costs_of_a_sentence(290).await, early);

    assert_eq!(server.metric("cache_used_bytes").await, cache_bytes);
    assert!(call.finish().await.unwrap().tokens.len() > 4000);
    assert_eq!(server.metric(r#"model_tokens_total{purpose="prompt"}"#).await, prompt_tokens);
}

#[tokio::test]
async fn every_chunk_is_answered_and_a_sentence_settles_with_the_next_character() {
    let server = Server::tiny(&[]).await;
    let mut call = server.call(&scoring("")).await;
    for (chunk, scored, settled) in [
        ("", 0, 0),
        ("It costs 1,", 8, 0),
        ("", 8, 0),
        ("000", 8, 0),
        (" euros.", 14, 0),
        (" ", 21, 21),
        ("大桥全长15", 34, 21),
    ] {
        let report = call.exchange(chunk).await;
        assert_eq!((report.scored_bytes, report.settled_bytes), (scored, settled), "{chunk:?}");
    }
    assert_eq!(call.finish().await.unwrap().settled_bytes, 36);
}

#[tokio::test]
async fn settled_only_scores_each_token_once() {
    let server = Server::tiny(&[]).await;
    let mut start = scoring("");
    start.settled_only = true;
    let mut call = server.call(&start).await;
    for word in words(&SENTENCE.repeat(3)) {
        let report = call.exchange(word).await;
        assert_eq!(report.scored_bytes, report.settled_bytes);
    }
    let tokens = call.finish().await.unwrap().tokens.len();
    assert_eq!(server.metric("batch_tokens_sum").await, 2.0 + tokens as f64);
}

#[tokio::test]
async fn reports_follow_the_options_in_start() {
    let server = Server::tiny(&[]).await;
    let mut start = Start::new("Why?");
    (start.model, start.request_id) = ("tiny".into(), "id-7".into());
    start.threshold = Some(0.0);
    let report = server.check(&start, "One two.").await.unwrap();
    assert_eq!((&*report.model, &*report.request_id), ("tiny", "id-7"));
    assert_eq!((report.spans[0].text.as_str(), report.tokens.len()), ("One two", 0));
    start.threshold = Some(1.0);
    let strict = server.check(&start, "One two.").await.unwrap();
    assert_eq!((strict.spans.len(), strict.risk), (0, report.risk));
}

#[tokio::test]
async fn context_is_read_before_the_prompt_and_opens_the_book() {
    let server = Server::tiny(&[]).await;
    let mut start = scoring("Why?");
    start.context = vec!["one".into(), String::new(), "two".into()];
    let report = server.check(&start, SENTENCE).await.unwrap();
    let joined = server.check(&scoring("one\n\ntwo\n\nWhy?"), SENTENCE).await.unwrap();
    assert_same_result(&report, &joined);
    assert!(!report.closed_book && joined.closed_book);
    for (bytes, closed_book) in [(299, true), (300, false)] {
        let report = server.check(&Start::new("a".repeat(bytes)), "").await.unwrap();
        assert_eq!(report.closed_book, closed_book);
    }
}

#[tokio::test]
async fn text_unknown_to_the_tokenizer_never_has_full_coverage() {
    let server = Server::tiny(&[]).await;
    let half_known = format!("{SENTENCE}ᎣᏏᏲ ᏙᎯᏧ");
    let closing_emoji = format!("{SENTENCE}🔭");
    for (prompt, answer, coverage, reason) in [
        ("a", "ᎣᏏᏲ ᏙᎯᏧ", Coverage::None, "the answer"),
        ("a", "🔭🔭", Coverage::None, "the answer"),
        ("a", &half_known, Coverage::Partial, "the sentence at byte 37"),
        ("ᎣᏏᏲ", SENTENCE, Coverage::Partial, "the prompt"),
        ("a", &closing_emoji, Coverage::Full, ""),
    ] {
        let report = server.check(&Start::new(prompt), answer).await.unwrap();
        assert_eq!(report.coverage(), coverage, "{answer}");
        assert_eq!(report.reason.split(" is mostly unknown").next(), Some(reason));
    }
    for (coverage, count) in [("none", 2.0), ("partial", 2.0), ("full", 1.0)] {
        assert_eq!(server.metric(&format!("answers_total{{coverage=\"{coverage}\"")).await, count);
    }
}

#[tokio::test]
async fn the_library_gives_what_the_server_gives() {
    let (server, model) = (Server::tiny(&[]).await, Tiny::new());
    let toml = format!("model = '{}'\ndevice = 'cpu'", model.path().display());
    let verifier = Verifier::load(Settings::from_toml(&toml).unwrap()).await.unwrap();
    let chunks = words(SENTENCE).map(VerifyRequest::chunk);
    let requests = [VerifyRequest::start(scoring("a"))].into_iter().chain(chunks);
    let reports: Vec<_> = verifier.verify(tokio_stream::iter(requests)).collect().await;
    let last = reports.last().unwrap().as_ref().unwrap();
    assert_same_result(last, &server.check(&scoring("a"), SENTENCE).await.unwrap());
}
