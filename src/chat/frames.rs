//! Cuts a response's body into frames that keep their bytes, so that they can be sent on unchanged.

use std::mem;
use std::num::NonZeroUsize;

use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::json;

pub const DONE_EVENT: &str = "data: [DONE]\n\n";
const BLANK_LINE_ENDINGS: [&[u8]; 3] = [b"\n\n", b"\r\r", b"\n\r\n"];

#[derive(Debug)]
pub struct Frame {
    pub raw: Vec<u8>,
    /// The event's name, if it has one.
    pub name: Option<String>,
    pub data: Data,
}

#[derive(Debug, PartialEq)]
pub enum Data {
    Json {
        text: String,
        payload: Value,
    },
    /// OpenAI's mark for the end of a stream.
    Done,
    /// Comments and blank lines.
    Filler,
    NotJson,
    /// A frame past the size limit, or any that follows it.
    Skipped,
}

impl Data {
    fn parse(text: &str) -> Self {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Self::Filler,
            "[DONE]" => Self::Done,
            text => json::parse(text)
                .map_or(Self::NotJson, |payload| Self::Json { text: text.into(), payload }),
        }
    }

    /// Of a stream's bytes that hold no event. Some providers write an error there, as bare JSON.
    fn between_events(raw: &[u8]) -> Self {
        let text = String::from_utf8_lossy(raw);
        let is_field = |line: &str| {
            let name = line.split(':').next().unwrap_or_default();
            matches!(name.trim(), "" | "event" | "data" | "id" | "retry")
        };
        let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        if lines.all(is_field) { Self::Filler } else { Self::parse(&text) }
    }
}

pub struct Splitter {
    /// `None` for a body that is one JSON document.
    decoder: Option<SseDecoder>,
    pending: Vec<u8>,
    /// The limit on the bytes of one frame.
    limit: usize,
    has_overflowed: bool,
}

impl Splitter {
    pub fn new(is_stream: bool, limit: usize) -> Self {
        let decoder = is_stream.then(|| SseDecoder::with_limit(NonZeroUsize::MAX));
        Self { decoder, pending: Vec::new(), limit, has_overflowed: false }
    }

    pub fn is_stream(&self) -> bool {
        self.decoder.is_some()
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The frames that `bytes` complete. In order, frames hold every byte exactly once.
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let mut rest = bytes;
            let message = self.read(&mut rest);
            self.pending.extend_from_slice(&bytes[..bytes.len() - rest.len()]);
            bytes = rest;
            if self.has_overflowed || self.pending.len() > self.limit {
                frames.push(self.skip_rest());
            } else if message.is_some() || self.is_between_events() {
                frames.push(self.frame(message));
            }
        }
        frames
    }

    /// Stops reading, and gives up the bytes that wait for the end of their frame.
    pub fn skip_rest(&mut self) -> Frame {
        self.has_overflowed = true;
        Frame { raw: mem::take(&mut self.pending), name: None, data: Data::Skipped }
    }

    /// What is left at the end of the body. Some clients read an event that lacks its blank line.
    pub fn finish(&mut self) -> Option<Frame> {
        (!self.pending.is_empty()).then(|| {
            let message = (0..3).find_map(|_| self.read(&mut &b"\n"[..]));
            self.frame(message)
        })
    }

    /// The bytes of a new or changed frame.
    pub fn encode(&self, name: Option<&str>, json: &str) -> Vec<u8> {
        if !self.is_stream() {
            return json.into();
        }
        let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
        // Between JSON's tokens, a line break is as good as a space.
        format!("{name}data: {}\n\n", json.replace(['\r', '\n'], " ")).into_bytes()
    }

    fn frame(&mut self, message: Option<MessageEvent>) -> Frame {
        let raw = mem::take(&mut self.pending);
        let (name, data) = match message {
            Some(MessageEvent { event, data, .. }) => {
                ((event != "message").then(|| event.into()), Data::parse(&data))
            }
            None if self.is_stream() => (None, Data::between_events(&raw)),
            None => (None, Data::parse(&String::from_utf8_lossy(&raw))),
        };
        Frame { raw, name, data }
    }

    /// Reads up to the end of the next event, or all there is.
    fn read(&mut self, bytes: &mut &[u8]) -> Option<MessageEvent> {
        let Some(decoder) = self.decoder.as_mut().filter(|_| !self.has_overflowed) else {
            *bytes = &[];
            return None;
        };
        // A line at a time, so that a frame ends at its blank line even if it holds no event.
        let line_end = bytes.iter().position(|byte| b"\r\n".contains(byte));
        let (mut line, rest) = bytes.split_at(line_end.map_or(bytes.len(), |end| end + 1));
        *bytes = rest;
        match decoder.next(&mut line)? {
            Ok(SseEvent::Message(message)) => Some(message),
            _ => None,
        }
    }

    /// The decoder ends an event at the CR of a CRLF, but clients wait for the LF. Neither that nor
    /// a keep-alive may wait for the next event.
    fn is_between_events(&self) -> bool {
        let is_blank = |end: &&[u8]| self.pending.ends_with(end);
        self.is_stream() && (self.pending == b"\n" || BLANK_LINE_ENDINGS.iter().any(is_blank))
    }
}
