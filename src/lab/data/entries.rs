//! The JSON objects in a file, each with the line on which it starts.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

use crate::decode;

pub struct Entry {
    file: String,
    pub line: usize,
    pub fields: Map<String, Value>,
}

pub fn read_text(path: &Path) -> Result<String> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        return decode::read_file(path);
    }
    let text = File::open(path).map(MultiGzDecoder::new).and_then(decode::read_to_string);
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Reads JSON Lines, or one JSON list.
pub fn entries(path: &Path) -> Result<Vec<Entry>> {
    let (text, file) = (read_text(path)?, path.display().to_string());
    let values: Result<Vec<&RawValue>, _> = if text.trim_start().starts_with('[') {
        serde_json::from_str(&text)
    } else {
        Deserializer::from_str(&text).into_iter().collect()
    };
    let values = values.map_err(|error| anyhow!("{file} is not JSON: {error}"))?;
    let (mut line, mut counted) = (1, 0);
    let entries = values.into_iter().map(|value| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match serde_json::from_str(value.get()) {
            Ok(Value::Object(fields)) => Ok(Entry { file: file.clone(), line, fields }),
            Ok(_) => bail!("{file}, line {line}: a row must be a JSON object"),
            Err(error) => bail!("{file}, line {line}: {error} of the row"),
        }
    });
    entries.collect()
}

impl Entry {
    /// Gives an error of `read` its file and line.
    pub fn read<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(&mut self).with_context(|| format!("{}, line {}", self.file, self.line))
    }

    pub fn has(&self, name: &str) -> bool {
        self.key(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.get(self.key(name)?)
    }

    /// `None` if the field is missing or null.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.key(name).cloned().and_then(|key| self.fields.remove(&key));
        serde_path_to_error::deserialize(value.unwrap_or_default()).context(format!("bad {name}"))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.with_context(|| format!("there is no {name}"))
    }

    /// Empty if it is missing.
    pub fn text(&mut self, name: &str) -> Result<String> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    pub fn id(&mut self, name: &str) -> Result<Option<String>> {
        match self.take(name)? {
            None => Ok(None),
            Some(Value::String(id)) => Ok(Some(id)),
            Some(Value::Number(id)) => Ok(Some(id.to_string())),
            Some(_) => bail!("{name} must be a string or a number"),
        }
    }

    pub fn passages(&mut self) -> Result<Vec<String>> {
        match self.take("context")? {
            None => Ok(Vec::new()),
            Some(Value::String(passage)) => Ok(vec![passage]),
            Some(other) => serde_json::from_value(other)
                .map_err(|_| anyhow!("context must be a string or a list of strings")),
        }
    }

    /// Keys match in any letter case.
    fn key(&self, name: &str) -> Option<&String> {
        self.fields.keys().find(|key| key.trim().eq_ignore_ascii_case(name))
    }
}
