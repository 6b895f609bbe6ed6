//! One message's text. The client has it in parts, perhaps with reasoning among them, and the model
//! scores it as one text without that. This maps the second onto the first.

use std::ops::Range;

use crate::chat::{Place, Text};
use crate::proto::Span;
use crate::text::{Offset, Piece, ThinkTags};

#[derive(Default)]
pub struct AnswerText {
    /// All that the provider has written, joined.
    written: String,
    written_end: Offset,
    /// Where each part starts in that.
    parts: Vec<(Place, Offset)>,
    tags: ThinkTags,
    scored_end: Offset,
    /// For each stretch of reasoning: the byte of the scored text before which it stands, and the
    /// length of all reasoning up to its end.
    reasoning: Vec<(usize, Offset)>,
}

impl AnswerText {
    /// Returns the written bytes that `text` makes up, and what the model is to score next.
    pub fn push(&mut self, Text { place, text }: &Text) -> (Range<usize>, String) {
        if self.parts.last().is_none_or(|(last, _)| last != place) {
            self.parts.push((*place, self.written_end));
        }
        let start = self.written.len();
        self.written.push_str(text);
        self.written_end = self.written_end + Offset::end_of(text);
        let pieces = self.tags.push(text);
        (start..self.written.len(), self.scored(pieces))
    }

    /// The last text for the model.
    pub fn finish(&mut self) -> String {
        let pieces = self.tags.finish();
        self.scored(pieces)
    }

    pub fn scored_bytes(&self) -> usize {
        self.scored_end.bytes
    }

    pub fn written(&self, bytes: Range<usize>) -> &str {
        &self.written[bytes.start..self.written.floor_char_boundary(bytes.end)]
    }

    /// The written bytes that come before this byte of the scored text.
    pub fn written_before(&self, scored: usize) -> usize {
        scored.saturating_add(self.reasoning_before(scored).bytes)
    }

    /// The place of each part, with its written bytes.
    pub fn parts(&self) -> impl Iterator<Item = (Place, Range<usize>)> {
        (0..self.parts.len()).map(|part| self.part(part))
    }

    pub fn part(&self, part: usize) -> (Place, Range<usize>) {
        let (place, start) = self.parts[part];
        (place, start.bytes..self.part_end(part).bytes)
    }

    /// A span of the scored text, as one for each part that it touches, each with that part's number
    /// and offsets.
    pub fn locate(&self, span: &Span) -> Vec<(usize, Span)> {
        let offset = |chars, bytes| Offset { chars: chars as usize, bytes: bytes as usize };
        let (start, end) = (offset(span.start, span.start_byte), offset(span.end, span.end_byte));
        let start = start + self.reasoning_before(start.bytes);
        let end = end + self.reasoning_before(end.bytes.saturating_sub(1));
        let first = self.parts.partition_point(|(_, part)| part.bytes <= start.bytes);
        let touched = (first.saturating_sub(1)..self.parts.len())
            .take_while(|&part| self.parts[part].1.bytes < end.bytes);
        let pieces = touched.map(|part| {
            let (origin, part_end) = (self.parts[part].1, self.part_end(part));
            let from = if start.bytes < origin.bytes { origin } else { start };
            let to = if end.bytes > part_end.bytes { part_end } else { end };
            let text = self.written(from.bytes..to.bytes).into();
            let (from, to) = (from - origin, to - origin);
            let (start, start_byte) = (from.chars as u32, from.bytes as u32);
            let (end, end_byte) = (to.chars as u32, to.bytes as u32);
            (part, Span { start, end, start_byte, end_byte, text, ..span.clone() })
        });
        pieces.collect()
    }

    fn part_end(&self, part: usize) -> Offset {
        self.parts.get(part + 1).map_or(self.written_end, |&(_, start)| start)
    }

    fn reasoning_before(&self, scored: usize) -> Offset {
        let before = &self.reasoning[..self.reasoning.partition_point(|&(at, _)| at <= scored)];
        before.last().map_or_else(Offset::default, |&(_, length)| length)
    }

    fn scored(&mut self, pieces: Vec<Piece>) -> String {
        let mut scored = String::new();
        for piece in pieces {
            match piece {
                Piece::Answer(text) => {
                    self.scored_end = self.scored_end + Offset::end_of(&text);
                    scored.push_str(&text);
                }
                Piece::Reasoning(text) => {
                    let at = self.scored_end.bytes;
                    let length = self.reasoning_before(at) + Offset::end_of(&text);
                    self.reasoning.pop_if(|(last, _)| *last == at);
                    self.reasoning.push((at, length));
                }
            }
        }
        scored
    }
}
