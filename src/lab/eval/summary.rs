//! The figures of a run, for programs and for people.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::{once, zip};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::explanations::Explanations;
use super::live::Liveness;
use super::{Outcome, answer_scores};
use crate::lab::data::{MODEL_LABELS, Row};
use crate::lab::metrics::{
    Confusion, Figures, Grade, Rates, Suggestion, calibration_error, mean, share,
};
use crate::stats::{Proportion, Weights};

pub const COLUMNS: [&str; 12] = [
    "",
    "Rows",
    "IoU",
    "ρ",
    "Answer P",
    "R",
    "F1",
    "Character P",
    "R",
    "F1",
    "Clean flagged",
    "AUROC",
];

#[derive(Serialize)]
pub struct Summary {
    pub detector: Results,
    mark_all: Results,
    judge: Option<Results>,
    stream: Option<Liveness>,
    suggestion: Option<Suggestion>,
    enforce: Blocked,
    /// Of sentences, by their highest score.
    calibration_error: Option<f64>,
    explanations: Explanations,
    /// Only if the rows' weights differ.
    weighted: Option<Weighted>,
    model_labelled_rows: usize,
}

/// Rates over answers, for the traffic that the rows were sampled from.
#[derive(Serialize)]
struct Weighted {
    precision: Option<Proportion>,
    recall: Option<Proportion>,
    clean_flagged: Option<Proportion>,
}

impl Weighted {
    fn new(rows: &[Row], outcomes: &[Outcome]) -> Option<Self> {
        let weights = |is_wrong: bool, is_flagged: bool| -> Weights {
            let own = zip(rows, outcomes).filter(|(row, it)| {
                row.ranges().is_empty() != is_wrong && it.prediction.spans.is_empty() != is_flagged
            });
            own.map(|(row, _)| Weights::one(row.weight())).sum()
        };
        rows.iter().any(|row| row.weight() != rows[0].weight()).then(|| Self {
            precision: Proportion::new(weights(true, true), weights(false, true)),
            recall: Proportion::new(weights(true, true), weights(true, false)),
            clean_flagged: Proportion::new(weights(false, true), weights(false, false)),
        })
    }
}

/// The shares of answers that the policy `enforce` would block at its defaults.
#[derive(Serialize)]
struct Blocked {
    clean: Option<f64>,
    wrong: Option<f64>,
}

#[derive(Serialize)]
pub struct Results {
    all: Figures,
    /// By language and task.
    groups: BTreeMap<String, Figures>,
    /// Over the groups, as Mu-SHROOM ranks its teams.
    mean_iou: f64,
    mean_correlation: f64,
    /// Rows that were not checked in full.
    incomplete: usize,
}

impl Results {
    fn new(rows: &[Row], outcomes: &[Outcome]) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (row, outcome) in zip(rows, outcomes) {
            groups.entry(row.group()).or_default().push(Grade::new(row, &outcome.prediction));
        }
        let all = Figures::new(&groups.values().flatten().copied().collect::<Vec<_>>());
        let groups: BTreeMap<_, _> =
            groups.into_iter().map(|(name, grades)| (name, Figures::new(&grades))).collect();
        Self {
            all,
            mean_iou: mean(groups.values().map(|figures| figures.iou)),
            mean_correlation: mean(groups.values().map(|figures| figures.correlation)),
            groups,
            incomplete: outcomes.iter().filter(|outcome| !outcome.is_complete).count(),
        }
    }

    fn group_lines(&self, prefix: &str) -> Vec<Vec<String>> {
        if self.groups.len() < 2 {
            return Vec::new();
        }
        let name = |name: &str| format!("{prefix}{}", if name.is_empty() { "other" } else { name });
        let mut means = vec![name("mean of groups"), String::new()];
        means.extend([self.mean_iou, self.mean_correlation].map(|mean| format!("{mean:.3}")));
        let groups = self.groups.iter().map(|(group, figures)| line(&name(group), figures));
        groups.chain([means]).collect()
    }
}

impl Summary {
    pub fn new(
        rows: &[Row],
        outcomes: &[Outcome],
        judged: Option<&[Outcome]>,
        false_alarms: f64,
    ) -> Self {
        let mark_all =
            |row: &Row| Outcome::marking(row, once(0..row.answer.chars().count()).collect());
        let blocks = zip(rows, outcomes).map(|(row, it)| (!row.ranges().is_empty(), it.is_blocked));
        let blocks = Confusion::of(blocks);
        let sentences = zip(rows, outcomes).flat_map(|(row, it)| it.prediction.by_sentence(row));
        let timelines: Vec<_> = outcomes.iter().filter_map(|it| it.timeline.as_ref()).collect();
        Self {
            detector: Results::new(rows, outcomes),
            mark_all: Results::new(rows, &rows.iter().map(mark_all).collect::<Vec<_>>()),
            judge: judged.map(|judged| Results::new(rows, judged)),
            stream: (!timelines.is_empty()).then(|| Liveness::new(&timelines)),
            suggestion: answer_scores(rows, outcomes).suggest(false_alarms),
            enforce: Blocked {
                clean: blocks.clean_flagged(),
                wrong: share(blocks.hits, blocks.hits + blocks.misses),
            },
            calibration_error: calibration_error(&Vec::from_iter(sentences)),
            explanations: Explanations::new(rows, outcomes),
            weighted: Weighted::new(rows, outcomes),
            model_labelled_rows: rows
                .iter()
                .filter(|it| it.labelled_by.starts_with(MODEL_LABELS))
                .count(),
        }
    }

    /// The cells under [`COLUMNS`].
    pub(super) fn lines(&self) -> Vec<Vec<String>> {
        let mut lines = self.detector.group_lines("");
        lines.extend([line("all", &self.detector.all), line("mark-all", &self.mark_all.all)]);
        if let Some(judge) = &self.judge {
            lines.extend(judge.group_lines("judge: "));
            lines.push(line("judge: all", &judge.all));
        }
        lines
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for (who, results) in [("detector", Some(&self.detector)), ("judge", self.judge.as_ref())] {
            if let Some(Results { incomplete: count @ 1.., .. }) = results {
                remarks.push(format!(
                    "Rows that the {who} did not check in full: {count}. What it left out counts as not flagged."
                ));
            }
        }
        if self.model_labelled_rows > 0 {
            remarks.push(format!("Rows that are model-labelled: {}.", self.model_labelled_rows));
        }
        if let Some(Weighted { precision, recall, clean_flagged }) = &self.weighted {
            let [precision, recall, clean] = [precision, recall, clean_flagged]
                .map(|it| it.map_or("–".into(), |it| it.to_string()));
            remarks.push(format!(
                "These rows are an uneven sample. Weighted to the traffic, answers' precision is {precision}, \
                 their recall {recall}, and {clean} of clean ones are flagged."
            ));
        }
        if let Some(live) = &self.stream {
            if let (Some(median), Some(p90)) = (live.median_words_to_flag, live.p90_words_to_flag) {
                remarks.push(format!(
                    "Of {} wrong facts, {}% were flagged at some time. Words after a fact's first until its \
                     flag: median {median}, 90th percentile {p90}.",
                    live.wrong_facts,
                    percent(live.caught),
                ));
            }
            let (flags, retracted) = (live.provisional_flags, percent(live.retracted));
            remarks.push(format!("Of {flags} provisional flags, {retracted}% were retracted."));
        }
        let Explanations { kinds, evidence } = &self.explanations;
        for (tally, what) in [
            (kinds, "spans that were found, the kind is right"),
            (evidence, "contradictions that were found, the named evidence has the true value"),
        ] {
            let remark =
                |share| format!("Of {} {what} for {}%.", tally.spans, percent(Some(share)));
            remarks.extend(tally.share().map(remark));
        }
        remarks.extend(self.calibration_error.map(|error| {
            format!("The expected calibration error of a sentence's score is {error:.3}.")
        }));
        remarks.push(format!(
            "At its defaults, enforce would block {}% of clean answers, and {}% of the others.",
            percent(self.enforce.clean),
            percent(self.enforce.wrong),
        ));
        remarks.push(match &self.suggestion {
            None => "No answer is clean, so no threshold can be suggested.".into(),
            Some(suggestion) => format!(
                "For at most {}% false alarms, use the threshold {}. Here it flags {}% of {} clean answers, \
                 and {}% of the others.",
                percent(Some(suggestion.wanted_false_alarms)),
                suggestion.threshold,
                percent(Some(suggestion.clean_flagged)),
                suggestion.clean_answers,
                percent(Some(suggestion.answers.recall)),
            ),
        });
        remarks
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(COLUMNS).add_rows(self.lines());
        table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        write!(formatter, "{}\n\n{}", table.trim_fmt(), self.remarks().join("\n"))
    }
}

fn line(name: &str, figures: &Figures) -> Vec<String> {
    let rates = |Rates { precision, recall, f1 }| [precision, recall, f1].map(Some);
    let shares = [rates(figures.answers), rates(figures.characters)].into_iter().flatten();
    let mut cells = vec![name.to_owned(), figures.rows.to_string()];
    cells.extend([figures.iou, figures.correlation].map(|mean| format!("{mean:.3}")));
    cells.extend(shares.chain([figures.clean_flagged]).map(percent));
    cells.push(figures.auroc.map_or("–".into(), |auroc| format!("{auroc:.3}")));
    cells
}

fn percent(share: Option<f64>) -> String {
    share.map_or("–".into(), |share| format!("{:.1}", 100.0 * share))
}
