//! The heads on a token's last hidden state.

use tch::{TchError, Tensor};

use crate::device::Linear;

/// The module of the second head, which transformers does not know and skips.
pub const KIND_HEAD: &str = "kind_classifier";

pub struct Classifier {
    pub support: Linear,
    /// Its labels are "unsupported" and "contradicted".
    pub kind: Option<Linear>,
}

impl Classifier {
    /// `[tokens, heads]`: the log-odds of each head's second label.
    pub fn forward(&self, hidden: &Tensor) -> Result<Tensor, TchError> {
        let heads = [&self.support].into_iter().chain(&self.kind);
        let odds = heads.map(|head| {
            let logits = head.forward(hidden)?;
            logits.f_select(1, 1)?.f_sub(&logits.f_select(1, 0)?)
        });
        Tensor::f_stack(&odds.collect::<Result<Vec<_>, _>>()?, 1)
    }
}
