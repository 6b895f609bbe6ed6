//! Finds numbers, names and listed words in a text, and others to put in their place.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

use super::chance;

/// A number, or a word of a script that has letter case. Others have no mark for a word's end.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:[0-9]+(?:[.,:][0-9]+)*|[\p{Lu}\p{Ll}]\p{M}*)+").expect("the pattern is valid")
});
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\p{Ll},] (\p{Lu}\p{Ll}{3,})\b").expect("the pattern is valid"));

pub fn terms(text: &str) -> impl Iterator<Item = &str> {
    TERM.find_iter(text).map(|term| term.as_str())
}

/// The numbers in `text`, without times of day.
pub fn numbers(text: &str) -> impl Iterator<Item = &str> {
    terms(text)
        .filter(|term| term.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte)))
}

/// Capitalised words inside a sentence, which the text does not also have in lower case.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    let known: BTreeSet<_> = terms(text).collect();
    let names = NAME.captures_iter(text).map(|found| found.extract::<1>().1[0]);
    names.filter(move |name| !known.contains(name.to_lowercase().as_str()))
}

/// Where `fact` stands, and is not part of a longer word or number.
pub fn occurrences(text: &str, fact: &str) -> Vec<Range<usize>> {
    if fact.is_empty() || !text.contains(fact) {
        return Vec::new();
    }
    let terms: Vec<_> = TERM.find_iter(text).map(|term| term.range()).collect();
    let is_inside = |byte| {
        let next = terms.get(terms.partition_point(|term| term.end <= byte));
        next.is_some_and(|term| term.start < byte)
    };
    let found = text.match_indices(fact).map(|(start, _)| start..start + fact.len());
    found.filter(|found| !is_inside(found.start) && !is_inside(found.end)).collect()
}

/// One that is easily mistaken for `old`, which must have a digit.
pub fn other_number(old: &str, rng: &mut Rng) -> String {
    let near = |number: u32, most: u32, rng: &mut Rng| {
        let (number, step) = (u64::from(number), u64::from(rng.u32(1..=most)));
        if step < number && rng.bool() { number - step } else { number + step }.to_string()
    };
    match old.parse() {
        Ok(year @ 1000..2100) => near(year, if chance(rng, 0.8) { 10 } else { 90 }, rng),
        Ok(number) if chance(rng, 0.4) => near(number, 3, rng),
        Ok(number @ 1..) if chance(rng, 0.15) => {
            (u64::from(number) * [2, 3, 10][rng.usize(..3)]).to_string()
        }
        _ => {
            let digits: Vec<_> = old.match_indices(|it: char| it.is_ascii_digit()).collect();
            let Some((at, digit)) = rng.choice(digits) else { return old.into() };
            let others = (u8::from(at == 0)..10).map(|it| it.to_string()).filter(|it| it != digit);
            let other = rng.choice(others.collect::<Vec<_>>()).unwrap_or_default();
            [&old[..at], &other, &old[at + 1..]].concat()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_is_a_whole_word_or_number_in_any_script() {
        let text = "A320, 320.5, 1,320 and 320. 全长320米 at 320:15 near Zürich, Zürichsee";
        assert_eq!(occurrences(text, "320").len(), 2);
        assert_eq!(occurrences(text, "Zürich").len(), 1);
        assert_eq!(numbers(text).collect::<Vec<_>>(), ["320.5", "1,320", "320", "320"]);
        assert_eq!(names("The old Bridge in Москва is a bridge.").collect::<Vec<_>>(), ["Москва"]);
    }

    #[test]
    fn another_number_is_never_the_same() {
        let rng = &mut Rng::with_seed(1);
        for old in ["0", "1", "007", "1931", "4294967295", "99999999999999999999999", "3.50"] {
            for new in (0..200).map(|_| other_number(old, rng)) {
                assert_ne!(new, old);
                assert_eq!(numbers(&new).collect::<Vec<_>>(), [&new]);
            }
        }
    }
}
