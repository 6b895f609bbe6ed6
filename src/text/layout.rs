//! How a prompt and its answer are laid out for a model.

mod example;
mod incremental;
mod pair;

pub use example::{Example, PageBlock, Target};
pub use incremental::{IncrementalLayout, Pager, Windows};
pub use pair::{AnswerWindow, Frame, PairLayout, Plan};

#[derive(Clone, Debug)]
pub enum Layout {
    Incremental(IncrementalLayout),
    Pair(PairLayout),
}

impl Layout {
    pub fn incremental(&self) -> Option<IncrementalLayout> {
        match self {
            Self::Incremental(layout) => Some(*layout),
            Self::Pair(_) => None,
        }
    }

    /// Whether each passage and turn of a prompt is tokenized alone.
    pub fn is_aligned(&self) -> bool {
        matches!(self, Self::Incremental(layout) if layout.is_aligned())
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Incremental(_) => "incremental",
            Self::Pair(_) => "pair",
        }
    }
}
