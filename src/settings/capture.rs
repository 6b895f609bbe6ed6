//! Which answers are captured, and for how long they are kept.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Route, Settings};
use crate::capture::Retention;

/// Shares of answers. The highest that applies to an answer is its chance of capture.
#[derive(Clone, Copy, Debug)]
pub struct CaptureRates {
    all: f64,
    flagged: f64,
    disagreement: f64,
}

impl CaptureRates {
    /// With the route's own rates in place of these.
    pub fn of_route(self, route: &Route) -> Self {
        Self {
            all: route.capture_rate.map_or(self.all, |it| it.0),
            flagged: route.capture_flagged_rate.map_or(self.flagged, |it| it.0),
            disagreement: route.capture_disagreement_rate.map_or(self.disagreement, |it| it.0),
        }
    }

    pub fn chance(self, is_flagged: bool, shadow_disagrees: bool) -> f64 {
        let rate_if = |applies, rate| if applies { rate } else { 0.0 };
        let special = rate_if(is_flagged, self.flagged);
        self.all.max(special).max(rate_if(shadow_disagrees, self.disagreement))
    }
}

impl Settings {
    pub(crate) fn capture_rates(&self) -> CaptureRates {
        CaptureRates {
            all: self.capture_rate.0,
            flagged: self.capture_flagged_rate.0,
            disagreement: self.capture_disagreement_rate.0,
        }
    }

    pub(crate) fn retention(&self) -> Retention {
        Retention {
            max_bytes: u64::from(self.capture_mib.get()) << 20,
            max_age: Duration::from_hours(24) * self.capture_days.get(),
        }
    }

    /// Whoever sets a rate expects captures, and must not find out a day later that there are none.
    pub(crate) fn check_capture(&self, has_store: bool) -> Result<()> {
        let usual = self.capture_rates();
        let mut rates = self.routes.iter().map(|route| usual.of_route(route)).chain([usual]);
        ensure!(
            has_store || rates.all(|rates| rates.chance(true, true) == 0.0),
            "a capture rate is above 0, so the server must be started with capture_file"
        );
        Ok(())
    }
}
