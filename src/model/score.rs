//! What a model says of one token.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// That the prompt does not support it, after the model's calibration.
    pub probability: f32,
    /// That the prompt contradicts it, if it is not supported. `None` without a second head.
    pub contradiction: Option<f32>,
    pub attended: Option<Attended>,
}

/// The token of the prompt that the evidence head attends to most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attended {
    /// Counted without the tokens that wrap a window.
    pub token: usize,
    /// Its share of the head's attention to the prompt.
    pub share: f32,
}

impl From<f32> for Score {
    fn from(probability: f32) -> Self {
        Self { probability, ..Self::default() }
    }
}
