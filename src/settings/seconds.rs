//! A setting in seconds that may have a fraction.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        let is_valid = (0.001..=86_400.0).contains(&seconds);
        let duration = is_valid.then(|| Self(Duration::from_secs_f64(seconds)));
        duration.ok_or_else(|| format!("{seconds} is not from 0.001 to 86400 seconds"))
    }
}
