//! How much of a text the tokenizer has no tokens for. The model cannot judge that part.

use std::ops::AddAssign;

/// Counts of characters, whitespace aside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Legibility {
    visible: usize,
    unknown: usize,
    unknown_letters: usize,
}

impl Legibility {
    pub fn new<'a>(text: &str, unknown_parts: impl Iterator<Item = &'a str>) -> Self {
        let is_visible = |c: &char| !c.is_whitespace();
        let mut counts =
            Self { visible: text.chars().filter(is_visible).count(), ..Self::default() };
        for unknown in unknown_parts.flat_map(str::chars).filter(is_visible) {
            counts.unknown += 1;
            counts.unknown_letters += usize::from(unknown.is_alphanumeric());
        }
        counts
    }

    pub fn is_mostly_unknown(&self) -> bool {
        2 * self.unknown > self.visible
    }

    /// Whether what is unknown could state a fact, as a closing emoji cannot.
    pub fn hides_words(&self) -> bool {
        self.is_mostly_unknown() && self.unknown_letters > 0
    }

    pub fn is_blank(&self) -> bool {
        self.visible == 0
    }
}

impl AddAssign for Legibility {
    fn add_assign(&mut self, other: Self) {
        self.visible += other.visible;
        self.unknown += other.unknown;
        self.unknown_letters += other.unknown_letters;
    }
}
