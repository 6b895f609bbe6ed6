//! Fits scores to how often they are right, and measures what is left.

use crate::checkpoint::Calibration;

const STEPS: usize = 200;
/// Keeps the scale positive for a model that has learned nothing.
const MIN_SCALE: f64 = 1e-3;
const BINS: usize = 10;

/// Platt scaling. Each sample says whether a text is wrong, and has its score.
pub fn fit_calibration(samples: &[(bool, f32)]) -> Calibration {
    // Platt's targets stop short of 0 and 1, so that a perfect separation has a finite fit.
    let wrong = samples.iter().filter(|(is_wrong, _)| *is_wrong).count() as f64;
    let targets = [1.0 / (samples.len() as f64 - wrong + 2.0), (wrong + 1.0) / (wrong + 2.0)];
    let point = |&(is_wrong, score): &(bool, f32)| {
        let score = f64::from(score).clamp(1e-7, 1.0 - 1e-7);
        ((score / (1.0 - score)).ln(), targets[usize::from(is_wrong)])
    };
    let points = Vec::from_iter(samples.iter().map(point));
    let sum = |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();

    // Newton's method with the largest curvature that there can be, so that no step overshoots. The
    // small term keeps the matrix regular.
    let [xx, x, n] = [sum(&|x, _| x * x) + 1e-6, sum(&|x, _| x), points.len() as f64 + 1e-6];
    let (mut scale, mut bias, step) = (0.0, 0.0, 4.0 / (xx * n - x * x));
    for _ in 0..STEPS {
        let error = move |x: f64, y: f64| (1.0 + (-(scale * x + bias)).exp()).recip() - y;
        let (by_scale, by_bias) = (sum(&|x, y| x * error(x, y)), sum(&error));
        scale -= step * (n * by_scale - x * by_bias);
        bias -= step * (xx * by_bias - x * by_scale);
    }
    Calibration { scale: scale.max(MIN_SCALE) as f32, bias: bias as f32 }
}

/// The expected calibration error: how far, in bins of a tenth, the mean score lies from the share
/// that is wrong. `None` without samples.
pub fn calibration_error(samples: &[(bool, f32)]) -> Option<f64> {
    let mut gaps = [0.0; BINS];
    for &(is_wrong, score) in samples {
        gaps[((score * BINS as f32) as usize).min(BINS - 1)] +=
            f64::from(score) - f64::from(is_wrong);
    }
    let total = gaps.into_iter().map(f64::abs).sum::<f64>();
    (!samples.is_empty()).then(|| total / samples.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_finds_the_scaling_that_the_labels_were_drawn_by() {
        let (truth, rng) =
            (Calibration { scale: 0.5, bias: -1.0 }, &mut fastrand::Rng::with_seed(0));
        let mut draw = || {
            let log_odds = 16.0 * rng.f32() - 8.0;
            (rng.f32() < truth.probability(log_odds), log_odds)
        };
        let drawn = Vec::from_iter((0..5000).map(|_| draw()));
        let scored = |by: Calibration| {
            Vec::from_iter(drawn.iter().map(|&(is_wrong, it)| (is_wrong, by.probability(it))))
        };
        let raw = scored(Calibration::default());
        let fitted = fit_calibration(&raw);
        assert!((fitted.scale - 0.5).abs() < 0.03 && (fitted.bias + 1.0).abs() < 0.1, "{fitted:?}");
        assert!(
            calibration_error(&raw) > Some(0.1) && calibration_error(&scored(fitted)) < Some(0.02)
        );
    }

    #[test]
    fn samples_that_decide_nothing_still_give_a_valid_fit() {
        for samples in [&[][..], &[(true, 0.5)], &[(true, 0.0), (false, 1.0)], &[(true, 1.0); 9]] {
            assert!(fit_calibration(samples).is_valid(), "{samples:?}");
        }
    }
}
