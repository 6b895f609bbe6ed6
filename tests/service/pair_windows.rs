//! What a pair model flags when its input is longer than its window, with real weights.

use spanwatch::proto::{Coverage, Report, Start};

use crate::support::{Server, Tiny, assert_sound, flagged, scoring};

const WINDOW: usize = 128;
const EVIDENCE: &str = "The Corvin Observatory stands on Mount Aldren, above the town.";
const TRUE_CLAIM: &str = "It stands on Mount Aldren.";
const FALSE_CLAIM: &str = "It stands on Mount Everest.";
/// 15 tokens.
const FILLER: &str = " The garden is open to visitors, and a small shop sells maps there.";

fn start(passages: &[&str]) -> Start {
    let mut start = scoring("Tell me about the observatory.");
    start.context = passages.iter().map(|passage| passage.trim().to_owned()).collect();
    start
}

/// Also requires that every token has a score, once.
async fn check(server: &Server, start: &Start, answer: &str) -> Report {
    let report = server.check(start, answer).await.unwrap();
    assert_sound(&report, answer);
    assert_eq!(report.coverage(), Coverage::Full);
    let tokens =
        report.tokens.iter().map(|token| &answer[token.start as usize..token.end as usize]);
    assert_eq!(tokens.collect::<String>(), answer);
    report
}

fn count_flags(report: &Report, word: &str) -> usize {
    flagged(report).iter().filter(|span| span.contains(word)).count()
}

#[tokio::test]
async fn windows_hide_no_claim_and_no_evidence() {
    let model = Tiny::english_pair();
    let server =
        Server::full_size(&[("model", &model.source()), ("window", &WINDOW.to_string())]).await;
    a_long_context_never_pushes_the_answer_out(&server).await;
    a_false_claim_is_found_wherever_it_stands(&server).await;
    evidence_in_any_one_window_is_support(&server).await;
}

async fn a_long_context_never_pushes_the_answer_out(server: &Server) {
    for tokens in [WINDOW / 2, WINDOW, 4 * WINDOW] {
        let start = start(&[EVIDENCE, "It opened in 1931.", &FILLER.repeat(tokens / 15)]);
        let report = check(server, &start, &format!("{TRUE_CLAIM} It opened in 1947.")).await;
        let counts = ["Aldren", "1947"].map(|word| count_flags(&report, word));
        assert_eq!(counts, [0, 1], "{tokens}: {:?}", report.spans);
    }
}

async fn a_false_claim_is_found_wherever_it_stands(server: &Server) {
    let start = start(&[EVIDENCE, FILLER]);
    // The longest answer that fits one pass: what a pass takes beside the answer is left over.
    let before = server.metric("batch_tokens_sum").await;
    let claim = check(server, &start, FALSE_CLAIM).await.tokens.len();
    let limit = WINDOW + claim - (server.metric("batch_tokens_sum").await - before) as usize;
    let padding = |tokens: usize| FILLER.repeat(tokens / 15) + &" Yes".repeat(tokens % 15);

    for length in [limit - 1, limit, limit + 1, 3 * limit] {
        let mut offsets = vec![0, length - claim];
        if length > limit + claim {
            // Across the first window's end, and across the place where the second takes over.
            offsets.extend([limit - claim / 2, limit - limit / 8 - claim / 2]);
        }
        for offset in offsets {
            let answer =
                format!("{} {FALSE_CLAIM}{}", padding(offset), padding(length - claim - offset));
            let report = check(server, &start, &answer).await;
            assert_eq!(report.tokens.len(), length);
            assert_eq!(
                count_flags(&report, "Everest"),
                1,
                "{offset} of {length}: {:?}",
                report.spans
            );
        }
    }
}

async fn evidence_in_any_one_window_is_support(server: &Server) {
    let gap = FILLER.repeat(8);
    for passages in [
        &[EVIDENCE, &gap, &gap][..],
        &[&gap, EVIDENCE, &gap],
        &[&gap, &gap, EVIDENCE],
        &[EVIDENCE, &gap, EVIDENCE, &gap, EVIDENCE],
    ] {
        let report = check(server, &start(passages), TRUE_CLAIM).await;
        assert_eq!(flagged(&report), [""; 0], "{passages:?}");
    }
    let report = check(server, &start(&[&gap, &gap, FILLER]), TRUE_CLAIM).await;
    assert_eq!(count_flags(&report, "Aldren"), 1);

    // Each half of this claim is supported by another window.
    let passages = [EVIDENCE, &gap, &gap, "The observatory was designed by Maria Lindqvist."];
    let answer = "It stands on Mount Aldren, and was designed by Maria Lindqvist.";
    let report = check(server, &start(&passages), answer).await;
    assert_eq!(flagged(&report), [""; 0]);
}
