//! Tells a row's format by its keys, and checks its labels.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Entry, Label, Row, entries};
use crate::text::{Language, Offsets, SpanKind};

const SOURCE_FILES: [&str; 2] = ["source_info.jsonl", "source_info.jsonl.gz"];

#[derive(Clone, Copy)]
pub enum Labels {
    Required,
    Optional,
    Ignored,
}

pub struct Reader<'a> {
    file: &'a Path,
    labels: Labels,
    /// RAGTruth's prompt and task for each source id, once a row needs them.
    sources: Option<HashMap<Option<String>, (String, String)>>,
}

/// serde also reads it from `[start, end]`.
#[derive(Deserialize)]
struct WrittenLabel {
    start: usize,
    end: usize,
    #[serde(default)]
    text: Option<String>,
    /// Sets have types of their own, so these take any value.
    #[serde(default, rename = "type")]
    kind: Value,
    #[serde(default)]
    label_type: Value,
    #[serde(default)]
    truth: Value,
}

impl WrittenLabel {
    /// RAGTruth's types are such as "Evident Conflict" and "Subtle Baseless Info".
    fn kind(&self) -> Option<SpanKind> {
        let name = self.kind.as_str().or(self.label_type.as_str())?.trim().to_lowercase();
        if name == "contradicted" || name.ends_with("conflict") {
            Some(SpanKind::Contradicted)
        } else {
            (name == "unsupported" || name.ends_with("baseless info"))
                .then_some(SpanKind::Unsupported)
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Path, labels: Labels) -> Self {
        Self { file, labels, sources: None }
    }

    /// An entry of RAGTruth's file of sources gives no rows, so that both of its files may be named.
    pub fn rows(mut self) -> Result<Vec<Row>> {
        let entries = entries(self.file)?.into_iter().filter(|entry| !entry.has("source_info"));
        entries.map(|entry| entry.read(|entry| self.row(entry))).collect()
    }

    fn row(&mut self, entry: &mut Entry) -> Result<Row> {
        let name = self.file.file_name().unwrap_or_default().display();
        let mut row = Row {
            id: entry.id("id")?.unwrap_or_else(|| format!("{name}:{}", entry.line)),
            language: entry.text("language")?,
            task: entry.take("task")?.or(entry.take("task_type")?).unwrap_or_default(),
            split: entry.text("split")?,
            sample_weight: entry.take("sample_weight")?,
            // Other sets may use this key for a list of people.
            labelled_by: entry.get("labelled_by").and_then(Value::as_str).unwrap_or("").into(),
            ..Row::default()
        };
        ensure!(row.weight() > 0.0, "sample_weight must be above 0");
        let (hard, soft) = if entry.has("model_output_text") {
            row.prompt = entry.require("model_input")?;
            row.answer = entry.require("model_output_text")?;
            row.language = entry.text("lang")?;
            ("hard_labels", "soft_labels")
        } else if entry.has("response") && entry.has("source_id") {
            (row.prompt, row.task) = self.source(entry.id("source_id")?)?;
            row.answer = entry.require("response")?;
            ("labels", "soft_spans")
        } else if entry.get("labels").is_some_and(|labels| !labels.is_string()) {
            // In these formats, the prompt already includes any context that is also given in a
            // field.
            row.prompt = entry.require("prompt")?;
            row.answer = entry.require("answer")?;
            ("labels", "soft_spans")
        } else {
            row.answer = entry.require("answer")?;
            ensure!(
                entry.has("prompt") || entry.has("context"),
                "there is no prompt and no context"
            );
            (row.prompt, row.context) = (entry.text("prompt")?, entry.passages()?);
            ("spans", "soft_spans")
        };
        row.language = Language::from(&row.language).to_string();
        match self.labels {
            Labels::Ignored => {}
            Labels::Optional if entry.get(hard).is_none_or(Value::is_null) => {
                row.is_unlabelled = true
            }
            Labels::Optional | Labels::Required => read_labels(entry, hard, soft, &mut row)?,
        }
        Ok(row)
    }

    fn source(&mut self, id: Option<String>) -> Result<(String, String)> {
        if self.sources.is_none() {
            let mut files = SOURCE_FILES.iter().map(|name| self.file.with_file_name(name));
            let file = files.find(|file| file.exists());
            let file = file.context("RAGTruth's responses need source_info.jsonl beside them")?;
            let read = |entry: &mut Entry| {
                Ok((entry.id("source_id")?, (entry.require("prompt")?, entry.text("task_type")?)))
            };
            let sources = entries(&file)?.into_iter().map(|entry| entry.read(read));
            self.sources = Some(sources.collect::<Result<_>>()?);
        }
        let source = self.sources.as_ref().and_then(|sources| sources.get(&id)).cloned();
        source.context("its source_id is not in source_info.jsonl")
    }
}

fn read_labels(entry: &mut Entry, hard: &str, soft: &str, row: &mut Row) -> Result<()> {
    let offsets = Offsets::new(&row.answer);
    let within = |span: Range<usize>| {
        let length = offsets.char_count();
        let fits = span.start <= span.end && span.end <= length;
        ensure!(fits, "the span {span:?} does not fit an answer of {length} code points");
        Ok(())
    };
    let Some(labels) = entry.take::<Vec<WrittenLabel>>(hard)? else {
        bail!("there are no {hard}; a clean answer has [], and eval --judge can label the others");
    };
    for label in labels {
        let (kind, WrittenLabel { start, end, text, truth, .. }) = (label.kind(), label);
        within(start..end)?;
        row.spans.push(Label { start, end, kind, truth: truth.as_str().map(Into::into) });
        // Published sets are taken as they are.
        let marked = &row.answer[offsets.at(start).bytes..offsets.at(end).bytes];
        if let Some(text) = text.filter(|text| hard == "spans" && text != marked) {
            bail!("the span {start}..{end} is {marked:?}, not {text:?}; offsets count code points");
        }
    }
    row.soft_spans = entry.take(soft)?;
    for span in row.soft_spans.iter().flatten() {
        within(span.start..span.end)?;
        ensure!((0.0..=1.0).contains(&span.prob), "a prob must be from 0 to 1, not {}", span.prob);
    }
    Ok(())
}
