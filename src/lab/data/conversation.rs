//! Chats whose answers have slots, and the rows that are drawn from them.
//! `docs/training.md` has the format.

use std::iter::repeat_with;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Row, SlottedAnswer, read_text};
use crate::chat::Evidence;
use crate::text::Language;

/// The chance of each slot to be switched in a row that is measured on.
const ERROR_RATE: f64 = 0.35;

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    id: String,
    pub language: String,
    parts: Vec<(Role, String)>,
    /// Alternative replies to the last turn.
    answers: Vec<SlottedAnswer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    System,
    User,
    Assistant,
    Call,
    Tool,
    Document,
}

impl Conversation {
    /// `None` if the file does not begin with one. An answer with a broken slot is left out with a
    /// warning, since models write these files.
    pub fn read_all(path: &Path) -> Result<Option<Vec<Self>>> {
        let (text, mut all) = (read_text(path)?, Vec::<Self>::new());
        if !text.trim_start().starts_with("===") {
            return Ok(None);
        }
        for Section { line, heading, body } in sections(&text) {
            let place = || format!("{}, line {line}", path.display());
            match (heading.split_at_checked(4), all.last_mut()) {
                (Some(("=== ", heading)), _) => {
                    all.push(Self::opened(heading, &body).with_context(place)?);
                }
                (Some(("--- ", role)), Some(last)) => match Role::named(role) {
                    Some(role) => last.parts.push((role, body)),
                    None => match body.parse() {
                        Ok(answer) => last.answers.push(answer),
                        Err(error) => {
                            tracing::warn!("{}: the answer is left out: {error}", place())
                        }
                    },
                },
                _ => bail!("{}: a conversation must begin with === ID LANGUAGE", place()),
            }
        }
        all.retain(|conversation| {
            let is_whole = !conversation.answers.is_empty();
            if !is_whole {
                tracing::warn!(id = conversation.id, "{}: it has no --- answer", path.display());
            }
            is_whole
        });
        Ok(Some(all))
    }

    /// By a hash of its id, so that it stays in its split whatever else is added.
    pub fn split(&self) -> &'static str {
        match self.hash() % 8 {
            0 => "test",
            1 => "dev",
            _ => "train",
        }
    }

    /// To measure on: each answer as it stands, and with at least one slot switched. The rows are
    /// the same each time.
    pub fn rows(&self) -> Vec<Row> {
        self.draw(false, &mut Rng::with_seed(self.hash()), |slots, rng| {
            let mut draws =
                repeat_with(|| Vec::from_iter((0..slots).map(|_| rng.f64() < ERROR_RATE)));
            let wrong = draws.find(|switched| slots == 0 || switched.contains(&true));
            [vec![false; slots], wrong.unwrap_or_default()]
        })
    }

    /// To train on: each answer twice, with every slot right in one row and wrong in the other.
    pub fn twins(&self, rng: &mut Rng) -> Vec<Row> {
        self.draw(rng.bool(), rng, |slots, rng| {
            let switched = Vec::from_iter((0..slots).map(|_| rng.bool()));
            [switched.iter().map(|is_wrong| !is_wrong).collect(), switched]
        })
    }

    fn opened(heading: &str, body: &str) -> Result<Self> {
        let [id, language] = Vec::from_iter(heading.split_whitespace())[..] else {
            bail!("a conversation must begin with === ID LANGUAGE");
        };
        ensure!(body.is_empty(), "its text must follow a role, such as --- user");
        let language = Language::from(language).to_string();
        Ok(Self { id: id.into(), language, ..Self::default() })
    }

    fn hash(&self) -> u64 {
        Sha256::digest(&self.id)[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// `assistant_turns` is as on a route. `switch` gives two choices among an answer's slots.
    fn draw(
        &self,
        assistant_turns: bool,
        rng: &mut Rng,
        switch: impl Fn(usize, &mut Rng) -> [Vec<bool>; 2],
    ) -> Vec<Row> {
        let (like, mut rows) = (self.without_answer(assistant_turns), Vec::new());
        for answer in &self.answers {
            let mut choices = switch(answer.slot_count(), rng).to_vec();
            choices.dedup();
            for switched in choices {
                let (answer, spans) = answer.render(&switched);
                let id = format!("{}-{}", self.id, rows.len() + 1);
                rows.push(Row { id, answer, spans, ..like.clone() });
            }
        }
        rows
    }

    /// The evidence is read from a request by the gateways' own code.
    fn without_answer(&self, assistant_turns: bool) -> Row {
        let evidence = Evidence::read(&self.request(), assistant_turns);
        let Evidence { sources: mut context, mut turns, .. } = evidence.unwrap_or_default();
        let prompt = turns.pop().unwrap_or_default();
        context.append(&mut turns);
        let (language, task) = (self.language.clone(), "conversation".into());
        Row { prompt, context, language, task, split: self.split().into(), ..Row::default() }
    }

    fn request(&self) -> Value {
        let messages = self.parts.iter().map(|(role, text)| {
            let role = match role {
                Role::System => "system",
                Role::User => "user",
                Role::Assistant => "assistant",
                Role::Call | Role::Tool | Role::Document => "tool",
            };
            json!({ "role": role, "content": text })
        });
        json!({ "messages": Vec::from_iter(messages) })
    }
}

impl Role {
    fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "system" => Self::System,
            "user" => Self::User,
            "assistant" => Self::Assistant,
            "call" => Self::Call,
            "tool" => Self::Tool,
            "document" => Self::Document,
            _ => return None,
        })
    }
}

/// A heading with the text below it. Text before the first heading has none.
struct Section<'a> {
    line: usize,
    heading: &'a str,
    body: String,
}

fn sections(text: &str) -> Vec<Section<'_>> {
    // Any other line that starts with dashes is text, as in a diff.
    let is_role =
        |name: &str| Role::named(name).is_some() || name.trim().eq_ignore_ascii_case("answer");
    let mut sections = Vec::<Section>::new();
    for (line, text) in (1..).zip(text.lines()) {
        let is_heading = text.starts_with("=== ") || text.strip_prefix("--- ").is_some_and(is_role);
        match sections.last_mut() {
            Some(last) if !is_heading => last.body.extend([text, "\n"]),
            None if text.trim().is_empty() => {}
            _ => sections.push(Section { line, heading: text, body: String::new() }),
        }
    }
    sections.iter_mut().for_each(|section| section.body = section.body.trim().into());
    sections
}
