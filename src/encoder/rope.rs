//! The rotary settings of a `config.json`.

use anyhow::{Result, ensure};
use serde::Deserialize;

/// `rope_parameters` in transformers 5, or `rope_scaling` in version 4.
#[derive(Deserialize)]
pub struct Parameters {
    rope_theta: Option<f64>,
    rope_type: Option<String>,
    /// The older name of `rope_type`. A file may have both.
    r#type: Option<String>,
    partial_rotary_factor: Option<f64>,
}

/// The base of the angles, if the newer field gives one. Only plain rotation is implemented.
pub fn theta(parameters: Option<&Parameters>, scaling: Option<&Parameters>) -> Result<Option<f64>> {
    for fields in parameters.into_iter().chain(scaling) {
        for kind in fields.rope_type.iter().chain(&fields.r#type) {
            ensure!(kind == "default", "config.json: the rope type {kind:?} is not supported");
        }
        ensure!(
            fields.partial_rotary_factor.is_none_or(|factor| factor == 1.0),
            "config.json: partial_rotary_factor is not supported"
        );
    }
    Ok(parameters.and_then(|fields| fields.rope_theta))
}
