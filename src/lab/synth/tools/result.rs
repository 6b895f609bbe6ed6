//! A small tool result with random values.

use std::iter::once;

use fastrand::Rng;
use serde_json::Value;

use super::catalog::{Catalog, Field, Subject};
use super::twins::Twins;
use super::value::Type;
use super::with_digits;
use crate::lab::synth::sample;

pub struct ToolResult<'a> {
    pub subject: &'a Subject,
    /// One for each row.
    pub names: Vec<String>,
    pub columns: Vec<Column<'a>>,
    /// A field of the subject that the result leaves out.
    pub absent: Column<'a>,
    name_key: &'a str,
}

pub struct Column<'a> {
    pub label: &'a str,
    pub field: &'a Field,
    pub r#type: &'a Type,
    pub values: Vec<i64>,
    /// An answer says all values of a column alike.
    pub form: usize,
    key: &'a str,
}

impl<'a> ToolResult<'a> {
    /// `None` if two rows get the same name.
    pub fn draw(catalog: &'a Catalog, rows: usize, columns: usize, rng: &mut Rng) -> Option<Self> {
        let subject = rng.choice(&catalog.subjects)?;
        let (pattern, mut names) = (rng.choice(&subject.names)?, Vec::new());
        for _ in 0..rows {
            let name = with_digits(pattern, rng);
            names.push(Some(name).filter(|name| !names.contains(name))?);
        }
        let labels = sample(rng, &subject.fields, columns + 1).into_iter();
        let columns = labels.map(|label| Column::draw(catalog, label, rows, rng));
        let mut columns: Vec<_> = columns.collect::<Option<_>>()?;
        let name_key = rng.choice(&catalog.phrases.name_keys)?;
        Some(Self { subject, names, absent: columns.pop()?, columns, name_key })
    }

    /// As JSON, as CSV, or as lines of keys and values.
    pub fn render(&self, rng: &mut Rng) -> Option<String> {
        let keys = Vec::from_iter(once(self.name_key).chain(self.columns.iter().map(|it| it.key)));
        let rows = self.names.iter().enumerate().map(|(row, name)| {
            once(Some(name.clone())).chain(self.columns.iter().map(|it| it.stated(row))).collect()
        });
        let rows: Vec<Vec<String>> = rows.collect::<Option<_>>()?;
        let lines = |pair: fn(&str, &str) -> String, separator| {
            Vec::from_iter(rows.iter().map(|row| {
                let pairs = keys.iter().zip(row).map(|(key, value)| pair(key, value));
                Vec::from_iter(pairs).join(separator)
            }))
        };
        Some(match rng.u8(..4) {
            0 => {
                let rows = rows.iter().map(|row| row.join(","));
                Vec::from_iter(once(keys.join(",")).chain(rows)).join("\n")
            }
            1 => lines(|key, value| format!("{key}: {value}"), "\n").join("\n\n"),
            _ => match &lines(json_pair, ", ")[..] {
                [only] => format!("{{{only}}}"),
                all => format!("[{{{}}}]", all.join("}, {")),
            },
        })
    }
}

impl<'a> Column<'a> {
    fn draw(catalog: &'a Catalog, label: &'a str, rows: usize, rng: &mut Rng) -> Option<Self> {
        let field = catalog.fields.get(label)?;
        let r#type = catalog.types.get(&field.r#type)?;
        let values = (0..rows).map(|_| r#type.draw(rng)).collect::<Option<_>>()?;
        let (form, key) = (r#type.draw_form(rng)?, rng.choice(&field.keys)?);
        Some(Self { label, field, r#type, values, form, key })
    }

    pub fn say(&self, row: usize) -> Option<String> {
        self.r#type.say(*self.values.get(row)?, self.form)
    }

    /// Sets a row's value against a wrong one, which may be another row's.
    pub fn slot(&self, row: usize, twins: &mut Twins, rng: &mut Rng) -> Option<String> {
        let rival = self.r#type.rival(*self.values.get(row)?, self.form, &self.values, rng)?;
        let wrong = self.r#type.say(rival, self.form)?;
        Some(twins.contradiction(&self.say(row)?, &wrong, self.stated(row)))
    }

    fn stated(&self, row: usize) -> Option<String> {
        self.r#type.stated(*self.values.get(row)?)
    }
}

/// Written by hand, since a `Value` would sort the keys and drop the zeros that end a number.
fn json_pair(key: &str, value: &str) -> String {
    match value.parse::<Value>() {
        Ok(_) => format!("\"{key}\": {value}"),
        Err(_) => format!("\"{key}\": \"{value}\""),
    }
}
