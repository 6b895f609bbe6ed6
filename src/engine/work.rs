//! What a stream asks of the engine, and what it gets back.

use std::sync::Arc;

use crate::model::Score;

/// Lower is older.
pub type StreamId = u64;
/// One load of a checkpoint.
pub type ModelId = u64;

/// For an incremental model, a sentence or a part of a long one. For a pair model, a whole pass.
#[derive(Clone, Debug)]
pub struct Block {
    /// The submitter's own number for it.
    pub serial: u64,
    /// The page slot of its first token; 0 starts a new page. A pair model has no pages.
    pub slot: usize,
    pub ids: Arc<[u32]>,
}

#[derive(Debug, Default)]
pub struct Work {
    /// Blocks whose scores settle. Each is scored, in order.
    pub closed: Vec<Block>,
    /// Blocks of a draft, whose scores are provisional. Those that are still queued when more work
    /// comes have no outcome.
    pub open: Vec<Block>,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.open.is_empty()
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub serial: u64,
    /// One for each token, or `None` for a draft that was skipped under load.
    pub scores: Option<Vec<Score>>,
}

pub type Delivery = Result<Vec<Outcome>, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the prompt needs {needed_mib} MiB of cache, more than cache_mib ({budget_mib})")]
    LargerThanCache { needed_mib: usize, budget_mib: usize },
    #[error("the cache is full (cache_mib); retry later")]
    CacheFull,
    #[error("too much work is waiting (max_queue_seconds, max_backlog_steps); retry later")]
    Overloaded,
    #[error("the model failed: {0}")]
    Forward(String),
    #[error("the model has stopped")]
    Stopped,
}
