//! The words of a conversation, against which ids and paths are checked. Letter case is ignored.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use regex::Regex;

/// A file's name, a host or an address.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w.@+-]+").expect("the pattern is valid"));
/// The same, where a script without spaces touches it.
static ASCII_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[a-z0-9_.@+-]+").expect("the pattern is valid"));
static DIGITS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9]+").expect("the pattern is valid"));
/// A phone, card or account number, written in groups.
static GROUPED_DIGITS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]+(?:[ ().-]{1,2}[0-9]+)+").expect("the pattern is valid"));
/// A model may add a country's code to a phone number.
const MAX_PREFIX_DIGITS: usize = 3;
const MIN_PHONE_DIGITS: usize = 8;

/// Only hashes are kept, which take a fraction of the memory.
#[derive(Default)]
pub struct Terms(HashSet<u64>);

impl Terms {
    pub fn add(&mut self, text: &str) {
        let text = text.to_lowercase();
        for pattern in [&NAME, &ASCII_NAME, &DIGITS] {
            pattern.find_iter(&text).for_each(|name| self.insert(bare(name.as_str())));
        }
        let mut before = "";
        for run in runs(&text) {
            self.insert(run);
            // "BA 117" gives BA117.
            if run.starts_with(|it: char| it.is_ascii_digit()) {
                self.insert(&[before, run].concat());
            }
            before = run;
        }
        for number in GROUPED_DIGITS.find_iter(&text) {
            let digits = digits(number.as_str());
            self.insert(&digits);
            self.insert(digits.trim_start_matches('0'));
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }

    /// The parts with a digit must have been given, so that "order 1234" gives ORD-1234.
    pub fn has_id(&self, id: &str) -> bool {
        let id = id.to_lowercase();
        if id.contains('@') {
            return id.split([',', ';']).all(|address| self.contains(address));
        }
        let digits = digits(&id);
        let is_telling =
            |run: &&str| digits.is_empty() || run.bytes().any(|it| it.is_ascii_digit());
        let has_parts = runs(&id).filter(is_telling).all(|run| self.contains(run));
        let is_phone = !id.contains(char::is_alphabetic) && digits.len() >= MIN_PHONE_DIGITS;
        has_parts
            || (is_phone && (0..=MAX_PREFIX_DIGITS).any(|skip| self.contains(&digits[skip..])))
    }

    /// Each name in it must have been given, in any place. A pattern's wildcards need not be.
    pub fn has_path(&self, path: &str) -> bool {
        let path = path.to_lowercase();
        let path = path.split_once("://").map_or(&path[..], |(_, rest)| rest);
        let parts = path.split('?').take(1).flat_map(|it| it.split(['/', '\\']));
        let names = parts.filter(|part| !part.contains('*')).flat_map(|part| NAME.find_iter(part));
        names.map(|name| bare(name.as_str())).all(|it| it.is_empty() || self.contains(it))
    }

    fn insert(&mut self, term: &str) {
        self.0.insert(self.0.hasher().hash_one(term));
    }

    fn contains(&self, term: &str) -> bool {
        self.0.contains(&self.0.hasher().hash_one(term))
    }
}

/// Without a sentence's full stop, or what a host may as well lack.
fn bare(name: &str) -> &str {
    name.trim_matches('.').trim_start_matches("www.")
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}
