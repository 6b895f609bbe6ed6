//! What a pair model reads when it is given passages.

use std::fs;

use spanwatch::proto::{LoadModelRequest, Start};
use tonic::Code;

use crate::support::{Hub, Server, Tiny, assert_same_result, fixture, scoring};

const ANSWER: &str = "It opened in 1947.";

fn folder(files: &[(&str, &str)]) -> Tiny {
    let folder = Tiny::empty();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn with_passages(question: &str, language: &str) -> Start {
    let mut start = scoring(question);
    start.context = vec!["One.".into(), "Two.".into()];
    start.language = language.into();
    start
}

/// A prompt without passages goes in as it is, so it shows what the model must have read.
async fn assert_reads(server: &Server, start: Start, prompt: &str) {
    let expected = server.check(&scoring(prompt), ANSWER).await.unwrap();
    assert_same_result(&server.check(&start, ANSWER).await.unwrap(), &expected);
}

#[tokio::test]
async fn the_language_and_the_question_pick_the_template() {
    let templates = folder(&[
        ("qa_prompt_en.txt", "Q: ${question}\nFrom ${num_passages}:\n${context}\nA:"),
        ("summary_prompt_en.txt", "Shorten:\n${text}"),
        ("QA_prompt_DE.txt", "\u{feff}F: $question\r\n$context\r\n"),
        ("qa_prompt_cn.txt", "${context}|${question}"),
        ("notes.txt", "$"),
    ]);
    let settings = [("templates", &templates.source()[..]), ("max_prompt_bytes", "1000")];
    let server = Server::of(&fixture("modernbert"), &settings).await;
    let english = "Q: When?\nFrom 2:\npassage 1: One.\npassage 2: Two.\nA:";
    for (question, language, prompt) in [
        ("When?", "", english),
        ("When?", "sv", english),
        ("", "en-GB", "Shorten:\npassage 1: One.\npassage 2: Two."),
        ("Wann?", "de_AT", "F: Wann?\nPassage 1: One.\nPassage 2: Two.\n"),
        ("", "de", "F: \nPassage 1: One.\nPassage 2: Two.\n"),
        ("?", "zh", "段落 1: One.\n段落 2: Two.|?"),
    ] {
        assert_reads(&server, with_passages(question, language), prompt).await;
    }

    let mut flood = with_passages("", "");
    flood.context.resize(10_000, String::new());
    let refusal = server.check(&flood, ANSWER).await.unwrap_err();
    assert!(refusal.code() == Code::OutOfRange && refusal.message().contains("max_prompt_bytes"));

    let mut german = LoadModelRequest::new("", fixture("modernbert"));
    (german.templates, german.template_language) = (templates.source(), "de".into());
    server.load(german).await.unwrap();
    assert_reads(&server, with_passages("?", ""), "F: ?\nPassage 1: One.\nPassage 2: Two.\n").await;
}

#[tokio::test]
async fn templates_that_cannot_be_used_are_refused() {
    let (server, incremental) = (Server::tiny(&[]).await, Tiny::new());
    let pair = fixture("modernbert");
    for (source, file, text, cause) in [
        (&pair, "qa_prompt_de.txt", "${context}", "has no qa_prompt_en.txt"),
        (&pair, "qa_prompt_en.txt", "${context} ${answer}", "qa_prompt_en.txt: \"${answer}\""),
        (&pair, "qa_prompt_en.txt", "${question}", "needs ${context}"),
        (&incremental.source(), "qa_prompt_en.txt", "${context}", "only pair models"),
    ] {
        let (templates, mut request) = (folder(&[(file, text)]), LoadModelRequest::new("", source));
        request.templates = templates.source();
        let refusal = server.load(request).await.unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_lettucedetect_model_warns_once_of_passages_without_a_template() {
    let hub = Hub::start().await;
    hub.push(&fixture("modernbert"));
    let mut command = hub.spanwatch();
    command.env("SPANWATCH_MODEL", "KRLabsOrg/tiny");
    let server = Server::start(command, "ready").await;

    let warnings = || server.log().matches("prompt templates").count();
    server.check(&scoring("When?"), ANSWER).await.unwrap();
    assert_eq!(warnings(), 0);
    for _ in 0..2 {
        assert_reads(&server, with_passages("When?", ""), "One.\n\nTwo.\n\nWhen?").await;
    }
    // The log is in order, so the warnings are there once the five verdicts are.
    server.until(async || server.log().matches("verdict").count() == 5).await;
    assert_eq!(warnings(), 1);
}
