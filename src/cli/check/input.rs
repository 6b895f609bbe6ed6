//! Reads files and standard input. Line ends become `\n`, as when Python opens a text file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use utf8_chars::BufReadCharsExt;

use crate::decode;

const READ_AHEAD: usize = 256;

pub fn text(path: &Path) -> Result<String> {
    let text = decode::read_file(path)?;
    Ok(unix_line_ends(text.chars().map(Ok)).collect::<io::Result<_>>()?)
}

/// The lines of a file, or of standard input for `-`. They stay bytes, so that one line that is
/// not UTF-8 does not cost the rest.
pub fn lines(path: &Path) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
    let failure = format!("cannot read {}", path.display());
    let source: Box<dyn Read + Send> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).context(failure.clone())?)
    };
    let lines = BufReader::new(decode::utf8(source)).split(b'\n');
    Ok(from_thread(move |send| lines.map(|line| line.context(failure.clone())).all(send)))
}

/// Standard input as it arrives, cut only between characters.
pub fn piped_chunks() -> BoxStream<'static, Result<String>> {
    let characters = from_thread(|send| {
        let mut stdin = BufReader::new(decode::utf8(io::stdin()));
        let characters = unix_line_ends(stdin.chars());
        characters.map(|next| next.context("cannot read standard input as UTF-8")).all(send)
    });
    characters.ready_chunks(READ_AHEAD).map(|chunk| chunk.into_iter().collect()).boxed()
}

fn unix_line_ends(
    characters: impl Iterator<Item = io::Result<char>>,
) -> impl Iterator<Item = io::Result<char>> {
    let mut after_return = false;
    characters.filter_map(move |next| {
        let was_after_return = std::mem::replace(&mut after_return, matches!(next, Ok('\r')));
        match next {
            Ok('\n') if was_after_return => None,
            Ok('\r') => Some(Ok('\n')),
            other => Some(other),
        }
    })
}

/// Runs a blocking reader on a thread of its own, which unlike Tokio's does not delay the exit.
/// The reader's `send` returns false once nobody listens.
fn from_thread<T: Send + 'static>(
    read: impl FnOnce(&mut dyn FnMut(T) -> bool) -> bool + Send + 'static,
) -> BoxStream<'static, T> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    thread::spawn(move || read(&mut |item| sender.blocking_send(item).is_ok()));
    ReceiverStream::new(receiver).boxed()
}
