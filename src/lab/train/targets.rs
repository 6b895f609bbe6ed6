//! From an answer's labelled spans to what each of its tokens is to learn.

use super::Recipe;
use super::recipe::Labels;
use crate::lab::data::{Label, Row};
use crate::text::{Offsets, Target, Token};

/// A prompt's text, and its tokens with their bytes in that.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub text: &'a str,
    pub tokens: &'a [Token],
}

pub struct Labeller<'a> {
    row: &'a Row,
    positive_weight: f32,
    offsets: Offsets,
    /// For each character.
    labels: Vec<f32>,
    /// For each of the row's spans, its share of the full weight, and the tokens of its truth.
    spans: Vec<(f32, Vec<usize>)>,
}

impl<'a> Labeller<'a> {
    pub fn new(row: &'a Row, recipe: &Recipe, evidence: Evidence) -> Self {
        let labels = match recipe.labels {
            Labels::Soft => row.soft_labels(),
            Labels::Hard => row.hard_labels().into_iter().map(f32::from).collect(),
        };
        let span = |label: &Label| {
            let length = label.range().len().max(1) as f32;
            let share = recipe.span_characters.map_or(1.0, |most| f32::from(most.get()) / length);
            let truth = label.truth_in(evidence.text).into_iter();
            (
                share.min(1.0),
                truth.flat_map(|bytes| Token::touching(evidence.tokens, &bytes)).collect(),
            )
        };
        let (offsets, spans) = (Offsets::new(&row.answer), row.spans.iter().map(span).collect());
        Self { row, positive_weight: recipe.positive_weight, offsets, labels, spans }
    }

    /// A token takes the highest label of its characters, apart from the space before it.
    pub fn target(&self, Token { bytes, .. }: &Token) -> Target {
        let has_space = bytes.len() > 1 && self.row.answer.as_bytes()[bytes.start] == b' ';
        let own = self.offsets.chars(bytes.start + usize::from(has_space)..bytes.end);
        let label = self.labels[own.clone()].iter().copied().fold(0.0, f32::max);
        let weight = 1.0 + (self.positive_weight - 1.0) * label;
        let mut spans = self.row.spans.iter().zip(&self.spans);
        match spans.find(|(span, _)| span.start < own.end && own.start < span.end) {
            Some((span, (share, truth))) => Target {
                index: 0,
                label,
                weight: weight * share,
                kind: span.kind,
                truth: truth.clone(),
            },
            None => Target { label, weight, ..Target::default() },
        }
    }
}
