//! JSON output.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

pub fn print(value: &impl Serialize) -> Result<()> {
    write(io::stdout(), value)
}

/// Writes one line. serde_json leaves the controls from U+007F up, which terminals also obey.
pub fn write(mut output: impl Write, value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        if character.is_control() {
            write!(line, "\\u{:04x}", u32::from(character))?;
        } else {
            line.push(character);
        }
    }
    Ok(writeln!(output, "{line}")?)
}
