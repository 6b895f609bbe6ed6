//! Answers that add, subtract, compare and count over the rows of a result.

use std::ops::RangeInclusive;

use fastrand::Rng;

use super::catalog::{Catalog, Phrases};
use super::number::{self, Number};
use super::result::{Column, ToolResult};
use super::twins::Twins;
use super::value::Type;
use super::{capitalized, fill};
use crate::lab::synth::draft::Draft;
use crate::lab::synth::sample;

/// A sentence whose `{value}` is still open.
struct Claim {
    pattern: String,
    right: String,
    wrong: String,
}

pub fn arithmetic(catalog: &Catalog, rng: &mut Rng) -> Option<Draft> {
    let (rows, columns) = rng.choice([(2, 3), (3, 2), (4, 2), (5, 1)])?;
    let (result, phrases) = (ToolResult::draw(catalog, rows, columns, rng)?, &catalog.phrases);
    let mut claims = Vec::new();
    for column in &result.columns {
        match column.r#type {
            Type::Number(number) if number.adds => claims.extend([
                sum(column, number, phrases, rng),
                difference(column, number, &result.names, phrases, rng),
                maximum(column, &result.names, phrases, rng),
            ]),
            Type::Choice(_) => claims.push(share(column, phrases, rng)),
            _ => {}
        }
    }
    if claims.is_empty() {
        return None;
    }
    claims.push(count(rows, 2..=5, rng.choice(&phrases.counts)?.clone(), rng));

    let (length, mut twins) = (rng.usize(2..=3), Twins::default());
    let plural = ("plural", result.subject.plural.as_str());
    let sentences = sample(rng, claims.into_iter().flatten(), length).into_iter().map(|claim| {
        let slot = twins.contradiction(&claim.right, &claim.wrong, None);
        capitalized(&fill(&claim.pattern, &[plural, ("value", &slot)]))
    });
    let body = Vec::from_iter(sentences).join(" ");
    let question = fill(rng.choice(&phrases.list_questions)?, &[plural]);
    twins.into_draft(result.render(rng)?, question, &body, phrases, rng)
}

fn sum(column: &Column, number: &Number, phrases: &Phrases, rng: &mut Rng) -> Option<Claim> {
    let (right, term) = (column.values.iter().sum(), rng.choice(&column.values)?);
    let near = number::near(right, rng);
    let wrong = rng.choice([right - term, right + term, near, near])?;
    let pattern = fill(rng.choice(&phrases.sums)?, &[("label", column.label)]);
    amount(number, right, wrong, pattern, rng)
}

fn difference(
    column: &Column,
    number: &Number,
    names: &[String],
    phrases: &Phrases,
    rng: &mut Rng,
) -> Option<Claim> {
    let mut pair = sample(rng, column.values.iter().zip(names), 2);
    pair.sort();
    let [(low, lower), (high, higher)] = pair[..] else { return None };
    let names = [("label", column.label), ("lower", lower), ("higher", higher)];
    let pattern = fill(rng.choice(&phrases.differences)?, &names);
    amount(number, high - low, number::near(high - low, rng), pattern, rng)
}

fn maximum(column: &Column, names: &[String], phrases: &Phrases, rng: &mut Rng) -> Option<Claim> {
    let mut rows = Vec::from_iter(column.values.iter().zip(names));
    rows.sort();
    let ((most, right), others) = rows.split_last()?;
    let (_, wrong) = rng.choice(others).filter(|_| others.iter().all(|(it, _)| it < most))?;
    let pattern = fill(rng.choice(&phrases.maxima)?, &[("label", column.label)]);
    Some(Claim { pattern, right: right.to_string(), wrong: wrong.to_string() })
}

/// How many rows have the same option as one of them.
fn share(column: &Column, phrases: &Phrases, rng: &mut Rng) -> Option<Claim> {
    let option = rng.choice(&column.values)?;
    let said = column.r#type.say(*option, column.form)?;
    let pattern = fill(rng.choice(&phrases.shares)?, &[("option", &said)]);
    let right = column.values.iter().filter(|value| *value == option).count();
    count(right, 1..=column.values.len(), pattern, rng)
}

/// The wrong count is one that is right for other results.
fn count(
    right: usize,
    possible: RangeInclusive<usize>,
    pattern: String,
    rng: &mut Rng,
) -> Option<Claim> {
    let wrong = rng.choice(Vec::from_iter(possible.filter(|&it| it != right)))?;
    Some(Claim { pattern, right: right.to_string(), wrong: wrong.to_string() })
}

/// In an exact form, since a rounded sum would differ from the sum of the rounded terms.
fn amount(
    number: &Number,
    right: i64,
    wrong: i64,
    pattern: String,
    rng: &mut Rng,
) -> Option<Claim> {
    let form = rng.choice(Vec::from_iter(number.forms.iter().filter(|form| form.exact)))?;
    let is_usable = right != wrong && right.min(wrong) > 0;
    is_usable.then(|| Claim {
        pattern,
        right: number.say(right, form),
        wrong: number.say(wrong, form),
    })
}
