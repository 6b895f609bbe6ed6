//! Reads and edits JSON of any shape without panicking, and without changing what it does not edit.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// A surrogate pair, a lone surrogate (captured), or any other escape.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\")
        .expect("the pattern is valid")
});

/// Reads JSON as clients do: with a BOM, and with half of a surrogate pair, which a tool leaves
/// when it cuts a string.
pub fn parse(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&without_lone_surrogates(text)))
        .ok()
}

fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(text, |found: &Captures| {
        if found.get(1).is_some() { r"\ufffd".into() } else { found[0].to_owned() }
    })
}

/// `object` is the text of one that has fields.
pub fn with_field(object: &str, key: &str, value: &impl Serialize) -> String {
    match (object.trim_end().strip_suffix('}'), serde_json::to_string(value)) {
        (Some(fields), Ok(value)) => format!("{fields},{}:{value}}}", Value::from(key)),
        _ => object.into(),
    }
}

/// The text of `edited`, in which all that is unchanged stands as in `original`. A `Value` would
/// round long numbers.
pub fn rewritten(original: &str, edited: &Value) -> String {
    if parse(original).as_ref() == Some(edited) {
        return original.into();
    }
    let merge = |raw: Option<&&RawValue>, value: &Value| {
        raw.map_or_else(|| value.to_string(), |raw| rewritten(raw.get(), value))
    };
    match edited {
        Value::Object(fields) => {
            let raw: BTreeMap<String, &RawValue> =
                serde_json::from_str(original).unwrap_or_default();
            let fields = fields.iter().map(|(key, value)| {
                format!("{}:{}", Value::from(key.as_str()), merge(raw.get(key), value))
            });
            format!("{{{}}}", Vec::from_iter(fields).join(","))
        }
        Value::Array(entries) => {
            let raw: Vec<&RawValue> = serde_json::from_str(original).unwrap_or_default();
            let entries = entries.iter().enumerate().map(|(at, value)| merge(raw.get(at), value));
            format!("[{}]", Vec::from_iter(entries).join(","))
        }
        leaf => leaf.to_string(),
    }
}

pub fn kind(object: &Value) -> &str {
    string(object, "type")
}

pub fn string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub fn number(object: &Value, key: &str) -> u64 {
    object[key].as_u64().unwrap_or_default()
}

pub fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

/// A string as it is, null as nothing, and anything else as JSON. Providers write a tool call's
/// arguments in all three ways.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

/// Those of `keys` that `object` has, added to `defaults`.
pub fn pick(object: &Value, keys: &[&str], mut defaults: Value) -> Value {
    for (&key, value) in keys.iter().filter_map(|key| Some((key, object.get(key)?))) {
        set(&mut defaults, key, value.clone());
    }
    defaults
}

/// Unlike indexing, this does not panic on a value that is no object.
pub fn set(object: &mut Value, key: &str, value: impl Into<Value>) {
    if let Some(object) = object.as_object_mut() {
        object.insert(key.into(), value.into());
    }
}

pub fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

pub fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter).map(|(key, value)| (key.as_str(), value))
}

/// Keeps the first `count` entries of the list under `key`, and adds `last`.
pub fn end_list(object: &mut Value, key: &str, count: u64, last: Option<Value>) {
    let kept = list(object, key).iter().take(count as usize).cloned();
    set(object, key, Value::from_iter(Vec::from_iter(kept.chain(last))));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_one_unknown_character() {
        let text = r#"["a\ud83d", "\uDE00\ud83d\ude00", "\\ud83d"]"#;
        assert_eq!(parse(text), Some(json!(["a\u{fffd}", "\u{fffd}😀", r"\ud83d"])));
    }

    #[test]
    fn an_edit_leaves_other_numbers_and_escapes_as_written() {
        let kept = r#"{"n": 12345678901234567890123, "x": 0.10000000000000000555, "s": "\ud83d"}"#;
        let original = format!(r#"{{"list": [{kept}, "gone"], "stop": 1}} "#);
        let mut edited = parse(&original).unwrap();
        end_list(&mut edited, "list", 1, None);
        set(&mut edited, "stop", 2);
        assert_eq!(rewritten(&original, &edited), format!(r#"{{"list":[{kept}],"stop":2}}"#));
        assert!(with_field(&original, "a", &[1]).ends_with(r#""gone"], "stop": 1,"a":[1]}"#));
    }
}
