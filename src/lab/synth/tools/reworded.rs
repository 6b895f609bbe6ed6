//! Answers that say a result's values in other units, formats and words.

use fastrand::Rng;

use super::catalog::{Catalog, Phrases};
use super::result::{Column, ToolResult};
use super::twins::Twins;
use super::value::Type;
use super::{capitalized, fill};
use crate::lab::synth::draft::Draft;
use crate::lab::synth::{chance, sample};

/// The chance that an answer turns to a field that the result lacks.
const ABSENT_RATE: f64 = 0.3;
const LIST_RATE: f64 = 0.25;

pub fn reworded(catalog: &Catalog, rng: &mut Rng) -> Option<Draft> {
    let (rows, columns) = rng.choice([(1, 3), (1, 4), (1, 6), (2, 3), (2, 4), (3, 2)])?;
    let (result, phrases) = (ToolResult::draw(catalog, rows, columns, rng)?, &catalog.phrases);
    let (row, count, mut twins) = (rng.usize(..rows), rng.usize(2..=3), Twins::default());
    let full_name = format!("{} {}", result.subject.noun, result.names.get(row)?);
    let bullet = rng.choice(&phrases.bullets).filter(|_| chance(rng, LIST_RATE));

    let mut parts = Vec::from_iter(bullet.map(|_| capitalized(&full_name) + ":"));
    for column in sample(rng, &result.columns, count) {
        let value = column.slot(row, &mut twins, rng)?;
        let name = if parts.is_empty() || chance(rng, 0.2) { &full_name } else { "it" };
        parts.push(match bullet {
            Some(bullet) => {
                fill(bullet, &[("label", &capitalized(column.label)), ("value", &value)])
            }
            None => sentence(column, name, &value, phrases, rng)?,
        });
    }
    let absent = &result.absent;
    if chance(rng, ABSENT_RATE) {
        let refusal = fill(rng.choice(&phrases.refusals)?, &[("label", absent.label)]);
        let claim = sentence(absent, "it", &absent.say(row)?, phrases, rng)?;
        parts.push(twins.invention(&refusal, &claim));
    }
    let body = parts.join(if bullet.is_some() { "\n" } else { " " });
    let question = fill(rng.choice(&phrases.questions)?, &[("name", &full_name)]);
    twins.into_draft(result.render(rng)?, question, &body, phrases, rng)
}

fn sentence(
    column: &Column,
    name: &str,
    value: &str,
    phrases: &Phrases,
    rng: &mut Rng,
) -> Option<String> {
    // An option is said as a predicate, which does not fit "the status is".
    let is_general = !matches!(column.r#type, Type::Choice(_)) && chance(rng, 0.3);
    let pattern = rng.choice(if is_general { &phrases.statements } else { &column.field.says })?;
    Some(capitalized(&fill(pattern, &[("name", name), ("label", column.label), ("value", value)])))
}
