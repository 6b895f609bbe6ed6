//! How well predictions match labels: Mu-SHROOM's figures, and RAGTruth's.

mod calibration;
mod conformal;
mod scores;

use std::iter::{Sum, zip};
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use calibration::{calibration_error, fit_calibration};
pub use conformal::{Guarantee, thinned};
pub use scores::{Scores, Suggestion};

use super::data::{Row, marks};
use crate::text::{CharacterScores, Offsets, Token, judge_sentences, sentences};

/// What a detector says of one answer, in code points.
#[derive(Clone, Debug)]
pub struct Prediction {
    pub spans: Vec<Range<usize>>,
    /// For each character.
    pub scores: Vec<f32>,
}

impl Prediction {
    /// Certain of `spans`, and of nothing else.
    pub fn marking(answer: &str, spans: Vec<Range<usize>>) -> Self {
        let scores = marks(&spans, answer.chars().count()).into_iter().map(f32::from).collect();
        Self { spans, scores }
    }

    /// With the spans that serving makes of these tokens.
    pub fn of_tokens(answer: &str, tokens: &[(Token, f32)], threshold: f32) -> Self {
        let flags =
            judge_sentences(answer, sentences(answer), tokens, threshold).flat_map(|it| it.flags);
        let spans = flags.map(|flag| flag.range.start.chars..flag.range.end.chars).collect();
        let ranges = tokens.iter().map(|(token, probability)| (token.bytes.clone(), *probability));
        Self { spans, scores: character_scores(answer, ranges) }
    }

    /// The answer is flagged at any threshold below this.
    pub fn peak(&self, answer: &str) -> f32 {
        peak(answer, &self.scores)
    }

    /// For each sentence, whether any of it is labelled, and its peak.
    pub fn by_sentence(&self, row: &Row) -> Vec<(bool, f32)> {
        let (labels, offsets) = (row.hard_labels(), Offsets::new(&row.answer));
        let sentence = |bytes: Range<usize>| {
            let own = offsets.chars(bytes.clone());
            let text = &row.answer[bytes];
            let mut words =
                zip(text.chars(), &labels[own.clone()]).filter(|it| it.0.is_alphanumeric());
            (words.any(|(_, &is_wrong)| is_wrong), peak(text, &self.scores[own]))
        };
        sentences(&row.answer).into_iter().map(sentence).collect()
    }
}

fn peak(text: &str, scores: &[f32]) -> f32 {
    let scores = zip(text.chars(), scores).filter(|(it, _)| it.is_alphanumeric());
    scores.map(|(_, &score)| score).fold(0.0, f32::max)
}

/// `tokens` are bytes of the whole answer, each with its probability.
pub fn character_scores(
    answer: &str,
    tokens: impl IntoIterator<Item = (Range<usize>, f32)>,
) -> Vec<f32> {
    CharacterScores::new(answer, &Offsets::new(answer), tokens).into_vec()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Confusion {
    pub hits: usize,
    pub false_alarms: usize,
    pub misses: usize,
    pub passes: usize,
}

impl Confusion {
    pub fn of(truth_and_flag: impl IntoIterator<Item = (bool, bool)>) -> Self {
        let mut counts = Self::default();
        for pair in truth_and_flag {
            *match pair {
                (true, true) => &mut counts.hits,
                (false, true) => &mut counts.false_alarms,
                (true, false) => &mut counts.misses,
                (false, false) => &mut counts.passes,
            } += 1;
        }
        counts
    }

    pub fn of_characters(row: &Row, prediction: &Prediction) -> Self {
        Self::of(zip(row.hard_labels(), marks(&prediction.spans, prediction.scores.len())))
    }

    pub fn rates(self) -> Rates {
        let Self { hits, false_alarms, misses, .. } = self;
        Rates {
            precision: share(hits, hits + false_alarms).unwrap_or(0.0),
            recall: share(hits, hits + misses).unwrap_or(0.0),
            f1: share(2 * hits, 2 * hits + false_alarms + misses).unwrap_or(0.0),
        }
    }

    /// `None` if nothing is clean.
    pub fn clean_flagged(self) -> Option<f64> {
        share(self.false_alarms, self.false_alarms + self.passes)
    }

    fn iou(self) -> f64 {
        share(self.hits, self.hits + self.false_alarms + self.misses).unwrap_or(1.0)
    }
}

impl Sum for Confusion {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            hits: sum.hits + part.hits,
            false_alarms: sum.false_alarms + part.false_alarms,
            misses: sum.misses + part.misses,
            passes: sum.passes + part.passes,
        })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
}

/// One answer's part in the figures.
#[derive(Clone, Copy)]
pub struct Grade {
    pub characters: Confusion,
    correlation: f64,
    peak: f32,
}

impl Grade {
    pub fn new(row: &Row, prediction: &Prediction) -> Self {
        let correlation = spearman(&row.soft_labels(), &prediction.scores);
        let peak = prediction.peak(&row.answer);
        Self { characters: Confusion::of_characters(row, prediction), correlation, peak }
    }

    pub fn is_clean(self) -> bool {
        self.characters.hits + self.characters.misses == 0
    }

    fn is_flagged(self) -> bool {
        self.characters.hits + self.characters.false_alarms > 0
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub rows: usize,
    /// These two are means over answers.
    pub iou: f64,
    pub correlation: f64,
    pub answers: Rates,
    pub characters: Rates,
    pub clean_flagged: Option<f64>,
    /// Of answers, by their highest score.
    pub auroc: Option<f64>,
}

impl Figures {
    pub fn new(grades: &[Grade]) -> Self {
        let answers = Confusion::of(grades.iter().map(|it| (!it.is_clean(), it.is_flagged())));
        Self {
            rows: grades.len(),
            iou: mean(grades.iter().map(|grade| grade.characters.iou())),
            correlation: mean(grades.iter().map(|grade| grade.correlation)),
            answers: answers.rates(),
            characters: grades.iter().map(|grade| grade.characters).sum::<Confusion>().rates(),
            clean_flagged: answers.clean_flagged(),
            auroc: Scores::new(grades.iter().map(|it| (!it.is_clean(), it.peak))).auroc(),
        }
    }
}

pub fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1) as f64;
    values.sum::<f64>() / count
}

/// As Mu-SHROOM's scorer has it: where a side is constant, 1 if both are and 0 if not.
fn spearman(labels: &[f32], scores: &[f32]) -> f64 {
    let is_constant = |values: &[f32]| {
        let rounded = |value: f32| (f64::from(value) * 1e8).round();
        values.windows(2).all(|pair| rounded(pair[0]) == rounded(pair[1]))
    };
    if is_constant(labels) || is_constant(scores) {
        return f64::from(is_constant(labels) && is_constant(scores));
    }
    let (labels, scores) = (centred_ranks(labels), centred_ranks(scores));
    let dot = |a: &[f64], b: &[f64]| zip(a, b).map(|(a, b)| a * b).sum::<f64>();
    dot(&labels, &scores) / (dot(&labels, &labels) * dot(&scores, &scores)).sqrt()
}

/// Equal values share the mean of their ranks.
fn centred_ranks(values: &[f32]) -> Vec<f64> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let rank = below as f64 + (tied.len() as f64 - values.len() as f64) / 2.0;
        tied.iter().for_each(|&index| ranks[index] = rank);
        below += tied.len();
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_correlation_shares_ranks_among_ties() {
        // Ranks 1.5, 1.5, 3, 4 against 1, 3, 2, 4.
        let expected = 3.0 / (4.5f64 * 5.0).sqrt();
        assert!((spearman(&[0.0, 0.0, 0.5, 1.0], &[0.1, 0.3, 0.2, 0.9]) - expected).abs() < 1e-12);
        assert_eq!(spearman(&[0.0, 0.0], &[1.0, 1.0]), 1.0);
        assert_eq!(spearman(&[0.0, 0.0], &[0.0, 1.0]), 0.0);
        assert_eq!(spearman(&[0.0, 1.0], &[0.2, 0.2]), 0.0);
    }

    #[test]
    fn answers_and_characters_are_counted_apart() {
        let grade = |truth: &[(usize, usize)], flags: &[(usize, usize)]| {
            let ranges = |pairs: &[(usize, usize)]| pairs.iter().map(|&(a, b)| a..b).collect();
            let spans = truth.iter().map(|&(start, end)| (start..end).into()).collect();
            let row = Row { answer: "桥".repeat(10), spans, ..Row::default() };
            Grade::new(&row, &Prediction::marking(&row.answer, ranges(flags)))
        };
        let figures = Figures::new(&[
            grade(&[(0, 4), (1, 2)], &[(2, 8)]),
            grade(&[(0, 4)], &[]),
            grade(&[], &[(0, 2)]),
            grade(&[], &[]),
        ]);
        assert_eq!(figures.iou, (0.25 + 1.0) / 4.0);
        assert_eq!((figures.answers.f1, figures.clean_flagged), (0.5, Some(0.5)));
        assert_eq!((figures.characters.precision, figures.characters.recall), (0.25, 0.25));
    }
}
