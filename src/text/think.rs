//! Tells an answer from the reasoning that some models write into it between `<think>` tags.

use std::mem;

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
];

#[derive(Debug, PartialEq)]
pub enum Piece {
    Answer(String),
    Reasoning(String),
}

/// Reasoning that opens a text is known at once. A later tag counts only when it closes, or a mere
/// mention of one would hide the rest of the answer.
#[derive(Debug, Default)]
pub struct ThinkTags {
    /// The text that is not known yet to be either.
    pending: String,
    /// How much of that is the blank space before an answer.
    blank_bytes: usize,
    /// The tag that would close the reasoning.
    awaited: Option<&'static str>,
    has_answer: bool,
    pieces: Vec<Piece>,
}

impl ThinkTags {
    /// In order, the pieces spell all the text that has been pushed, but for what is still pending.
    pub fn push(&mut self, chunk: &str) -> Vec<Piece> {
        for character in chunk.chars() {
            self.pending.push(character);
            match self.awaited {
                Some(closing) => self.read_reasoning(closing),
                None => self.read_answer(character),
            }
        }
        mem::take(&mut self.pieces)
    }

    /// The piece that was pending.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.settle(self.pending.len(), self.awaited.is_some() && !self.has_answer);
        mem::take(&mut self.pieces)
    }

    fn read_reasoning(&mut self, closing: &str) {
        if self.pending.ends_with(closing) {
            self.awaited = None;
            self.settle(self.pending.len(), true);
        } else if !self.has_answer {
            self.settle(self.pending.len() - self.partial(closing), true);
        }
    }

    fn read_answer(&mut self, last: char) {
        if let Some((_, closing)) = TAGS.iter().find(|(opening, _)| self.pending.ends_with(opening))
        {
            self.awaited = Some(closing);
            return self.read_reasoning(closing);
        }
        let partial = TAGS.iter().map(|(opening, _)| self.partial(opening)).max().unwrap_or(0);
        let known = self.pending.len() - partial;
        // Blank space waits at the start, since reasoning may follow it.
        if !self.has_answer && last.is_whitespace() && self.blank_bytes + last.len_utf8() == known {
            self.blank_bytes = known;
        }
        if known > self.blank_bytes {
            self.settle(known, false);
        }
    }

    /// The bytes at the end that may grow into `tag`.
    fn partial(&self, tag: &str) -> usize {
        (1..tag.len()).rfind(|&bytes| self.pending.ends_with(&tag[..bytes])).unwrap_or(0)
    }

    fn settle(&mut self, bytes: usize, is_reasoning: bool) {
        if bytes == 0 {
            return;
        }
        let text = self.pending.drain(..bytes);
        self.has_answer |= !is_reasoning;
        self.blank_bytes = 0;
        match (self.pieces.last_mut(), is_reasoning) {
            (Some(Piece::Reasoning(last)), true) | (Some(Piece::Answer(last)), false) => {
                last.extend(text);
            }
            (_, true) => self.pieces.push(Piece::Reasoning(text.collect())),
            (_, false) => self.pieces.push(Piece::Answer(text.collect())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_same_wherever_the_text_is_cut() {
        for (text, answer) in [
            ("<think>1920?</think>It is 1874.", "It is 1874."),
            (" \n<thinking>a < b </think></thinking>\n\n桥 <b>", "\n\n桥 <b>"),
            ("<think>a</think> <think>b</think>Yes", "Yes"),
            ("One. <think>Hm.</think>Two.", "One. Two."),
            ("Write <think> first. It is 1952.", "Write <think> first. It is 1952."),
            (" <t <think> no", " <t <think> no"),
            ("<think>Cut off </thi", ""),
            ("  <thi", "  <thi"),
        ] {
            for cut in (0..=text.len()).filter(|&byte| text.is_char_boundary(byte)) {
                let mut tags = ThinkTags::default();
                let pieces = [tags.push(&text[..cut]), tags.push(&text[cut..]), tags.finish()];
                let (mut all, mut found) = (String::new(), String::new());
                for piece in pieces.iter().flatten() {
                    let (Piece::Answer(text) | Piece::Reasoning(text)) = piece;
                    all.push_str(text);
                    found.extend(matches!(piece, Piece::Answer(_)).then_some(text.as_str()));
                }
                assert_eq!((&all[..], &found[..]), (text, answer));
            }
        }
    }

    #[test]
    fn opening_reasoning_does_not_wait_for_its_end() {
        let pieces = ThinkTags::default().push("<think>Hm, </t");
        assert_eq!(pieces, [Piece::Reasoning("<think>Hm, ".into())]);
    }
}
