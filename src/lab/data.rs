//! Labelled answers. Offsets are in code points.

mod conversation;
mod entries;
mod formats;
mod label;
mod slots;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use conversation::Conversation;
pub use entries::{Entry, entries, read_text};
use formats::{Labels, Reader};
pub use label::Label;
pub use slots::SlottedAnswer;

use crate::proto::Start;

/// It is written in the native format.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    pub id: String,
    pub prompt: String,
    pub context: Vec<String>,
    pub answer: String,
    pub spans: Vec<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soft_spans: Option<Vec<SoftSpan>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub language: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub task: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub split: String,
    /// How many answers of the traffic it stands for, if not all rows stand for as many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_weight: Option<f64>,
    /// Such as `reviewer`, or [`MODEL_LABELS`] and the model's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub labelled_by: String,
    /// Its lack of spans does not mean that it is clean.
    #[serde(skip)]
    pub is_unlabelled: bool,
}

pub const MODEL_LABELS: &str = "model:";

/// Text that only a share of the annotators marked. The names are Mu-SHROOM's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoftSpan {
    pub start: usize,
    pub end: usize,
    pub prob: f32,
}

impl Row {
    pub fn start(&self) -> Start {
        let (context, language) = (self.context.clone(), self.language.clone());
        Start { context, language, ..Start::new(&self.prompt) }
    }

    /// The language and task under which its figures are reported.
    pub fn group(&self) -> String {
        format!("{} {}", self.language, self.task.trim()).trim().into()
    }

    pub fn weight(&self) -> f64 {
        self.sample_weight.unwrap_or(1.0)
    }

    pub fn shares_evidence(&self, other: &Self) -> bool {
        self.prompt == other.prompt && self.context == other.context
    }

    /// The labelled stretches, [`merged`].
    pub fn ranges(&self) -> Vec<Range<usize>> {
        merged(self.spans.iter().map(Label::range).collect())
    }

    /// For each character.
    pub fn hard_labels(&self) -> Vec<bool> {
        marks(&self.ranges(), self.answer.chars().count())
    }

    /// For each character.
    pub fn soft_labels(&self) -> Vec<f32> {
        let Some(spans) = &self.soft_spans else {
            return self.hard_labels().into_iter().map(f32::from).collect();
        };
        let mut labels = vec![0.0; self.answer.chars().count()];
        spans.iter().for_each(|span| labels[span.start..span.end].fill(span.prob));
        labels
    }
}

pub fn marks(spans: &[Range<usize>], length: usize) -> Vec<bool> {
    let mut marks = vec![false; length];
    merged(spans.to_vec()).into_iter().for_each(|span| marks[span].fill(true));
    marks
}

/// In order, with those that overlap or touch joined, and without empty ones.
pub fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// Which rows to read.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// JSON Lines or JSON (native, Mu-SHROOM, RAGTruth, LettuceDetect), or conversations; gzip too
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Only the rows of this split, such as test
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,
    /// JSON Lines with an id and a context, which is added to the row of that id
    #[arg(long, value_name = "FILE")]
    pub evidence: Option<PathBuf>,
    #[arg(skip)]
    pub allows_unlabelled: bool,
}

impl Selection {
    /// Conversations give the rows that are measured on.
    pub fn read(&self) -> Result<Vec<Row>> {
        let (mut rows, conversations) = self.read_apart()?;
        rows.extend(conversations.iter().flat_map(Conversation::rows));
        Ok(rows)
    }

    pub fn read_apart(&self) -> Result<(Vec<Row>, Vec<Conversation>)> {
        let (mut rows, mut conversations) = (Vec::new(), Vec::new());
        let labels = if self.allows_unlabelled { Labels::Optional } else { Labels::Required };
        for file in &self.files {
            match Conversation::read_all(file)? {
                Some(all) => conversations.extend(all),
                None => rows.extend(Reader::new(file, labels).rows()?),
            }
        }
        let splits = rows.iter().map(|row| row.split.clone());
        let found =
            BTreeSet::from_iter(splits.chain(conversations.iter().map(|it| it.split().into())));
        ensure!(!found.is_empty(), "there are no rows in {}", self.files[0].display());
        if let Some(split) = &self.split {
            let is_wanted = |name: &str| name.eq_ignore_ascii_case(split);
            ensure!(
                found.iter().any(|it| is_wanted(it)),
                "no row is in the split {split:?}; they have {found:?}"
            );
            rows.retain(|row| is_wanted(&row.split));
            conversations.retain(|conversation| is_wanted(conversation.split()));
        }
        if let Some(file) = &self.evidence {
            ensure!(conversations.is_empty(), "conversations take no evidence from another file");
            add_evidence(&mut rows, file)?;
        }
        Ok((rows, conversations))
    }
}

/// Reads rows that need no labels, and ignores any that they have.
pub fn read_unlabelled(file: &Path) -> Result<Vec<Row>> {
    Reader::new(file, Labels::Ignored).rows()
}

fn add_evidence(rows: &mut [Row], file: &Path) -> Result<()> {
    let read = |entry: &mut Entry| Ok((entry.id("id")?, entry.passages()?));
    let entries = entries(file)?.into_iter().map(|entry| entry.read(read));
    let evidence: HashMap<_, _> = entries.collect::<Result<_>>()?;
    for row in rows {
        let passages = evidence.get(&Some(row.id.clone()));
        let missing = || format!("{} has no context for the id {:?}", file.display(), row.id);
        row.context.extend_from_slice(passages.with_context(missing)?);
    }
    Ok(())
}
