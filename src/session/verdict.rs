//! What is kept of an answer for the log: offsets and scores, and none of its text.

use std::ops::Range;

use crate::proto::Coverage;

/// Collectors split or drop long lines.
const MAX_LISTED_SPANS: usize = 100;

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

impl Verdict {
    pub fn rounded_risk(&self) -> Option<f64> {
        self.risk.map(|risk| (f64::from(risk) * 1e4).round() / 1e4)
    }

    /// Such as `13..17,40..52`.
    pub fn listed_spans(&self) -> String {
        let spans = self.spans.iter().take(MAX_LISTED_SPANS);
        spans.map(|span| format!("{span:?}")).collect::<Vec<_>>().join(",")
    }
}
