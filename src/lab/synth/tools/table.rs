//! Answers that lay a result out as a Markdown table.

use fastrand::Rng;

use super::catalog::Catalog;
use super::result::ToolResult;
use super::twins::Twins;
use super::{capitalized, fill};
use crate::lab::synth::draft::Draft;
use crate::lab::synth::sample;

pub fn table(catalog: &Catalog, rng: &mut Rng) -> Option<Draft> {
    let (rows, width) = rng.choice([(2, 2), (2, 3), (3, 2), (4, 1)])?;
    let (result, phrases) = (ToolResult::draw(catalog, rows, width, rng)?, &catalog.phrases);
    let (columns, mut twins) = (sample(rng, &result.columns, width), Twins::default());
    let slots = sample(rng, 0..rows * width, 2);

    let mut header = vec![capitalized(&result.subject.noun)];
    header.extend(columns.iter().map(|column| capitalized(column.label)));
    let rule = vec!["---".into(); header.len()];
    let mut lines = vec![header, rule];
    for (row, name) in result.names.iter().enumerate() {
        let mut cells = vec![name.clone()];
        for (cell, column) in (row * width..).zip(&columns) {
            let is_slot = slots.contains(&cell);
            cells.push(if is_slot {
                column.slot(row, &mut twins, rng)?
            } else {
                column.say(row)?
            });
        }
        lines.push(cells);
    }
    let body = Vec::from_iter(lines.iter().map(|cells| format!("| {} |", cells.join(" | "))));
    let question =
        fill(rng.choice(&phrases.table_questions)?, &[("plural", &result.subject.plural)]);
    twins.into_draft(result.render(rng)?, question, &body.join("\n"), phrases, rng)
}
