//! How much work waits, summed over streams as they change.

use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// How long a new stream would wait for its turn.
    pub wait: Duration,
    /// The tokens that cannot be skipped, at most one step's for each stream.
    pub backlog_tokens: usize,
    pub draft_tokens: usize,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.wait += other.wait;
        self.backlog_tokens += other.backlog_tokens;
        self.draft_tokens += other.draft_tokens;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.wait -= other.wait;
        self.backlog_tokens -= other.backlog_tokens;
        self.draft_tokens -= other.draft_tokens;
    }
}
