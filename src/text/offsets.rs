//! The two units in which clients index text.

use std::ops::{Add, Range, Sub};

/// A place in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    pub chars: usize,
    pub bytes: usize,
}

impl Offset {
    pub fn end_of(text: &str) -> Self {
        Self { chars: text.chars().count(), bytes: text.len() }
    }
}

impl Add for Offset {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { chars: self.chars + other.chars, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Offset {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { chars: self.chars - other.chars, bytes: self.bytes - other.bytes }
    }
}

/// Converts one text's byte offsets to code points and back.
#[derive(Debug)]
pub struct Offsets {
    /// The byte at which each character starts, then the text's length.
    boundaries: Vec<usize>,
}

impl Offsets {
    pub fn new(text: &str) -> Self {
        let starts = text.char_indices().map(|(byte, _)| byte);
        Self { boundaries: starts.chain([text.len()]).collect() }
    }

    pub fn char_count(&self) -> usize {
        self.boundaries.len() - 1
    }

    /// The place before the character at `index`, or the end for `char_count()`.
    pub fn at(&self, index: usize) -> Offset {
        Offset { chars: index, bytes: self.boundaries[index] }
    }

    /// The characters that any of these bytes belong to.
    pub fn chars(&self, bytes: Range<usize>) -> Range<usize> {
        let start = self.boundaries.partition_point(|&boundary| boundary <= bytes.start) - 1;
        let end = self.boundaries.partition_point(|&boundary| boundary < bytes.end);
        start..end.clamp(start, self.char_count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_character_stands_for_all_of_it() {
        let offsets = Offsets::new("a→🔭b");
        assert_eq!(offsets.chars(1..4), 1..2);
        assert_eq!(offsets.chars(5..6), 2..3);
        assert_eq!(offsets.chars(8..99), 3..4);
        assert_eq!(offsets.at(3), Offset { chars: 3, bytes: 8 });
    }
}
