//! The types of values: how a tool result states one, and how an answer says it.

use std::iter::{repeat_with, zip};
use std::ops::RangeInclusive;

use fastrand::Rng;
use serde::Deserialize;

use super::fill;
use super::number::{self, Number};
use crate::lab::synth::{ATTEMPTS, chance};

/// The chance that a wrong value is drawn from the whole range.
const FAR_RATE: f64 = 0.2;
/// Days count from the first year in months of equal length, so every date exists.
const FIRST_YEAR: i64 = 2018;
const YEARS: i64 = 12;
const MONTH_DAYS: i64 = 28;
const YEAR_DAYS: i64 = 12 * MONTH_DAYS;
/// Times count from midnight in steps of five minutes.
const HOUR_STEPS: i64 = 12;

/// A value of any type is a whole number, and so is a form: its place in the type's list.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Type {
    Number(Number),
    Date {
        months: Vec<String>,
        forms: Vec<String>,
    },
    Time {
        forms: Vec<String>,
    },
    /// For each option, how it is stated and then how it is said in each form.
    Choice(Vec<Vec<String>>),
}

impl Type {
    pub fn draw(&self, rng: &mut Rng) -> Option<i64> {
        let range = self.range();
        (!range.is_empty()).then(|| rng.i64(range))
    }

    pub fn draw_form(&self, rng: &mut Rng) -> Option<usize> {
        rng.choice(
            0..match self {
                Self::Number(number) => number.forms.len(),
                Self::Date { forms, .. } | Self::Time { forms } => forms.len(),
                Self::Choice(options) => options.first()?.len().saturating_sub(1),
            },
        )
    }

    pub fn stated(&self, value: i64) -> Option<String> {
        Some(match self {
            Self::Number(number) => number.stated(value),
            Self::Date { .. } => {
                let [year, month, day] = date(value);
                format!("{year}-{month:02}-{day:02}")
            }
            Self::Time { .. } => format!("{:02}:{:02}", value / HOUR_STEPS, minute(value)),
            Self::Choice(options) => nth(options, value)?.first()?.clone(),
        })
    }

    pub fn say(&self, value: i64, form: usize) -> Option<String> {
        Some(match self {
            Self::Number(number) => number.say(value, number.forms.get(form)?),
            Self::Date { months, forms } => {
                let [year, month, day] = date(value);
                let month = nth(months, month - 1)?;
                let (year, day) = (year.to_string(), day.to_string());
                let parts = [&year, month, month.get(..3)?, &day];
                let names = ["year", "month", "mon", "day"];
                fill(forms.get(form)?, &Vec::from_iter(zip(names, parts)))
            }
            Self::Time { forms } => {
                let hour = value / HOUR_STEPS;
                let clock = format!("{}:{:02}", (hour + 11) % 12 + 1, minute(value));
                let (upper, lower) = if hour < 12 { ("A", "a") } else { ("P", "p") };
                fill(forms.get(form)?, &[("clock", &clock), ("A", upper), ("a", lower)])
            }
            Self::Choice(options) => nth(options, value)?.get(form + 1)?.clone(),
        })
    }

    /// A value that is wrong when said in this form: often one of the `distractors`, or near.
    pub fn rival(
        &self,
        right: i64,
        form: usize,
        distractors: &[i64],
        rng: &mut Rng,
    ) -> Option<i64> {
        let said = self.say(right, form)?;
        let candidates = repeat_with(|| match rng.choice(distractors) {
            Some(&other) if rng.bool() => Some(other),
            _ if chance(rng, FAR_RATE) => self.draw(rng),
            _ => self.near(right, rng),
        });
        let differs = |&other: &i64| match self {
            Self::Number(number) => {
                number.forms.get(form).is_some_and(|form| number.differs(right, other, form))
            }
            _ => self.say(other, form).is_some_and(|other| other != said),
        };
        let in_range = |other: &i64| self.range().contains(other);
        candidates.take(ATTEMPTS).flatten().filter(in_range).find(differs)
    }

    fn near(&self, value: i64, rng: &mut Rng) -> Option<i64> {
        let step = match self {
            Self::Number(_) => return Some(number::near(value, rng)),
            Self::Choice(_) => return self.draw(rng),
            Self::Date { .. } => rng.choice([1, 3, MONTH_DAYS, YEAR_DAYS])?,
            Self::Time { .. } => rng.choice([3, HOUR_STEPS, 12 * HOUR_STEPS])?,
        };
        Some(value + step * rng.i64(-2..=2))
    }

    fn range(&self) -> RangeInclusive<i64> {
        match self {
            Self::Number(number) => number.range.0..=number.range.1,
            Self::Date { .. } => 0..=YEARS * YEAR_DAYS - 1,
            Self::Time { .. } => 0..=24 * HOUR_STEPS - 1,
            Self::Choice(options) => 0..=options.len() as i64 - 1,
        }
    }
}

fn date(value: i64) -> [i64; 3] {
    [FIRST_YEAR + value / YEAR_DAYS, value % YEAR_DAYS / MONTH_DAYS + 1, value % MONTH_DAYS + 1]
}

fn minute(value: i64) -> i64 {
    value % HOUR_STEPS * 60 / HOUR_STEPS
}

fn nth<T>(items: &[T], index: i64) -> Option<&T> {
    items.get(usize::try_from(index).ok()?)
}
