//! An answer and its labels while it is being written and edited. Offsets are in bytes.

use std::cmp::Reverse;
use std::ops::Range;

use super::facts;
use crate::lab::data::{Label, Row, merged};
use crate::text::{Offsets, SpanKind};

#[derive(Default)]
pub struct Answer {
    pub text: String,
    wrong: Vec<(Range<usize>, Fault)>,
}

/// What is known of why a stretch is wrong.
#[derive(Clone, PartialEq)]
pub struct Fault {
    kind: Option<SpanKind>,
    truth: Option<String>,
}

impl Fault {
    pub const CONTRADICTED: Self = Self { kind: Some(SpanKind::Contradicted), truth: None };
    pub const UNSUPPORTED: Self = Self { kind: Some(SpanKind::Unsupported), truth: None };

    pub fn contradicts(truth: &str) -> Self {
        Self { kind: Some(SpanKind::Contradicted), truth: Some(truth.into()) }
    }
}

impl From<&Row> for Answer {
    fn from(row: &Row) -> Self {
        let offsets = Offsets::new(&row.answer);
        let wrong = row.spans.iter().cloned().map(|Label { start, end, kind, truth }| {
            (offsets.at(start).bytes..offsets.at(end).bytes, Fault { kind, truth })
        });
        Self { text: row.answer.clone(), wrong: wrong.collect() }
    }
}

impl Answer {
    pub fn faithful(text: &str) -> Self {
        Self { text: text.into(), wrong: Vec::new() }
    }

    pub fn push(&mut self, text: &str, fault: Option<Fault>) {
        let start = self.text.len();
        self.text.push_str(text);
        self.wrong.extend(fault.map(|fault| (start..self.text.len(), fault)));
    }

    pub fn begin_sentence(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with(['。', '！', '？']) {
            self.text.push(' ');
        }
    }

    /// Labels move along with their text.
    pub fn replace(&mut self, old: &str, new: &str, fault: Option<Fault>) {
        for found in facts::occurrences(&self.text, old).into_iter().rev() {
            self.text.replace_range(found.clone(), new);
            let end = found.start + new.len();
            let moved = |offset: usize, if_inside| match offset {
                _ if offset <= found.start => offset,
                _ if offset < found.end => if_inside,
                _ => offset - found.end + end,
            };
            for (span, _) in &mut self.wrong {
                *span = moved(span.start, found.start)..moved(span.end, end);
            }
            self.wrong.extend(fault.clone().map(|fault| (found.start..end, fault)));
        }
    }

    pub fn truths(&mut self) -> impl Iterator<Item = &mut String> {
        self.wrong.iter_mut().filter_map(|(_, fault)| fault.truth.as_mut())
    }

    /// Stretches that are joined get the kind of the longest, and its truth if it covers the rest.
    pub fn labels(&self) -> Vec<Label> {
        let offsets = Offsets::new(&self.text);
        let joined = merged(self.wrong.iter().map(|(span, _)| span.clone()).collect());
        let labels = joined.into_iter().filter_map(|whole| {
            let parts = self.wrong.iter().filter(|(span, _)| whole.contains(&span.start));
            let (longest, fault) = parts.min_by_key(|(span, _)| Reverse(span.len()))?;
            let truth = fault.truth.clone().filter(|_| *longest == whole);
            Some(Label { kind: fault.kind, truth, ..offsets.chars(whole).into() })
        });
        labels.collect()
    }
}
