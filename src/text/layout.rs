//! How a prompt and its answer are laid out for a model.

mod example;
mod incremental;
mod pair;

pub use example::Example;
pub use incremental::{IncrementalLayout, Pager};
pub use pair::{AnswerWindow, Frame, PairLayout, Plan};

#[derive(Clone, Debug)]
pub enum Layout {
    Incremental(IncrementalLayout),
    Pair(PairLayout),
}

impl Layout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Incremental(_) => "incremental",
            Self::Pair(_) => "pair",
        }
    }
}
