//! What the client is told under `annotate`.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use serde::Serialize;

use super::answer_text::AnswerText;
use crate::arguments::FlaggedArgument;
use crate::chat::Place;
use crate::proto::{Report, Span};
use crate::telemetry::gateway::Gap;

#[derive(Serialize)]
pub struct Note {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content {
    Report(Box<Report>),
    ToolCall { tool_call: String, arguments: Vec<FlaggedArgument>, done: bool },
    Unchecked { unchecked: &'static str },
}

impl Note {
    /// A report on a whole message, as one for each part, so that its offsets index that part.
    pub fn of_report(mut report: Report, text: &AnswerText) -> Vec<Self> {
        let mut by_part = BTreeMap::<usize, Vec<Span>>::new();
        if report.done {
            by_part.extend(text.parts().enumerate().map(|(part, _)| (part, Vec::new())));
        }
        for (part, span) in mem::take(&mut report.spans).iter().flat_map(|it| text.locate(it)) {
            by_part.entry(part).or_default().push(span);
        }
        let notes = by_part.into_iter().map(|(part, spans)| {
            let (place, Range { start, end }) = text.part(part);
            let within =
                |bytes| (text.written_before(bytes as usize).clamp(start, end) - start) as u32;
            let report = Report {
                spans,
                received_bytes: within(report.received_bytes),
                scored_bytes: within(report.scored_bytes),
                settled_bytes: within(report.settled_bytes),
                ..report.clone()
            };
            Self { place, content: Content::Report(report.into()) }
        });
        notes.collect()
    }

    pub fn of_tool_call(place: Place, name: String, arguments: Vec<FlaggedArgument>) -> Self {
        Self { place, content: Content::ToolCall { tool_call: name, arguments, done: true } }
    }

    pub fn unchecked(place: Place, gap: Gap) -> Self {
        Self { place, content: Content::Unchecked { unchecked: gap.label() } }
    }
}
