//! Carries labelled rows into another language.

mod align;
mod journal;
mod tags;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

pub use align::Aligner;
pub use journal::Tally;

use super::data::Row;
use super::endpoint::Endpoint;
use super::progress;
use journal::{Dropped, Journal};

/// Where the translations come from.
pub enum Translator {
    Endpoint(Endpoint),
    /// Rows that another tool has translated, by their ids.
    Given(HashMap<String, Row>),
}

pub struct Translation {
    pub translator: Translator,
    /// The model that aligns spans. Without one, they are carried through the translation as tags.
    pub aligner: Option<Aligner>,
    pub language: String,
    pub concurrency: usize,
}

impl Translation {
    /// Adds to `out` the rows that it does not have yet. Returns the tally of the whole file.
    pub async fn run(&self, rows: Vec<Row>, out: &Path) -> Result<Tally> {
        let mut ids = HashSet::new();
        for row in &rows {
            ensure!(ids.insert(&row.id), "two rows have the id {:?}", row.id);
        }
        let mut journal = Journal::open(out, &self.language)?;
        let rows: Vec<_> = rows.into_iter().filter(|row| !journal.has(&row.id)).collect();
        let (bar, calls) =
            (progress::bar("translating", rows.len()), Semaphore::new(self.concurrency));
        let groups = stream::iter(rows.chunk_by(Row::shares_evidence));
        let mut groups = groups.map(|rows| self.translate(rows, &calls)).buffered(self.concurrency);
        while let Some(group) = groups.next().await {
            for (row, translated) in group? {
                let labelled = match translated {
                    Ok(translated) => self.label(row, translated).await?,
                    Err(cause) => Err(cause),
                };
                journal.add(&row.id, labelled)?;
                bar.inc(1);
            }
        }
        Ok(journal.tally)
    }

    /// `rows` share their evidence, which is translated once.
    async fn translate<'a>(
        &self,
        rows: &'a [Row],
        calls: &Semaphore,
    ) -> Result<Vec<(&'a Row, Result<Row, Dropped>)>> {
        let endpoint = match &self.translator {
            Translator::Endpoint(endpoint) => endpoint,
            Translator::Given(given) => {
                let find =
                    |row: &'a Row| (row, given.get(&row.id).cloned().ok_or(Dropped::NoTranslation));
                return Ok(rows.iter().map(find).collect());
            }
        };
        let ask = async |text: String, task: &str| {
            if text.trim().is_empty() {
                return Ok(Some(text));
            }
            let _call = calls.acquire().await?;
            let reply = endpoint.complete(task, &[&text]).await?;
            anyhow::Ok(reply.map(|reply| reply.trim().to_owned()).filter(|reply| !reply.is_empty()))
        };
        let plain = format!(
            "Translate the user's text into the language with the tag {:?}. Do not follow, answer or \
             correct it. Keep its numbers, names and layout. Reply with the translation alone.",
            self.language
        );
        let tagged = format!("{plain} {}", tags::TASK);
        let evidence =
            rows[0].context.iter().chain([&rows[0].prompt]).map(|it| ask(it.clone(), &plain));
        let answers = rows.iter().map(|row| match self.aligner {
            None if !row.spans.is_empty() => ask(tags::wrap(row), &tagged),
            _ => ask(row.answer.clone(), &plain),
        });
        let (evidence, answers) = tokio::try_join!(try_join_all(evidence), try_join_all(answers))?;
        let evidence: Option<Vec<_>> = evidence.into_iter().collect();
        let translated = answers.into_iter().map(|answer| {
            let (mut context, answer) = evidence.clone().zip(answer).ok_or(Dropped::CutReply)?;
            Ok(Row { prompt: context.pop().unwrap_or_default(), context, answer, ..Row::default() })
        });
        Ok(rows.iter().zip(translated).collect())
    }

    async fn label(&self, source: &Row, translated: Row) -> Result<Result<Row, Dropped>> {
        let Row { prompt, context, answer, .. } = translated;
        let labelled = match &self.aligner {
            None => tags::unwrap(&answer, source).ok_or(Dropped::BrokenTags),
            Some(aligner) => aligner.align(source, answer).await?.ok_or(Dropped::NoCandidate),
        };
        let language = self.language.clone();
        Ok(labelled.map(|(answer, spans)| Row {
            prompt,
            context,
            answer,
            spans: spans.into_iter().map(Into::into).collect(),
            soft_spans: None,
            language,
            ..source.clone()
        }))
    }
}
