//! What is kept of an answer for the log: offsets and scores, and none of its text.

use std::ops::Range;

use crate::proto::Coverage;

/// It covers only what has settled, so it also holds for a call that ends early.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub request_id: String,
    pub model: String,
    pub model_digest: String,
    pub closed_book: bool,
    pub answer_bytes: usize,
    pub settled_bytes: usize,
    /// `None` until there is settled text, or the answer is complete.
    pub risk: Option<f32>,
    pub coverage: Option<Coverage>,
    /// In code points.
    pub spans: Vec<Range<u32>>,
}
