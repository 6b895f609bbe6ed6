//! What a real detector flags, on the inputs that trip up streaming checkers.

use std::path::Path;
use std::process::Command;

use futures::future::join_all;
use spanwatch::proto::Coverage;

use crate::support::{
    BASE, Server, assert_same_result, assert_sound, flagged, scoring, stdout, words,
};

const MUSEUM: &str = "The Harbour Museum is in Rotterdam. It opened in 1889 and has 40 rooms.";

/// They share a server, since loading it takes longer than any of them.
#[tokio::test]
async fn streams_are_flagged_as_whole_answers_are() {
    let server = Server::full_size(&[("model", BASE)]).await;
    a_word_cut_anywhere_is_still_one_word(&server).await;
    streams_with_opposite_evidence_never_mix(&server).await;
    a_flag_shows_before_its_sentence_ends_and_counts_from_the_answers_start(&server).await;
    both_kinds_of_offset_survive_characters_of_many_bytes(&server).await;
    odd_text_is_valid_as_prompt_and_as_answer(&server).await;
}

async fn a_word_cut_anywhere_is_still_one_word(server: &Server) {
    let answer = "The museum is in Amsterdam. It opened in 1950.";
    let whole = server.check(&scoring(MUSEUM), answer).await.unwrap();
    assert_eq!(flagged(&whole), ["Amsterdam", "1950"]);
    for cut in 1..answer.len() {
        let mut call = server.call(&scoring(MUSEUM)).await;
        call.exchange(&answer[..cut]).await;
        call.exchange(&answer[cut..]).await;
        assert_same_result(&call.finish().await.unwrap(), &whole);
    }
}

async fn streams_with_opposite_evidence_never_mix(server: &Server) {
    let answer = "The museum has 40 rooms. It opened in 1889.";
    let (agrees, differs) = (scoring(MUSEUM), scoring(&MUSEUM.replace("1889", "1950")));
    let clean = server.check(&agrees, answer).await.unwrap();
    let wrong = server.check(&differs, answer).await.unwrap();
    assert_eq!((flagged(&clean), flagged(&wrong)), (vec![], vec!["1889"]));

    let (mut first, mut second) = (server.call(&agrees).await, server.call(&differs).await);
    for word in words(answer) {
        tokio::join!(first.exchange(word), second.exchange(word));
    }
    assert_same_result(&first.finish().await.unwrap(), &clean);
    // The third stream takes over the first one's cache.
    let mut third = server.call(&differs).await;
    third.send(answer);
    assert_same_result(&third.finish().await.unwrap(), &wrong);
    assert_same_result(&second.finish().await.unwrap(), &wrong);
}

async fn a_flag_shows_before_its_sentence_ends_and_counts_from_the_answers_start(server: &Server) {
    let mut call = server.call(&scoring(MUSEUM)).await;
    let early =
        call.exchange("The museum is in Rotterdam. It has 40 rooms. It opened in 1950 ").await;
    let later = call.exchange("in Rotterdam. ").await;
    for (report, settled) in [(early, false), (later, true)] {
        let [span] = &report.spans[..] else { panic!("{:?}", report.spans) };
        assert_eq!((span.start, span.end, span.settled), (58, 62, settled));
    }
}

async fn both_kinds_of_offset_survive_characters_of_many_bytes(server: &Server) {
    let answer = "→ 🏛️ 港 Cafe\u{301}: it was designed by Rene\u{301} 李→🦊 Okonkwo in 1750.";
    let mut call = server.call(&scoring(MUSEUM)).await;
    for character in answer.chars() {
        call.exchange(&character.to_string()).await;
    }
    let report = call.finish().await.unwrap();
    let name = report.spans.iter().find(|span| span.text.contains("Rene\u{301} 李→🦊 Okonkwo"));
    assert!(name.is_some_and(|span| span.end_byte > span.end), "{:?}", report.spans);
    assert_same_result(&report, &server.check(&scoring(MUSEUM), answer).await.unwrap());
}

#[tokio::test]
async fn prompts_of_8_128_and_600_tokens_share_a_batch() {
    let server = Server::full_size(&[("step_tokens", "2048")]).await;
    let starts = [1, 16, 75].map(|times| scoring(&"The museum has 40 quiet rooms. ".repeat(times)));
    let check = async |start| server.check(start, "It has 45 rooms.").await.unwrap();
    // The others queue up behind the longest.
    let together = join_all([2, 2, 1, 0].map(|index| check(&starts[index]))).await;
    assert!(server.metric("batch_streams_sum").await > server.metric("batch_streams_count").await);
    for (start, report) in starts.iter().rev().zip(&together[1..]) {
        assert_same_result(report, &check(start).await);
    }
}

async fn odd_text_is_valid_as_prompt_and_as_answer(server: &Server) {
    let unbroken = "spanwatch".repeat(556);
    for text in [
        "",
        " \r\n\t",
        "Tours 👨‍👩‍👧 run on Fridays 🔭",
        "Cafe\u{301} Z\u{338}\u{321}algo",
        "\u{202b}افتتح المتحف عام 1999. המוזיאון נפתח",
        "before </s> <s> <pad> <mask> after",
        "nul \0 and \u{feff} mark",
        &unbroken,
    ] {
        let report = server.check(&scoring(text), text).await.unwrap();
        assert_sound(&report, text);
        assert!(report.done && report.coverage() == Coverage::Full, "{text:?}: {}", report.reason);
    }
    let cherokee = server.check(&scoring(MUSEUM), "ᎣᏏᏲ ᏙᎯᏧ ᏩᏙ").await.unwrap();
    assert_eq!(cherokee.coverage(), Coverage::None);
}

#[tokio::test]
async fn the_cache_holds_the_longest_prompt_and_costs_memory_only_while_used() {
    let server = Server::full_size(&[("prefix_caching", "false")]).await;
    let refusal = server.check(&scoring(&"a ".repeat(32_769)), "").await.unwrap_err();
    assert!(refusal.message().contains("32768 tokens"), "{refusal}");
    let idle_mib = server.memory_mib("VmRSS");
    assert!(idle_mib < 2000, "{idle_mib} MiB");

    let call = server.call(&scoring(&"a ".repeat(32_768))).await;
    server.await_metric("model_tokens_total", |tokens| tokens > 3000.0).await;
    let report = server.check(&scoring(MUSEUM), "It opened in 1950.").await.unwrap();
    assert_eq!(flagged(&report), ["1950"]);
    let busy_mib = server.memory_mib("VmRSS");

    drop(call);
    server.await_no_cache_in_use().await;
    server.check(&scoring(""), "Fine.").await.unwrap();
    assert!(server.metric("model_tokens_total").await < 16_000.0, "the prompt was not dropped");
    assert!(server.memory_mib("VmRSS") + 150 < busy_mib);
}

#[tokio::test]
async fn the_python_example_prints_the_wrong_facts() {
    let server = Server::full_size(&[]).await;
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new("python3");
    python.arg(root.join("examples/client.py")).arg(&server.grpc);
    let printed = stdout(python.env("PYTHONPATH", root.join(".deps/python")).output().unwrap());
    assert!(printed.contains("provisional '1947'"), "{printed}");
    assert!(printed.lines().last().unwrap().starts_with("final '1947'"), "{printed}");
}
