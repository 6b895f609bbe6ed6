//! What the server, `bench` and `eval` measure alike.

use std::collections::VecDeque;
use std::time::Instant;

/// By nearest rank, so it is a value that occurred. `None` if there are none.
pub fn percentile<T: Copy>(sorted: &[T], percent: usize) -> Option<T> {
    Some(sorted[(sorted.len() * percent).div_ceil(100).checked_sub(1)?])
}

/// When each piece of an answer arrived, until a report has got past it.
#[derive(Default)]
pub struct Arrivals(VecDeque<(usize, Instant)>);

impl Arrivals {
    /// The answer had grown to `end` bytes at `time`. Empty pieces share an entry, so that the
    /// answer's length bounds the queue.
    pub fn push(&mut self, end: usize, time: Instant) {
        if self.0.back().is_none_or(|&(last, _)| last < end) {
            self.0.push_back((end, time));
        }
    }

    /// Removes the oldest piece if it ends within `bytes`, and returns when it arrived.
    pub fn pop_within(&mut self, bytes: usize) -> Option<Instant> {
        self.0.pop_front_if(|(end, _)| *end <= bytes).map(|(_, time)| time)
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.0.front().map(|&(_, time)| time)
    }
}
