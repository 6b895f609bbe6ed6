//! Answers whose evidence is a JSON record, as a tool call returns it. A wrong value is another
//! record's under the same keys, so no list of fields is needed.

use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;
use serde_json::Value;

use super::answer::{Answer, Fault};
use super::draft::Draft;
use super::{Words, chance, facts, sample};
use crate::text::sentences;

const ERROR_RATE: f64 = 0.2;
/// A longer string is free text, which is quoted and not stated.
const MAX_VALUE_BYTES: usize = 60;

static HUMP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\p{Ll})(\p{Lu}\p{Ll})").expect("the pattern is valid"));

/// A value that is no list or object, with the keys that lead to it.
struct Field<'a> {
    keys: Vec<&'a str>,
    value: &'a Value,
    /// Whether it is inside a list, where its keys alone do not say which value is meant.
    is_in_list: bool,
}

pub fn draft(records: &[Value], words: &Words, rng: &mut Rng) -> Option<Draft> {
    let record = rng.choice(records)?;
    let own = fields(record);
    let lent: Vec<_> = (0..4).filter_map(|_| rng.choice(records)).flat_map(fields).collect();
    let mut answers = Vec::new();
    for _ in 0..rng.usize(2..=4) {
        let (mut answer, count) = (Answer::default(), rng.usize(1..=5));
        let mut chosen = sample(rng, own.iter().filter(|field| !field.value.is_null()), count);
        // A claim about what the record leaves out, or has as null.
        let is_unstated =
            |field: &&Field| !own.iter().any(|it| it.keys == field.keys && !it.value.is_null());
        let unstated: Vec<_> =
            lent.iter().filter(|field| !field.value.is_null()).filter(is_unstated).collect();
        chosen.extend(rng.choice(unstated).filter(|_| chance(rng, ERROR_RATE)));
        rng.shuffle(&mut chosen);
        for field in chosen {
            let rival = rival(field, &own, &lent, rng).filter(|_| chance(rng, ERROR_RATE));
            let value = rival.as_ref().unwrap_or(field.value);
            claim(field, value, fault(field, value, &own), words, &mut answer, rng);
        }
        answers.extend((!answer.text.is_empty()).then_some(answer));
    }
    let evidence = if rng.bool() { record.to_string() } else { format!("{record:#}") };
    let prompt = rng.choice(&words.record_questions).cloned().unwrap_or_default();
    (!answers.is_empty()).then(|| Draft { context: vec![evidence], prompt, answers })
}

fn fields(record: &Value) -> Vec<Field<'_>> {
    let (mut fields, mut open) =
        (Vec::new(), vec![Field { keys: Vec::new(), value: record, is_in_list: false }]);
    while let Some(Field { keys, value, is_in_list }) = open.pop() {
        match value {
            Value::Object(entries) => open.extend(entries.iter().map(|(key, value)| Field {
                keys: [&keys[..], &[key]].concat(),
                value,
                is_in_list,
            })),
            Value::Array(items) => {
                open.extend(items.iter().map(|value| Field {
                    keys: keys.clone(),
                    value,
                    is_in_list: true,
                }));
            }
            _ if keys.is_empty() || value.as_str().is_some_and(|text| text.trim().is_empty()) => {}
            _ => fields.push(Field { keys, value, is_in_list }),
        }
    }
    fields
}

/// A value that the record does not have under these keys.
fn rival(field: &Field, own: &[Field], lent: &[Field], rng: &mut Rng) -> Option<Value> {
    let alike = lent.iter().filter(|other| other.keys == field.keys && !other.value.is_null());
    let rival = match field.value {
        Value::Bool(state) => Value::Bool(!state),
        Value::Number(number) if rng.bool() => {
            facts::other_number(&number.to_string(), rng).parse().ok()?
        }
        _ => rng.choice(alike.collect::<Vec<_>>())?.value.clone(),
    };
    // "Pizza" is true of "Pizza, Pasta", and 4 of 4.0.
    let implies = |value: &Value| match (value, &rival) {
        (Value::String(text), Value::String(part)) => {
            text.to_lowercase().contains(&part.to_lowercase())
        }
        _ => value == &rival || value.as_f64().is_some_and(|number| Some(number) == rival.as_f64()),
    };
    (!own.iter().any(|it| it.keys == field.keys && implies(it.value))).then_some(rival)
}

/// Only a single, short value rules another out. A list or a free text merely does not have it.
fn fault(field: &Field, value: &Value, own: &[Field]) -> Option<Fault> {
    let mut stated = own.iter().filter(|it| it.keys == field.keys && !it.value.is_null());
    if stated.clone().any(|it| it.value == value) {
        return None;
    }
    let truth = stated.find(|it| !it.is_in_list).map(|it| plain(it.value));
    let truth = truth.filter(|truth| truth.len() <= MAX_VALUE_BYTES);
    Some(truth.map_or(Fault::UNSUPPORTED, |truth| Fault::contradicts(&truth)))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn claim(
    field: &Field,
    value: &Value,
    fault: Option<Fault>,
    words: &Words,
    answer: &mut Answer,
    rng: &mut Rng,
) {
    let keys = &field.keys[field.keys.len().saturating_sub(2)..];
    let name = HUMP.replace_all(&keys.join(" "), "$1 $2").replace(['_', '-'], " ").to_lowercase();
    let (ways, said) = match value {
        Value::Bool(state) => (if *state { &words.has } else { &words.lacks }, name.clone()),
        Value::String(text) if text.len() > MAX_VALUE_BYTES => {
            let quoted = rng.choice(sentences(text)).map_or("", |bytes| &text[bytes]);
            (&words.quotes, quoted.trim().trim_end_matches(['.', '!']).to_owned())
        }
        _ => (if field.is_in_list { &words.one_of } else { &words.states }, plain(value)),
    };
    let way = rng.choice(ways).and_then(|way| way.split_once("{value}"));
    if let Some((before, after)) = way.filter(|_| !said.is_empty()) {
        answer.begin_sentence();
        answer.push(&before.replace("{key}", &name), None);
        answer.push(&said, fault);
        answer.push(&after.replace("{key}", &name), None);
    }
}
