//! Sentences, tokens, offsets and spans. No tensors and no async.
//!
//! Detectors are trained on exactly these rules, so changing one means retraining them.

mod fences;
mod judged;
mod kind;
mod language;
mod layout;
mod legibility;
mod offsets;
mod prompt;
mod provisional;
mod sentences;
mod spans;
mod template;
mod think;
mod tokenizer;

pub use fences::Fences;
pub use judged::{JudgedSentence, judge_sentences};
pub use kind::SpanKind;
pub use language::Language;
pub use layout::{
    AnswerWindow, Example, Frame, IncrementalLayout, Layout, PageBlock, Pager, PairLayout, Plan,
    Target, Windows,
};
pub use legibility::Legibility;
pub use offsets::{Offset, Offsets};
pub use prompt::{Prompt, PromptText};
pub use provisional::ProvisionalFlags;
pub use sentences::{Cutter, is_word_boundary, sentences, stable_prefix, words};
pub use spans::{CharacterScores, Flag};
pub use template::Template;
pub use think::{Piece, ThinkTags};
pub use tokenizer::{Token, TokenizeError, Tokenizer};
