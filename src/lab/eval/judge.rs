//! An LLM that is asked for the unsupported spans, as a baseline or to label rows.

use std::iter::zip;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Outcome, for_each_row};
use crate::lab::data::{MODEL_LABELS, Row};
use crate::lab::endpoint::Endpoint;
use crate::text::{Offsets, PromptText};

const TASK: &str = "You check an answer against its source. Find each part of the answer that the \
    source contradicts or does not support. A paraphrase is supported. Copy each part exactly, and \
    keep it as short as you can. Reply only with JSON: {\"unsupported\": [\"…\"]}.";
/// The source, the answer and the reply.
const EXAMPLES: [[&str; 3]; 3] = [
    [
        "The Corvin Observatory was completed in 1931. About 14,000 people visit each year.",
        "It was finished in 1947 and draws some 14,000 visitors a year. It also has a café.",
        r#"{"unsupported": ["1947", "It also has a café"]}"#,
    ],
    [
        r#"{"name": "Hotel Lind", "parking": false, "stars": 4}"#,
        "Hotel Lind is a four-star hotel. Guests cannot park there.",
        r#"{"unsupported": []}"#,
    ],
    [
        "Die Talbahn verbindet Aurach mit Sellin.\n\nWohin fährt die Talbahn?",
        "Sie fährt von Aurach nach Bremen.",
        r#"{"unsupported": ["Bremen"]}"#,
    ],
];

#[derive(Deserialize)]
struct Reply {
    unsupported: Vec<String>,
}

pub async fn judge(endpoint: &Endpoint, rows: &[Row], concurrency: usize) -> Result<Vec<Outcome>> {
    let shots = EXAMPLES.map(|[source, answer, reply]| [question(source, answer), reply.into()]);
    let judge_row = async |row: &Row| {
        let question = question(&PromptText::plain(&row.context, &row.prompt).text, &row.answer);
        let turns: Vec<_> = shots.iter().flatten().chain([&question]).map(String::as_str).collect();
        let reply = endpoint.complete(TASK, &turns).await?;
        Ok(reply.and_then(|reply| read(&reply, row)).unwrap_or_else(|| Outcome::unchecked(row)))
    };
    for_each_row("judging", rows, concurrency, judge_row).await
}

/// Gives the rows without labels the judge's, marked as those of `model`. A row that it does not
/// judge in full is left out, since it would pass for cleaner than it is.
pub async fn label(
    endpoint: &Endpoint,
    model: &str,
    rows: Vec<Row>,
    concurrency: usize,
) -> Result<Vec<Row>> {
    let (unlabelled, mut labelled): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.is_unlabelled);
    let outcomes = judge(endpoint, &unlabelled, concurrency).await?;
    for (row, Outcome { prediction, is_complete, .. }) in zip(unlabelled, outcomes) {
        if is_complete {
            let spans = prediction.spans.into_iter().map(Into::into).collect();
            let labelled_by = format!("{MODEL_LABELS}{model}");
            labelled.push(Row { spans, labelled_by, is_unlabelled: false, ..row });
        } else {
            tracing::warn!(id = row.id, "a row is left out, since the judge gave no usable reply");
        }
    }
    ensure!(!labelled.is_empty(), "the judge gave no usable reply");
    Ok(labelled)
}

fn question(source: &str, answer: &str) -> String {
    format!("<source>\n{source}\n</source>\n<answer>\n{answer}\n</answer>")
}

/// Models put their JSON into code fences, or after their reasoning.
fn read(reply: &str, row: &Row) -> Option<Outcome> {
    let Reply { unsupported } = reply.rmatch_indices('{').find_map(|(start, _)| {
        serde_json::Deserializer::from_str(&reply[start..]).into_iter().next()?.ok()
    })?;
    let (answer, offsets) = (&row.answer, Offsets::new(&row.answer));
    let find = |quote: &String| answer.find(quote).map(|at| offsets.chars(at..at + quote.len()));
    let spans: Vec<_> = unsupported.iter().filter_map(find).collect();
    let is_complete = spans.len() == unsupported.len();
    Some(Outcome { is_complete, ..Outcome::marking(row, spans) })
}
