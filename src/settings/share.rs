//! A setting or a flag that lies from 0 to 1.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl Share {
    /// As an f32, to compare with a model's scores.
    pub fn score(self) -> f32 {
        self.0 as f32
    }
}

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Self, String> {
        let is_valid = (0.0..=1.0).contains(&share);
        is_valid.then_some(Self(share)).ok_or_else(|| format!("{share} is not from 0 to 1"))
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(number: &str) -> Result<Self, String> {
        number.parse::<f64>().map_err(|error| error.to_string())?.try_into()
    }
}
