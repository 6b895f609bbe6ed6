//! What a stream asks of the engine, and what it gets back.

use crate::text::Token;

/// A sentence, or a part of a long one, with its place on the page.
#[derive(Clone, Debug)]
pub struct Block {
    /// The submitter's own number for it.
    pub serial: u64,
    /// The page slot of its first token; 0 starts a new page.
    pub slot: usize,
    pub tokens: Vec<Token>,
}

#[derive(Debug, Default)]
pub struct Work {
    /// Blocks of closed sentences. Each is scored, in order.
    pub closed: Vec<Block>,
    /// The open sentence so far. If it is still queued when more work comes, it has no outcome.
    pub open: Option<Block>,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.open.is_none()
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub block: Block,
    /// One for each token, or `None` for an open sentence that was skipped under load.
    pub probabilities: Option<Vec<f32>>,
}

pub type Delivery = Result<Vec<Outcome>, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the prompt needs {needed_mib} MiB of cache, more than cache_mib ({budget_mib})")]
    LargerThanCache { needed_mib: usize, budget_mib: usize },
    #[error("the cache is full (cache_mib); retry later")]
    CacheFull,
    #[error("too much work is waiting (max_backlog_steps); retry later")]
    Backlog,
    #[error("the model failed: {0}")]
    Forward(String),
    #[error("the model has stopped")]
    Stopped,
}
