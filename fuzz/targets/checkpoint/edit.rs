//! Small changes to a JSON file, most of which leave it fit to be read further.

use std::fmt;

use arbitrary::{Arbitrary, Result, Unstructured};
use serde_json::{Value, json};

const INTEGERS: [i64; 14] =
    [0, 1, 2, 3, 4, 8, 320, 1026, 65_535, 65_536, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, -1];
const FLOATS: [f64; 12] =
    [0.5, 1.0, 1e-5, 1e-40, 1e-300, 1e10, 1e20, 1e38, 1e300, -1e-5, -0.05, -1e30];
const WORDS: [&str; 16] = [
    "",
    "..",
    "xlm-roberta",
    "modernbert",
    "eurobert",
    "gelu",
    "silu",
    "default",
    "absolute",
    "full_attention",
    "sliding_attention",
    "pissa",
    "acme/tiny@main",
    "multilingual-base",
    "config.json",
    "model-00001-of-00002.safetensors",
];

pub struct Edit {
    file: &'static str,
    pointer: String,
    change: Change,
}

enum Change {
    Remove,
    Set(Value),
}

impl Edit {
    /// A change to one of `pointers` in `json`, which need not exist yet.
    pub fn choose(
        input: &mut Unstructured,
        file: &'static str,
        json: &Value,
        pointers: &[String],
    ) -> Result<Self> {
        let pointer = input.choose(pointers)?.clone();
        let old = json.pointer(&pointer).unwrap_or(&Value::Null);
        let change = match input.int_in_range(0..=7)? {
            0..=5 => Change::Set(value_like(input, old)?),
            6 => Change::Set(any_value(input)?),
            _ => Change::Remove,
        };
        Ok(Self { file, pointer, change })
    }

    /// Makes any objects that the way to the field lacks.
    pub fn apply(&self, json: &mut Value) {
        let (parent, last) = self.pointer.rsplit_once('/').expect("the root is never edited");
        let parent = parent.split('/').skip(1).fold(json, child);
        match (&self.change, parent) {
            (Change::Set(value), parent) => *child(parent, last) = value.clone(),
            (Change::Remove, Value::Object(fields)) => drop(fields.remove(last)),
            (Change::Remove, Value::Array(items)) => drop(items.pop()),
            (Change::Remove, _) => {}
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, pointer, change } = self;
        match change {
            Change::Remove => write!(formatter, "{file}: remove {pointer}"),
            Change::Set(value) => write!(formatter, "{file}: set {pointer} to {value}"),
        }
    }
}

/// The JSON pointer of everything within `json`.
pub fn pointers(json: &Value) -> Vec<String> {
    let children: Vec<_> = match json {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => (0..).map(|index: u8| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let with_own = |(key, value)| {
        let paths = [String::new()].into_iter().chain(pointers(value));
        paths.map(move |path| format!("/{key}{path}"))
    };
    children.into_iter().flat_map(with_own).collect()
}

fn child<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if let Some(index) = key.parse::<usize>().ok().filter(|&index| parent.get(index).is_some()) {
        return &mut parent[index];
    }
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[key]
}

fn value_like(input: &mut Unstructured, old: &Value) -> Result<Value> {
    match old {
        Value::Bool(old) => Ok(json!(!old)),
        Value::Number(old) => match old.as_i64() {
            Some(old) => integer(input, old),
            None => float(input),
        },
        Value::String(_) => word(input),
        _ => any_value(input),
    }
}

fn any_value(input: &mut Unstructured) -> Result<Value> {
    match input.int_in_range(0..=7)? {
        0 | 1 => integer(input, 16),
        2 => float(input),
        3 => word(input),
        4 => Ok(json!(bool::arbitrary(input)?)),
        5 => Ok(json!(vec![word(input)?; input.int_in_range(0..=4)?])),
        6 => Ok(json!({})),
        _ => Ok(Value::Null),
    }
}

fn integer(input: &mut Unstructured, old: i64) -> Result<Value> {
    Ok(json!(match input.int_in_range(0..=7)? {
        0 | 1 => old.saturating_add(input.int_in_range(-4..=4)?),
        2 => old.saturating_mul(2),
        3 => old / 2,
        4 | 5 => *input.choose(&INTEGERS)?,
        6 => input.int_in_range(0..=1100)?,
        _ => input.arbitrary()?,
    }))
}

fn float(input: &mut Unstructured) -> Result<Value> {
    Ok(json!(if input.ratio(3, 4)? { *input.choose(&FLOATS)? } else { input.arbitrary()? }))
}

fn word(input: &mut Unstructured) -> Result<Value> {
    Ok(json!(if input.ratio(3, 4)? { *input.choose(&WORDS)? } else { input.arbitrary()? }))
}
