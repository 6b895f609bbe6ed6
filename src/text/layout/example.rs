//! A prompt and its answers as one sequence to train on, in which each token sees what it would
//! when served.

use crate::text::SpanKind;

/// Its tokens are those of the windows, then those of the pages.
#[derive(Clone, Debug, Default)]
pub struct Example {
    pub ids: Vec<u32>,
    pub positions: Vec<u32>,
    /// The length of each run of tokens that sees only itself: a prompt's window, or a whole pair.
    pub windows: Vec<usize>,
    pub pages: Vec<Vec<PageBlock>>,
    pub targets: Vec<Target>,
}

/// It sees every window, the earlier blocks of its page, and itself.
#[derive(Clone, Copy, Debug)]
pub struct PageBlock {
    pub tokens: usize,
    /// A sentence that is cut short, which no other block sees.
    pub is_draft: bool,
}

/// A token that counts in the loss.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub index: usize,
    /// From 0, supported, to 1.
    pub label: f32,
    pub weight: f32,
    pub kind: Option<SpanKind>,
    /// The prompt's tokens that hold the true value, counted without those that wrap a window.
    pub truth: Vec<usize>,
}

impl Example {
    pub fn push_window(&mut self, ids: &[u32], first_position: usize) {
        self.windows.push(ids.len());
        self.push(ids, first_position);
    }

    pub fn start_page(&mut self) {
        self.pages.push(Vec::new());
    }

    /// Adds it to the last page.
    pub fn push_block(&mut self, ids: &[u32], first_position: usize, is_draft: bool) {
        if let Some(page) = self.pages.last_mut().filter(|_| !ids.is_empty()) {
            page.push(PageBlock { tokens: ids.len(), is_draft });
            self.push(ids, first_position);
        }
    }

    /// Makes targets of the tokens from `first` on.
    pub fn label(&mut self, first: usize, targets: impl IntoIterator<Item = Target>) {
        self.targets.extend((first..).zip(targets).map(|(index, it)| Target { index, ..it }));
    }

    /// Where the prompt's own tokens stand, without those that wrap a window.
    pub fn prompt_indices(&self) -> impl Iterator<Item = usize> {
        let inner = self.windows.iter().scan(0, |end, length| {
            *end += length;
            Some(*end - length + 1..*end - 1)
        });
        inner.flatten()
    }

    /// Takes over the answers of `other`, if that has the same prompt.
    pub fn try_merge(&mut self, other: &Self) -> bool {
        let prompt = self.windows.iter().sum();
        let is_shared = !other.pages.is_empty()
            && self.windows == other.windows
            && self.ids[..prompt] == other.ids[..prompt];
        if is_shared {
            let shift = self.ids.len() - prompt;
            let moved = |target: &Target| Target { index: target.index + shift, ..target.clone() };
            self.targets.extend(other.targets.iter().map(moved));
            self.ids.extend(&other.ids[prompt..]);
            self.positions.extend(&other.positions[prompt..]);
            self.pages.extend_from_slice(&other.pages);
        }
        is_shared
    }

    fn push(&mut self, ids: &[u32], first_position: usize) {
        self.ids.extend(ids);
        self.positions.extend((first_position as u32..).take(ids.len()));
    }
}
