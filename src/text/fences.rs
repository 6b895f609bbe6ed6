//! Where a growing Markdown text has fenced code.

use std::ops::Range;

const MIN_MARKS: usize = 3;

#[derive(Debug, Default)]
pub struct Fences {
    /// The bytes of each code block, its fences included. One that is still open has no end.
    blocks: Vec<Range<usize>>,
    /// The marks that would close the last block.
    awaited: Option<String>,
    line: String,
    line_start: usize,
}

impl Fences {
    pub fn push(&mut self, chunk: &str) {
        for piece in chunk.split_inclusive('\n') {
            self.line.push_str(piece);
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    /// Whether these bytes are all within one block. `None` while that depends on whether the block
    /// will be closed.
    pub fn covers(&self, bytes: Range<usize>) -> Option<bool> {
        let before =
            &self.blocks[..self.blocks.partition_point(|block| block.start <= bytes.start)];
        let end = before.last().map_or(0, |block| block.end);
        (end != usize::MAX).then_some(bytes.end <= end)
    }

    /// The text has ended. A block that is still open is none.
    pub fn finish(&mut self) {
        self.end_line();
        if self.awaited.take().is_some() {
            self.blocks.pop();
        }
    }

    /// Any indent is allowed, since models put code into lists.
    fn end_line(&mut self) {
        let (line, line_end) = (self.line.trim(), self.line_start + self.line.len());
        let mark = if line.starts_with('~') { '~' } else { '`' };
        let info = line.trim_start_matches(mark);
        let marks = &line[..line.len() - info.len()];
        match (&self.awaited, self.blocks.last_mut()) {
            (Some(awaited), Some(block)) if marks.starts_with(awaited) && info.is_empty() => {
                block.end = line_end;
                self.awaited = None;
            }
            (None, _) if marks.len() >= MIN_MARKS && !info.contains('`') => {
                self.blocks.push(self.line_start..usize::MAX);
                self.awaited = Some(marks.into());
            }
            _ => {}
        }
        self.line_start = line_end;
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_between_matching_marks_is_code() {
        let text = "prose\n```rust\ncode\n~~~\ncode\n``` no\ncode\n```\nprose\n```a``` prose\nprose\n\
                    - prose\r\n  ~~~~\r\n  code\r\n  ~~~\r\n  code\r\n  ~~~~~\r\nprose\n```\ncode\n```";
        let mut fences = Fences::default();
        text.split_inclusive(|_| true).for_each(|character| fences.push(character));
        let last = text.rfind("code").unwrap();
        assert_eq!(fences.covers(last..last + 4), None);
        fences.finish();
        for (word, is_code) in [("code", true), ("prose", false)] {
            for (start, _) in text.match_indices(word) {
                assert_eq!(fences.covers(start..start + word.len()), Some(is_code), "at {start}");
            }
        }
        let across = text.find("code").unwrap()..text.find("```a").unwrap();
        assert_eq!(fences.covers(across), Some(false));
    }

    #[test]
    fn a_block_that_is_never_closed_is_none() {
        let mut fences = Fences::default();
        fences.push("```\nprose\n");
        fences.finish();
        assert_eq!(fences.covers(4..9), Some(false));
    }
}
