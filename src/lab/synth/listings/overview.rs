//! Writes an overview of a business, in which a few facts are wrong.

use fastrand::Rng;
use serde_json::Value;

use super::Business;
use super::patterns::{Patterns, Remark};
use crate::lab::synth::answer::{Answer, Fault};
use crate::lab::synth::{chance, sample, split_sentences};

const ERROR_RATE: f64 = 0.1;
/// Those that follow the address.
const SENTENCES: usize = 6;
const MIN_QUOTE_BYTES: usize = 25;

pub struct Overview<'a> {
    pub business: &'a Business,
    /// It lends the wrong values.
    pub other: &'a Business,
    pub patterns: &'a Patterns,
}

type Piece = (String, Option<Fault>);
type Sentence = Vec<Piece>;

impl Overview<'_> {
    pub fn write(&self, rng: &mut Rng) -> Answer {
        let mut rest = vec![self.rating(rng), self.hours(rng), self.quote(rng)];
        rest.extend([true, false].map(|has| self.features(has, rng)));
        rest.extend([self.gist(rng), self.gist(rng)]);
        rest.dedup();
        let rest = sample(rng, rest.into_iter().flatten(), SENTENCES);
        let mut answer = Answer::default();
        for sentence in self.address(rng).into_iter().chain(rest) {
            answer.begin_sentence();
            sentence.into_iter().for_each(|(text, fault)| answer.push(&text, fault));
        }
        answer
    }

    fn address(&self, rng: &mut Rng) -> Option<Sentence> {
        let Business { name, address, city, .. } = self.business;
        let pattern = rng.choice(&self.patterns.addresses).filter(|_| !address.is_empty())?;
        let address = fact(address, &self.other.address, address, rng);
        fill(pattern, &[("name", plain(name)), ("address", address), ("city", plain(city))])
    }

    fn rating(&self, rng: &mut Rng) -> Option<Sentence> {
        let [right, wrong] =
            [self.business, self.other].map(|it| format!("{:.1}", it.business_stars));
        let stars = fact(&right, &wrong, &right, rng);
        fill(rng.choice(&self.patterns.ratings)?, &[("stars", stars)])
    }

    fn hours(&self, rng: &mut Rng) -> Option<Sentence> {
        let days = &self.patterns.days;
        let first = rng.choice(0..days.len())?;
        let hours = self.business.hours_on(&days[first])?;
        let (opens, closes) = hours.split_once('-').filter(|(opens, closes)| opens != closes)?;
        let alike = days[first..].iter().take_while(|it| self.business.hours_on(it) == Some(hours));
        let last = first + alike.count() - 1;
        let span = |last: usize| match days.get(last) {
            Some(day) if last > first => format!("{} to {day}", days[first]),
            _ => days[first].clone(),
        };
        let when = match rng.choice(last + 1..days.len()).filter(|_| chance(rng, ERROR_RATE)) {
            Some(beyond) => (span(beyond), Some(Fault::CONTRADICTED)),
            None => plain(&span(last)),
        };
        let [opens, closes] = [opens, closes].map(|time| {
            let (hour, minute) = time.split_once(':')?;
            let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
            let wrong = clock(hour % 24 + rng.choice([1, 2, 22, 23])?, minute);
            Some(fact(&clock(hour, minute), &wrong, time, rng))
        });
        let values = [("days", when), ("opens", opens?), ("closes", closes?)];
        fill(rng.choice(&self.patterns.hours)?, &values)
    }

    /// Says of one or two features that the business has them, or that it lacks them.
    fn features(&self, has: bool, rng: &mut Rng) -> Option<Sentence> {
        let reviews = self.business.reviews(|_| true);
        let claims = self.patterns.features.iter().filter_map(|feature| {
            let fault = match self.business.attributes.pointer(&feature.path) {
                Some(Value::Bool(state)) => (*state != has).then_some(Fault::CONTRADICTED),
                Some(Value::String(state)) => {
                    ((state != "no") != has).then(|| Fault::contradicts(state))
                }
                None | Some(Value::Null) => Some(Fault::UNSUPPORTED),
                Some(_) => return None,
            };
            // A review may support what the attributes do not.
            let is_used =
                fault.is_none() || chance(rng, ERROR_RATE) && !reviews.contains(&feature.cue);
            is_used.then(|| (feature.name.clone(), fault))
        });
        let (claims, count) = (Vec::from_iter(claims), rng.usize(1..=2));
        let mut chosen = sample(rng, claims, count).into_iter();
        let mut values = vec![("first", chosen.next()?)];
        values.extend(chosen.map(|second| ("second", second)));
        let all = if has { &self.patterns.has } else { &self.patterns.lacks };
        let fitting = all.iter().filter(|pattern| pattern.matches('{').count() == values.len());
        fill(rng.choice(Vec::from_iter(fitting))?, &values)
    }

    fn quote(&self, rng: &mut Rng) -> Option<Sentence> {
        let source = if chance(rng, ERROR_RATE) { self.other } else { self.business };
        let sentences = split_sentences(&rng.choice(&source.review_info)?.review_text);
        let quote =
            rng.choice(Vec::from_iter(sentences.filter(|it| it.len() >= MIN_QUOTE_BYTES)))?;
        let is_stated = self.business.review_info.iter().any(|it| it.review_text.contains(quote));
        let quote = (quote.into(), (!is_stated).then_some(Fault::UNSUPPORTED));
        fill(rng.choice(&self.patterns.quotes)?, &[("quote", quote)])
    }

    /// What the reviews say, in words that they do not use.
    fn gist(&self, rng: &mut Rng) -> Option<Sentence> {
        let topics = self.patterns.topics.iter();
        let praise = topics.clone().map(|topic| &topic.praise);
        let praise = remark(praise, &self.business.reviews(|stars| stars >= 4.0), rng);
        let complaint = topics.map(|topic| &topic.complaint);
        let complaint = remark(complaint, &self.business.reviews(|stars| stars <= 2.0), rng);
        let mut values = vec![("name", plain(&self.business.name))];
        values.extend(praise.map(|it| ("praise", it)));
        values.extend(complaint.map(|it| ("complaint", it)));
        let gists = self.patterns.gists.iter().filter_map(|pattern| fill(pattern, &values));
        rng.choice(Vec::from_iter(gists))
    }
}

fn remark<'a>(
    all: impl Iterator<Item = &'a Remark>,
    reviews: &str,
    rng: &mut Rng,
) -> Option<Piece> {
    let made = rng.choice(Vec::from_iter(all.filter(|remark| remark.is_in(reviews))))?;
    Some(plain(rng.choice(&made.wordings)?))
}

fn fact(right: &str, wrong: &str, truth: &str, rng: &mut Rng) -> Piece {
    if chance(rng, ERROR_RATE) && !wrong.is_empty() && !right.contains(wrong) {
        return (wrong.into(), Some(Fault::contradicts(truth)));
    }
    plain(right)
}

fn plain(text: &str) -> Piece {
    (text.into(), None)
}

/// `None` if the pattern has a `{name}` without a value.
fn fill(pattern: &str, values: &[(&str, Piece)]) -> Option<Sentence> {
    let value = |name| values.iter().find(|it| it.0 == name).map(|it| it.1.clone());
    let parts = pattern.split(['{', '}']).enumerate();
    parts.map(|(at, part)| if at % 2 == 0 { Some(plain(part)) } else { value(part) }).collect()
}

fn clock(hour: u8, minute: u8) -> String {
    let half = if hour % 24 < 12 { "AM" } else { "PM" };
    format!("{}:{minute:02} {half}", (hour % 12 + 11) % 12 + 1)
}
