//! How often the kind and the evidence of a span are right.

use std::iter::zip;

use serde::Serialize;

use super::Outcome;
use crate::lab::data::{Label, Row};
use crate::lab::metrics::share;
use crate::proto::{self, Span};
use crate::text::SpanKind;

/// Over the labelled spans that a flag overlaps.
#[derive(Default, Serialize)]
pub struct Explanations {
    /// Those where both the label and the flag have a kind.
    pub kinds: Tally,
    /// The contradictions whose true value the prompt has word for word, and whose flag names
    /// evidence. That is right if it has the value.
    pub evidence: Tally,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub spans: usize,
    pub right: usize,
}

impl Explanations {
    pub fn new(rows: &[Row], outcomes: &[Outcome]) -> Self {
        let mut all = Self::default();
        for (row, outcome) in zip(rows, outcomes) {
            for (label, flag) in row.spans.iter().filter_map(|it| Some((it, flag_of(it, outcome)?)))
            {
                all.kinds.add(is_kind_right(label, flag));
                all.evidence.add(is_evidence_right(row, label, flag));
            }
        }
        all
    }
}

impl Tally {
    pub fn share(&self) -> Option<f64> {
        share(self.right, self.spans)
    }

    fn add(&mut self, is_right: Option<bool>) {
        self.spans += usize::from(is_right.is_some());
        self.right += usize::from(is_right == Some(true));
    }
}

/// The one that overlaps it most.
fn flag_of<'a>(label: &Label, outcome: &'a Outcome) -> Option<&'a Span> {
    let overlap = |flag: &&Span| {
        label.end.min(flag.end as usize).saturating_sub(label.start.max(flag.start as usize))
    };
    outcome.flags.iter().max_by_key(overlap).filter(|flag| overlap(flag) > 0)
}

fn is_kind_right(label: &Label, flag: &Span) -> Option<bool> {
    let said = match flag.kind() {
        proto::SpanKind::Unspecified => return None,
        proto::SpanKind::Contradicted => SpanKind::Contradicted,
        proto::SpanKind::Unsupported => SpanKind::Unsupported,
    };
    Some(label.kind? == said)
}

fn is_evidence_right(row: &Row, label: &Label, flag: &Span) -> Option<bool> {
    let has_truth = |text: &String| !label.truth_in(text).is_empty();
    let is_measurable = label.kind == Some(SpanKind::Contradicted)
        && row.context.iter().chain([&row.prompt]).any(has_truth);
    flag.evidence.as_ref().filter(|_| is_measurable).map(|evidence| has_truth(&evidence.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_found_spans_count_and_only_truths_that_the_prompt_has() {
        let label = |start, kind, truth: &str| Label {
            start,
            end: start + 2,
            kind: Some(kind),
            truth: Some(truth.into()),
        };
        let spans = vec![
            label(0, SpanKind::Contradicted, "1931"),
            label(3, SpanKind::Contradicted, "Lisbon"),
            label(6, SpanKind::Contradicted, "92 years"),
            label(9, SpanKind::Unsupported, "1931"),
            label(12, SpanKind::Contradicted, "1931"),
        ];
        let row = Row { prompt: "Built in 1931. In Lisbon.".into(), spans, ..Row::default() };
        let evidence = proto::Evidence { text: "Built in 1931.".into(), ..Default::default() };
        let kind = proto::SpanKind::Contradicted.into();
        let flag = Span { end: 11, kind, evidence: Some(evidence), ..Span::default() };
        let outcome = Outcome { flags: vec![flag], ..Outcome::unchecked(&row) };
        let Explanations { kinds, evidence } = Explanations::new(&[row], &[outcome]);
        assert_eq!([kinds.right, kinds.spans, evidence.right, evidence.spans], [3, 4, 1, 2]);
    }
}
