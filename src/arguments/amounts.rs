//! The numbers of a conversation, however they are written.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9]+(?:[.,'][0-9]+|[ \u{a0}\u{202f}][0-9]{3}\b)*) ?(?i:(k\b|thousand|m\b|million|万|萬|만))?")
        .expect("the pattern is valid")
});
const SMALL_WORDS: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];
const TENS_WORDS: [&str; 8] =
    ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
/// An API may count in cents where people do not, or the other way round.
const UNIT_FACTORS: [f64; 3] = [1.0, 100.0, 0.01];

/// In ten-thousandths, so that a hundredth of a price is still exact.
#[derive(Default)]
pub struct Amounts(HashSet<u64>);

/// Whether a string is a number, perhaps with its currency.
pub fn is_amount(text: &str) -> bool {
    NUMBER.find_iter(text).count() == 1 && text.chars().filter(|it| it.is_alphabetic()).count() <= 3
}

impl Amounts {
    pub fn add(&mut self, text: &str) {
        self.0.extend(readings(text).chain(in_english_words(text)).map(key));
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }

    pub fn has(&self, amount: &str) -> bool {
        let is_given =
            |it: f64| it == 0.0 || UNIT_FACTORS.iter().any(|by| self.0.contains(&key(it * by)));
        match amount.parse::<f64>() {
            Ok(number) => is_given(number.abs()),
            Err(_) => readings(amount).take(2).any(is_given),
        }
    }
}

fn key(number: f64) -> u64 {
    (number * 1e4).round() as u64
}

/// What each number may mean: with a decimal point, with a decimal comma, and as a list.
fn readings(text: &str) -> impl Iterator<Item = f64> {
    NUMBER.captures_iter(text).flat_map(|found| {
        let with_mark = |mark| {
            let kept = found[1].chars().filter(|&it| it.is_ascii_digit() || it == mark);
            String::from_iter(kept).replace(',', ".")
        };
        let listed = found[1].split([',', ' ']).map(String::from);
        let numbers = [with_mark('.'), with_mark(',')].into_iter().chain(listed);
        let numbers = Vec::from_iter(numbers.filter_map(|number| number.parse::<f64>().ok()));
        let factor = match found.get(2).map(|word| word.as_str().to_lowercase()).as_deref() {
            None => 1.0,
            Some("k" | "thousand") => 1e3,
            Some("m" | "million") => 1e6,
            Some(_) => 1e4,
        };
        Vec::from_iter(numbers.iter().map(|number| number * factor).chain(numbers.clone()))
    })
}

/// "Two hundred and five" gives 2, 200 and 205.
fn in_english_words(text: &str) -> impl Iterator<Item = f64> {
    let (mut thousands, mut rest) = (0.0, 0.0_f64);
    let words = text.split(|it: char| !it.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.filter_map(move |word| {
        let is = |known: &&str| known.eq_ignore_ascii_case(word);
        let tens = || TENS_WORDS.iter().position(is).map(|index| 10 * (index + 2));
        match SMALL_WORDS.iter().position(is).or_else(tens) {
            Some(number) => rest += number as f64,
            None if is(&"hundred") => rest = rest.max(1.0) * 100.0,
            None if is(&"thousand") => (thousands, rest) = (rest.max(1.0) * 1e3, 0.0),
            None if is(&"and") => return None,
            None => {
                (thousands, rest) = (0.0, 0.0);
                return None;
            }
        }
        Some(thousands + rest)
    })
}
