//! Text files as editors save them.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged,
/// so invalid UTF-8 remains an error for whoever reads it.
pub fn utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_to_string(bytes: impl Read) -> io::Result<String> {
    io::read_to_string(utf8(bytes))
}
