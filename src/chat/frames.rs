//! Cuts a response's body into frames that keep their bytes, so that they can be sent on unchanged.

use std::mem;
use std::num::NonZeroUsize;

use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::kind;

const DONE: &str = "[DONE]";
const BOM: &[u8] = "\u{feff}".as_bytes();
const BLANK_LINE_ENDINGS: [&[u8]; 3] = [b"\n\n", b"\r\r", b"\n\r\n"];

#[derive(Debug)]
pub struct Frame {
    pub raw: Vec<u8>,
    pub event: Event,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Json {
        name: Option<String>,
        payload: Value,
    },
    /// OpenAI's mark for the end of a stream.
    Done,
    /// Comments and blank lines.
    Filler,
    NotJson,
    /// A frame past the size limit. All that follows it counts as too long as well.
    TooLong,
}

impl Event {
    pub(super) fn named_by_type(payload: Value) -> Self {
        Self::Json { name: Some(kind(&payload).into()), payload }
    }

    fn parse(name: Option<String>, data: &[u8]) -> Self {
        match data.strip_prefix(BOM).unwrap_or(data).trim_ascii() {
            [] => Self::Filler,
            data if data == DONE.as_bytes() => Self::Done,
            data => serde_json::from_slice(data)
                .map_or(Self::NotJson, |payload| Self::Json { name, payload }),
        }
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
    /// `None` for a type of content that no chat API has.
    pub fn new(content_type: &str, limit: usize) -> Option<Self> {
        let media_type = content_type.split(';').next()?.trim().to_ascii_lowercase();
        let decoder = match media_type.as_str() {
            "text/event-stream" => Some(SseDecoder::with_limit(NonZeroUsize::MAX)),
            "application/json" => None,
            _ => return None,
        };
        Some(Self { decoder, pending: Vec::new(), limit, has_overflowed: false })
    }

    pub fn is_stream(&self) -> bool {
        self.decoder.is_some()
    }

    /// The frames that `bytes` complete. In order, frames hold every byte exactly once.
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let mut rest = bytes;
            let event = self.read(&mut rest);
            self.pending.extend_from_slice(&bytes[..bytes.len() - rest.len()]);
            bytes = rest;
            self.has_overflowed |= self.pending.len() > self.limit;
            let event = match event {
                _ if self.has_overflowed => Event::TooLong,
                Some(SseEvent::Message(message)) => message.into(),
                // A keep-alive must not wait for the next event.
                _ if self.is_stream() && self.is_between_events() => Event::Filler,
                _ => continue,
            };
            frames.push(Frame { raw: mem::take(&mut self.pending), event });
        }
        frames
    }

    /// What is left at the end of the body. Some clients read an event that lacks its blank line.
    pub fn finish(&mut self) -> Option<Frame> {
        let raw = Some(mem::take(&mut self.pending)).filter(|raw| !raw.is_empty())?;
        let event = match self.decoder.as_mut().map(|decoder| decoder.next(&mut &b"\n\n\n"[..])) {
            Some(Some(Ok(SseEvent::Message(message)))) => message.into(),
            Some(_) => Event::Filler,
            None => Event::parse(None, &raw),
        };
        Some(Frame { raw, event })
    }

    /// The bytes of a new or changed event.
    pub fn encode(&self, event: &Event) -> Vec<u8> {
        let text = match event {
            Event::Json { payload, .. } if !self.is_stream() => payload.to_string(),
            Event::Json { name: Some(name), payload } => {
                format!("event: {name}\ndata: {payload}\n\n")
            }
            Event::Json { name: None, payload } => format!("data: {payload}\n\n"),
            Event::Done => format!("data: {DONE}\n\n"),
            Event::Filler | Event::NotJson | Event::TooLong => String::new(),
        };
        text.into_bytes()
    }

    /// Reads up to the end of the next event, or all there is.
    fn read(&mut self, bytes: &mut &[u8]) -> Option<SseEvent> {
        let Some(decoder) = self.decoder.as_mut().filter(|_| !self.has_overflowed) else {
            *bytes = &[];
            return None;
        };
        // The decoder ends an event at the CR of a CRLF, but clients wait for the LF.
        if self.pending.is_empty()
            && let Some(rest) = bytes.strip_prefix(b"\n")
        {
            *bytes = rest;
            return decoder.next(&mut &b"\n"[..])?.ok();
        }
        decoder.next(bytes)?.ok()
    }

    fn is_between_events(&self) -> bool {
        self.pending == b"\n" || BLANK_LINE_ENDINGS.iter().any(|end| self.pending.ends_with(end))
    }
}

impl From<MessageEvent> for Event {
    fn from(MessageEvent { event, data, .. }: MessageEvent) -> Self {
        Self::parse((event != "message").then(|| event.into()), data.as_bytes())
    }
}
