//! The dates that a conversation names, or that its user points at from one that it names.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use time::{Date, Month};

/// How each month's name begins, in the larger languages of Europe.
const MONTHS: [&[&str]; 12] = [
    &["jan", "ene", "gen", "янв", "stycz", "ocak"],
    &["feb", "fév", "fev", "фев", "lut", "şubat"],
    &["mar", "mär", "maart", "мар"],
    &["apr", "avr", "abr", "апр", "kwie", "nisan"],
    &["may", "mai", "mag", "mei", "мая", "май", "maj"],
    &["jun", "juin", "giu", "июн", "czerw", "haziran"],
    &["jul", "juil", "lug", "июл", "lip", "temmuz"],
    &["aug", "aoû", "ago", "авг", "sierp", "ağustos"],
    &["sep", "set", "сен", "wrze", "eylül"],
    &["oct", "okt", "out", "ott", "окт", "paźdz", "ekim"],
    &["nov", "ноя", "listop", "kasım"],
    &["dec", "dez", "déc", "dic", "дек", "grud", "aralık"],
];
/// How many words may stand between a day and its month, as in "the 3rd to the 7th of June".
const MAX_WORDS_APART: usize = 5;

static YEAR_FIRST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9]{4})[-/.年년] ?([0-9]{1,2})[-/.月월] ?([0-9]{1,2})")
        .expect("the pattern is valid")
});
/// Whether the day or the month comes first is not known.
static YEAR_LAST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9]+)(?:[/.]|[月월] ?)([0-9]+)(?:[/.]([0-9]{4}))?")
        .expect("the pattern is valid")
});
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]+|\p{L}+").expect("the pattern is valid"));
/// Words that point at a date from today, with how many days away it may be, farthest first.
static RELATIVE: LazyLock<[(Regex, i32); 3]> = LazyLock::new(|| {
    [
        (r"month|monat|\bmois|\bm[eê]s\b|месяц|个月|ヶ月|来月|先月|달|\b[0-9]+(?:st|nd|rd|th)\b", 62),
        (
            r"week|(?:mon|tues|wednes|thurs|fri|satur|sun)day|\bdays|day (?:later|earlier)|(?:next|one) day|nights|woche|tag\b|semaine|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|semana|недел|周|星期|週|曜日|요일",
            14,
        ),
        (
            r"today|tonight|tomorrow|yesterday|last night|heute|morgen|gestern|aujourd|demain|\bhier\b|hoy|mañana|ayer|hoje|amanhã|ontem|oggi|domani|сегодня|завтра|вчера|[今明昨后][天日晚]|오늘|내일|어제",
            2,
        ),
    ]
    .map(|(words, days)| (Regex::new(words).expect("the pattern is valid"), days))
});

#[derive(Default)]
pub struct Dates {
    /// Those with a year, as Julian days.
    whole: BTreeSet<i32>,
    /// Those without, as a month and a day.
    yearless: BTreeSet<(u8, u8)>,
    years: BTreeSet<i32>,
    /// The months that the user names, whose first and last days bound a search.
    months: BTreeSet<u8>,
    /// How far from a whole date the user's words may point, in days.
    reach: i32,
}

/// Whether a value begins with a date in ISO's order.
pub fn is_date(text: &str) -> bool {
    YEAR_FIRST.find(text).is_some_and(|found| found.start() == 0) && text.len() <= 40
}

fn date(year: i32, month: u8, day: u8) -> Option<Date> {
    Date::from_calendar_date(year, Month::try_from(month).ok()?, day).ok()
}

fn year_first(text: &str) -> impl Iterator<Item = Option<Date>> {
    YEAR_FIRST
        .captures_iter(text)
        .map(|found| date(found[1].parse().ok()?, found[2].parse().ok()?, found[3].parse().ok()?))
}

impl Dates {
    pub fn add(&mut self, text: &str, is_users: bool) {
        year_first(text).flatten().for_each(|date| self.add_whole(date));
        let text = YEAR_FIRST.replace_all(text, " ").to_lowercase();
        for found in YEAR_LAST.captures_iter(&text) {
            if let (Ok(first), Ok(second)) = (found[1].parse(), found[2].parse()) {
                let year = found.get(3).and_then(|year| year.as_str().parse().ok());
                self.add_date(year, first, second);
                self.add_date(year, second, first);
            }
        }
        let words = Vec::from_iter(WORD.find_iter(&text).map(|word| word.as_str()));
        for (index, word) in words.iter().enumerate() {
            let is_named = |names: &&[&str]| names.iter().any(|name| word.starts_with(name));
            let Some(month) = MONTHS.iter().position(is_named).map(|it| it as u8 + 1) else {
                continue;
            };
            self.months.extend(is_users.then_some(month));
            let end = words.len().min(index + MAX_WORDS_APART + 1);
            let near = &words[index.saturating_sub(MAX_WORDS_APART + 1)..end];
            let year =
                words[index..end].iter().filter(|it| it.len() == 4).find_map(|it| it.parse().ok());
            near.iter()
                .filter_map(|day| day.parse().ok())
                .for_each(|day| self.add_date(year, month, day));
        }
        if is_users
            && let Some((_, days)) = RELATIVE.iter().find(|(words, _)| words.is_match(&text))
        {
            self.reach = self.reach.max(*days);
        }
    }

    pub fn has(&self, value: &str) -> bool {
        let Some(date) = year_first(value).next().flatten() else { return false };
        let (day, month) = (date.to_julian_day(), u8::from(date.month()));
        let is_bound = date.day() == 1 || date.next_day().is_some_and(|next| next.day() == 1);
        let is_named = self.yearless.contains(&(month, date.day()))
            || (is_bound && self.months.contains(&month));
        let has_year = self.years.is_empty()
            || self.years.range(date.year() - 1..=date.year() + 1).next().is_some();
        (is_named && has_year)
            || self.whole.range(day - self.reach..=day + self.reach).next().is_some()
    }

    fn add_date(&mut self, year: Option<i32>, month: u8, day: u8) {
        match year.filter(|year| (1900..2200).contains(year)) {
            Some(year) => date(year, month, day).into_iter().for_each(|date| self.add_whole(date)),
            None => drop(self.yearless.insert((month, day))),
        }
    }

    fn add_whole(&mut self, date: Date) {
        self.whole.insert(date.to_julian_day());
        self.years.insert(date.year());
    }
}
