//! Activation functions, under the names that a `config.json` gives them.

use serde::Deserialize;
use tch::{TchError, Tensor};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Gelu,
    Silu,
}

impl Activation {
    pub fn apply(self, input: &Tensor) -> Result<Tensor, TchError> {
        match self {
            Self::Gelu => input.f_gelu("none"),
            Self::Silu => input.f_silu(),
        }
    }
}
