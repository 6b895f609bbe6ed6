//! The sentence cutter keeps the promises that settled spans rest on.

#![no_main]

mod text;

use spanwatch::fuzzing::{sentences, stable_prefix};
use text::Text;

// Stated again, since detectors are trained on them and no change may pass unseen.
const MIN_BYTES: usize = 16;
const SOFT_MAX_BYTES: usize = 320;
const HARD_MAX_BYTES: usize = 400;
const WHITESPACE: [char; 4] = [' ', '\t', '\r', '\n'];

libfuzzer_sys::fuzz_target!(|input: (u16, Text)| {
    let (place, Text(text)) = input;
    let received = &text[..text.floor_char_boundary(usize::from(place) % (text.len() + 1))];
    assert_sentences_tile(&text);
    assert_more_text_revises_nothing(received, &text);
});

fn assert_sentences_tile(text: &str) {
    let mut end = 0;
    for bytes in sentences(text) {
        assert_eq!(bytes.start, end, "a sentence starts where the one before ends");
        end = bytes.end;
        let (start, sentence, rest) = (bytes.start, &text[bytes], &text[end..]);
        assert!(!sentence.is_empty() || text.is_empty(), "a sentence is empty");
        for (size, next) in sentence.char_indices() {
            let must_end = must_end(&text[..start + size], size, next);
            assert!(!must_end, "{sentence:?} should end at {size}");
        }
        if let Some(next) = rest.chars().next() {
            let must_end = must_end(&text[..end], sentence.len(), next);
            assert!(must_end, "{sentence:?} should go on with {next:?}");
        }
    }
    assert_eq!(end, text.len(), "the sentences leave out the end");
}

/// The rule, told from all text so far where the cutter keeps a state. The open sentence is its last
/// `size` bytes, and a cut at the hard limit may have parted that from its stop.
fn must_end(text: &str, size: usize, next: char) -> bool {
    let has_stop = || {
        let unclosed = text.trim_end_matches(['"', '\'', ')', ']', '”', '’', '»', '*']);
        unclosed.ends_with(['.', '!', '?', '…', '؟', '।', '۔'])
    };
    match size {
        ..MIN_BYTES => false,
        HARD_MAX_BYTES.. => true,
        _ if text.ends_with(['。', '！', '？']) || next == '\n' => true,
        _ => WHITESPACE.contains(&next) && (size >= SOFT_MAX_BYTES || has_stop()),
    }
}

fn assert_more_text_revises_nothing(received: &str, text: &str) {
    let (so_far, all) = (sentences(received), sentences(text));
    let (open, closed) = so_far.split_last().expect("any text has a sentence");
    assert!(all.starts_with(closed), "more text moved a cut");
    let grown = &all[closed.len()];
    assert!(grown.end >= open.end, "more text added a cut to what had been received");

    let (open, grown) = (&text[open.clone()], &text[grown.clone()]);
    let stable = stable_prefix(open);
    assert!(open.starts_with(stable) && !stable.ends_with(WHITESPACE));
    assert!(stable_prefix(grown).starts_with(stable), "more text shrank the stable prefix");
    let left_out = open[stable.len()..].trim_start_matches(WHITESPACE);
    assert!(!left_out.contains(WHITESPACE), "the stable prefix leaves out a finished word");
}
