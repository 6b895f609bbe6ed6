//! What reviewers and applications say of a captured answer.

use rusqlite::params;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Error, Store};

/// Text that the evidence does not support, in code points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marked {
    pub start: u32,
    pub end: u32,
}

pub struct Feedback {
    pub request_id: String,
    /// Picks among the answers of one request, unless it is empty.
    pub answer: String,
    /// `None` for a thumbs-down that does not say where the fault is.
    pub spans: Option<Vec<Marked>>,
}

impl Store {
    /// Sets a reviewer's label, which overrides any feedback. `None` takes it back.
    pub fn review(&self, number: i64, spans: Option<Vec<Marked>>) -> Result<(), Error> {
        let label = self.checked(number, spans)?;
        let update = "UPDATE captures SET review = ? WHERE number = ?";
        self.execute_durably(update, params![label, number]).map(drop)
    }

    pub fn add_feedback(&self, feedback: Feedback) -> Result<(), Error> {
        let mut select = self.database.prepare_cached(
            "SELECT max(number) FROM captures JOIN texts USING (number)
            WHERE request_id = ?1 AND ?2 IN ('', answer) GROUP BY answer",
        )?;
        let found = select.query_map([feedback.request_id, feedback.answer], |row| row.get(0))?;
        let number: i64 = match found.collect::<Result<Vec<_>, _>>()?[..] {
            [] => return Err(Error::NotFound),
            [number] => number,
            ref several => return Err(Error::Ambiguous(several.len())),
        };
        let label = self.checked(number, feedback.spans)?;
        let update = "UPDATE captures SET has_feedback = 1, feedback = ? WHERE number = ?";
        self.execute_durably(update, params![label, number]).map(drop)
    }

    /// The spans as they are stored, if they fit the answer.
    fn checked(&self, number: i64, spans: Option<Vec<Marked>>) -> Result<Option<Value>, Error> {
        let length = self.get(number)?.answer.chars().count();
        let Some(mut spans) = spans else { return Ok(None) };
        let is_bad = |span: &&Marked| span.start >= span.end || span.end as usize > length;
        if let Some(&Marked { start, end }) = spans.iter().find(is_bad) {
            return Err(Error::BadSpan { start, end, length });
        }
        // Joining overlaps also bounds a label's size by its answer's.
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        Ok(Some(json!(spans)))
    }
}
