//! A threshold whose rate of false alarms holds on new answers, by split conformal prediction.
//!
//! If `k` of `n` clean scores lie above a threshold, the chance that its true rate is above `α` is
//! at most that of `k` or fewer successes in `n` trials of chance `α` (Vovk, 2012). That needs
//! nothing of the scores' distribution, only that they are drawn as new ones will be.

use fastrand::Rng;

/// Both are above 0 and below 1.
#[derive(Clone, Copy)]
pub struct Guarantee {
    pub false_alarms: f64,
    pub confidence: f64,
}

impl Guarantee {
    /// With fewer, even the highest score does not give it.
    pub fn clean_needed(self) -> usize {
        ((1.0 - self.confidence).ln() / (1.0 - self.false_alarms).ln()).ceil() as usize
    }

    /// The lowest threshold that gives it, rounded up to 0.001. `None` if the scores are too few.
    pub fn threshold(self, mut clean: Vec<f32>) -> Option<f64> {
        let above = self.allowed_above(clean.len())?;
        let (_, score, _) = clean.select_nth_unstable_by(above, |a, b| b.total_cmp(a));
        Some((f64::from(*score) * 1000.0).ceil() / 1000.0)
    }

    fn allowed_above(self, count: usize) -> Option<usize> {
        let (rate, trials) = (self.false_alarms, count as f64);
        // In logarithms, since the first terms of a large sample are below any float.
        let (mut log_term, mut sum) = (trials * (1.0 - rate).ln(), 0.0);
        let is_safe = |&above: &usize| {
            sum += log_term.exp();
            let successes = above as f64;
            log_term += ((trials - successes) / (successes + 1.0) * rate / (1.0 - rate)).ln();
            sum <= 1.0 - self.confidence
        };
        (0..count).take_while(is_safe).last()
    }
}

/// Drops some of the scores that were sampled more often than others, so that the rest are an even
/// sample of the traffic. Each comes with its weight.
pub fn thinned(scores: &[(f32, f64)], rng: &mut Rng) -> Vec<f32> {
    let heaviest = scores.iter().map(|&(_, weight)| weight).fold(0.0, f64::max);
    let kept = scores.iter().filter(|(_, weight)| rng.f64() * heaviest < *weight);
    kept.map(|&(score, _)| score).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUARANTEE: Guarantee = Guarantee { false_alarms: 0.02, confidence: 0.95 };

    #[test]
    fn it_needs_as_many_scores_as_it_says() {
        assert_eq!(GUARANTEE.clean_needed(), 149);
        assert_eq!(GUARANTEE.threshold(vec![0.5001; 148]), None);
        assert_eq!(GUARANTEE.threshold(vec![0.5001; 149]), Some(0.501));
        // The binomial's 5th percentile is 1,927 here.
        assert_eq!(GUARANTEE.allowed_above(100_000), Some(1926));
    }

    /// Scores are uniform, so a threshold's true rate is 1 less itself.
    #[test]
    fn it_fails_no_more_often_than_it_says_however_answers_were_sampled() {
        for unflagged_rate in [1.0, 0.2] {
            let fails = |&seed: &u64| {
                let rng = &mut Rng::with_seed(seed);
                let captured = (0..2000).filter_map(|_| {
                    let score = rng.f32();
                    let chance = if score > 0.9 { 1.0 } else { unflagged_rate };
                    (rng.f64() < chance).then_some((score, 1.0 / chance))
                });
                let threshold = GUARANTEE.threshold(thinned(&Vec::from_iter(captured), rng));
                1.0 - threshold.unwrap() > GUARANTEE.false_alarms
            };
            // Far fewer would mean that it is needlessly high.
            let failures = (0..1000).filter(fails).count();
            println!("{failures} of 1000 fail at {unflagged_rate}");
            assert!((10..=50).contains(&failures), "{failures} at {unflagged_rate}");
        }
    }
}
