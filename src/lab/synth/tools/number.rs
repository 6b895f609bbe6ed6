//! Quantities, and the units and formats in which they are said.

use fastrand::Rng;
use serde::Deserialize;

/// A rounded number is wrong only if it is off by this share and by `MIN_ERROR_STEPS`.
const MIN_ERROR_SHARE: f64 = 0.12;
/// In units of the last digit that is shown.
const MIN_ERROR_STEPS: f64 = 2.0;

/// Its values are whole numbers, in units of the last decimal that a tool result shows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Number {
    pub range: (i64, i64),
    #[serde(default)]
    pub decimals: u8,
    /// Whether a sum of its values means anything.
    #[serde(default)]
    pub adds: bool,
    pub forms: Vec<Form>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Form {
    pub text: String,
    factor: Option<f64>,
    #[serde(default)]
    offset: f64,
    #[serde(default)]
    decimals: u8,
    /// Whether nothing is lost to rounding, so that any other number is wrong.
    #[serde(default)]
    pub exact: bool,
}

impl Number {
    pub fn stated(&self, value: i64) -> String {
        format!("{:.*}", self.decimals.into(), value as f64 * step(self.decimals))
    }

    pub fn say(&self, value: i64, form: &Form) -> String {
        let number = format!("{:.*}", form.decimals.into(), self.rounded(value, form));
        form.text.replace("{}", &with_separators(&number))
    }

    /// Whether no way of rounding `right` gives what is said for `other`.
    pub fn differs(&self, right: i64, other: i64, form: &Form) -> bool {
        if form.exact {
            return right != other;
        }
        let right = self.converted(right, form);
        let least = (MIN_ERROR_SHARE * right.abs()).max(MIN_ERROR_STEPS * step(form.decimals));
        (self.rounded(other, form) - right).abs() >= least
    }

    fn converted(&self, value: i64, form: &Form) -> f64 {
        value as f64 * step(self.decimals) * form.factor.unwrap_or(1.0) + form.offset
    }

    fn rounded(&self, value: i64, form: &Form) -> f64 {
        (self.converted(value, form) / step(form.decimals)).round() * step(form.decimals)
    }
}

/// A value that is off by a little or by up to a half, as often above as below.
pub fn near(value: i64, rng: &mut Rng) -> i64 {
    let most = (value.abs() / if rng.bool() { 2 } else { 20 }).max(3);
    value + rng.i64(-most..=most)
}

fn step(decimals: u8) -> f64 {
    10_f64.powi(-i32::from(decimals))
}

fn with_separators(number: &str) -> String {
    let (mut text, sign) = (number.to_owned(), usize::from(number.starts_with('-')));
    let point = number.find('.').unwrap_or(number.len());
    for at in (sign + 1..point).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}
