//! Finds the ids, amounts, paths and dates in a tool call that its conversation never gave. This is
//! done by rule: such values are copied, and the detectors are not trained on calls.

mod amounts;
mod dates;
mod kind;
mod terms;

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use crate::chat::json::{self, fields, string};
use crate::chat::unescape;
use amounts::Amounts;
use dates::Dates;
use kind::Kind;
use terms::Terms;

const MAX_FLAGS: usize = 100;
/// The fields of a request that its model reads.
const CONVERSATION: [&str; 5] = ["system", "instructions", "documents", "messages", "input"];
/// A longer text without a space is a file in Base64, in which any short id might stand.
const MAX_WORD_BYTES: usize = 4096;

/// All that a request says: every turn, result and earlier call, and the tools' definitions.
#[derive(Default)]
pub struct GivenValues {
    terms: Terms,
    amounts: Amounts,
    dates: Dates,
    /// The names of the tools and of their parameters.
    declared: HashSet<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct FlaggedArgument {
    /// In JSONPath, such as `$.items[0].id`.
    path: String,
    kind: Kind,
    /// The path with `*` for each key that no tool declares, since that may be a user's text.
    #[serde(skip)]
    pub declared_path: String,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl GivenValues {
    pub fn read(request: &Value) -> Self {
        let mut given = Self::default();
        for field in CONVERSATION {
            given.add(&request[field], request[field].is_string() && field == "input");
        }
        for tools in [&request["tools"], &request["functions"]] {
            given.add(tools, false);
            given.declare(tools);
        }
        given
    }

    pub fn bytes(&self) -> usize {
        self.terms.bytes() + self.amounts.bytes()
    }

    /// `None` if the arguments are broken JSON. A custom tool's free text counts as one string.
    pub fn check(&self, arguments: &str) -> Option<Vec<FlaggedArgument>> {
        let is_object = arguments.trim_start().starts_with('{');
        let arguments =
            json::parse(arguments).or_else(|| (!is_object).then(|| arguments.into()))?;
        let mut flags = Vec::new();
        self.check_value(&arguments, &mut Vec::new(), &mut flags);
        Some(flags)
    }

    /// `name` if a tool declares it, and otherwise `*`.
    pub fn declared<'a>(&self, name: &'a str) -> &'a str {
        if self.declared.contains(name) { name } else { "*" }
    }

    fn add(&mut self, value: &Value, is_users: bool) {
        match value {
            Value::Array(entries) => entries.iter().for_each(|entry| self.add(entry, is_users)),
            Value::Object(_) => {
                let is_users = (is_users || string(value, "role") == "user")
                    && matches!(json::kind(value), "" | "message" | "text" | "input_text");
                for (key, field) in fields(value) {
                    self.terms.add(key);
                    self.add(field, is_users);
                }
            }
            Value::String(text)
                if text.len() > MAX_WORD_BYTES && text.is_ascii() && !text.contains([' ', '"']) => {
            }
            leaf => {
                let text = unescape(&json::text(leaf));
                self.terms.add(&text);
                self.amounts.add(&text);
                self.dates.add(&text, is_users);
            }
        }
    }

    fn declare(&mut self, schema: &Value) {
        self.declared.extend(schema["name"].as_str().map(String::from));
        self.declared.extend(fields(&schema["properties"]).map(|(key, _)| key.into()));
        let entries = schema.as_array().into_iter().flatten();
        entries.chain(fields(schema).map(|(_, field)| field)).for_each(|inner| self.declare(inner));
    }

    fn check_value<'a>(
        &self,
        value: &'a Value,
        path: &mut Vec<Step<'a>>,
        flags: &mut Vec<FlaggedArgument>,
    ) {
        let entries = value.as_array().into_iter().flatten().enumerate();
        let entries = entries.map(|(index, entry)| (Step::Index(index), entry));
        for (step, inner) in
            entries.chain(fields(value).map(|(key, field)| (Step::Key(key), field)))
        {
            path.push(step);
            self.check_value(inner, path, flags);
            path.pop();
        }
        if flags.len() < MAX_FLAGS
            && let Some(kind) = Kind::of(last_key(path), value)
            && !self.has(kind, json::text(value).trim())
        {
            let declared_path = json_path(path, |key| self.declared(key));
            flags.push(FlaggedArgument { path: json_path(path, |key| key), kind, declared_path });
        }
    }

    fn has(&self, kind: Kind, value: &str) -> bool {
        match kind {
            Kind::Id => self.terms.has_id(value),
            Kind::Path => self.terms.has_path(value),
            Kind::Amount => self.amounts.has(value),
            Kind::Date => self.dates.has(value),
        }
    }
}

/// The entries of a list go by the list's key.
fn last_key<'a>(path: &[Step<'a>]) -> &'a str {
    let mut keys = path.iter().filter_map(|step| match step {
        Step::Key(key) => Some(*key),
        Step::Index(_) => None,
    });
    keys.next_back().unwrap_or_default()
}

fn json_path<'a>(path: &[Step<'a>], shown: impl Fn(&'a str) -> &'a str) -> String {
    let is_plain = |key: &str| key.chars().all(|it| it.is_alphanumeric() || it == '_');
    let steps = path.iter().map(|&step| match step {
        Step::Index(index) => format!("[{index}]"),
        Step::Key(key) if shown(key) != key => ".*".into(),
        Step::Key(key) if is_plain(key) && !key.is_empty() => format!(".{key}"),
        Step::Key(key) => format!("[{}]", Value::from(key)),
    });
    ["$".into()].into_iter().chain(steps).collect()
}

#[cfg(test)]
mod tests;
