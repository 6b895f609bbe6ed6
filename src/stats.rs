//! What the server, `bench` and `eval` measure alike.

use std::collections::VecDeque;
use std::fmt;
use std::iter::Sum;
use std::time::Instant;

use serde::Serialize;

/// The normal quantile of a two-sided interval of 95%.
const Z: f64 = 1.96;

/// By nearest rank, so it is a value that occurred. `None` if there are none.
pub fn percentile<T: Copy>(sorted: &[T], percent: usize) -> Option<T> {
    Some(sorted[(sorted.len() * percent).div_ceil(100).checked_sub(1)?])
}

/// The weights of some samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights {
    pub count: usize,
    pub sum: f64,
    pub squares: f64,
}

impl Weights {
    pub fn one(weight: f64) -> Self {
        Self { count: 1, sum: weight, squares: weight * weight }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { sum: self.sum * factor, squares: self.squares * factor * factor, ..self }
    }
}

impl Sum for Weights {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            count: all.count + part.count,
            sum: all.sum + part.sum,
            squares: all.squares + part.squares,
        })
    }
}

/// A weighted share with its interval of 95%: Wilson's, at Kish's effective sample size.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Proportion {
    pub share: f64,
    pub low: f64,
    pub high: f64,
    pub samples: usize,
}

impl Proportion {
    /// `None` if there are no samples.
    pub fn new(part: Weights, rest: Weights) -> Option<Self> {
        let all = Some([part, rest].into_iter().sum::<Weights>()).filter(|all| all.count > 0)?;
        let (share, size) = (part.sum / all.sum, all.sum * all.sum / all.squares);
        let spread = Z * (size * share * (1.0 - share) + Z * Z / 4.0).sqrt();
        let bound = |spread: f64| (size * share + Z * Z / 2.0 + spread) / (size + Z * Z);
        let (low, high) = (bound(-spread).max(0.0), bound(spread).min(1.0));
        Some(Self { share, low, high, samples: all.count })
    }
}

impl fmt::Display for Proportion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [share, low, high] = [self.share, self.low, self.high].map(|it| 100.0 * it);
        write!(formatter, "{share:.1}% ({low:.1} to {high:.1})")
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_weights_give_wilsons_interval() {
        let samples = |count| std::iter::repeat_n(Weights::one(7.0), count).sum();
        let proportion = Proportion::new(samples(2), samples(8)).unwrap();
        assert_eq!(proportion.to_string(), "20.0% (5.7 to 51.0)");
    }
}
