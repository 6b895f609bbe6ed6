//! From a model's log-odds to the scores that it reports.

use serde::{Deserialize, Serialize};

/// Platt scaling. The default changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    pub scale: f32,
    pub bias: f32,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { scale: 1.0, bias: 0.0 }
    }
}

impl Calibration {
    /// Whether it keeps scores in their order.
    pub fn is_valid(self) -> bool {
        self.scale > 0.0 && self.scale.is_finite() && self.bias.is_finite()
    }

    /// NaN for log-odds that are not finite, since an overflow must not read as certainty.
    pub fn probability(self, log_odds: f32) -> f32 {
        if log_odds.is_finite() {
            (1.0 + (-(self.scale * log_odds + self.bias)).exp()).recip()
        } else {
            f32::NAN
        }
    }
}
