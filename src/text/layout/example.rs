//! A prompt and its answers as one sequence to train on, in which each token sees what it would
//! when served.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Example {
    pub ids: Vec<u32>,
    pub positions: Vec<u32>,
    /// The attention mask, as pairs of a range of queries and a range of keys that they see.
    pub sight: Vec<(Range<usize>, Range<usize>)>,
    pub targets: Vec<Target>,
}

/// A token that counts in the loss.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub index: usize,
    /// From 0, supported, to 1.
    pub label: f32,
}

impl Example {
    /// Adds tokens that see each other, and those of `seen`. Returns where they stand.
    pub fn push(
        &mut self,
        ids: &[u32],
        first_position: usize,
        seen: &[Range<usize>],
    ) -> Range<usize> {
        let own = self.ids.len()..self.ids.len() + ids.len();
        self.ids.extend(ids);
        self.positions.extend((first_position as u32..).take(ids.len()));
        self.sight.extend(seen.iter().chain([&own]).map(|keys| (own.clone(), keys.clone())));
        own
    }

    pub fn label(&mut self, tokens: Range<usize>, labels: impl IntoIterator<Item = f32>) {
        self.targets.extend(tokens.zip(labels).map(|(index, label)| Target { index, label }));
    }
}
