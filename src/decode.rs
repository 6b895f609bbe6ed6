//! Text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged,
/// so invalid UTF-8 remains an error for whoever reads it.
pub fn utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_to_string(bytes: impl Read) -> io::Result<String> {
    io::read_to_string(utf8(bytes))
}

pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(read_to_string);
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// A bearer token, without the whitespace that editors and `echo` leave around it.
pub fn read_token(path: &Path) -> anyhow::Result<String> {
    let token = read_file(path)?.trim().to_owned();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token, of ASCII letters, digits and punctuation",
        path.display()
    );
    Ok(token)
}
