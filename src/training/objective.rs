//! The terms of the loss.

use tch::{Reduction, TchError, Tensor};

use super::evidence;
use crate::text::{Example, SpanKind, Target};

/// The dropout of a training pass, and the weights of its loss.
#[derive(Clone, Copy)]
pub struct Objective {
    pub dropout: f64,
    pub kind_weight: f32,
    pub evidence_weight: f32,
    /// The weights of all targets in the step, which may take several passes.
    pub total_weight: f32,
}

impl Objective {
    /// `log_odds` is `[targets, heads]`.
    pub(super) fn support_loss(
        self,
        examples: &[&Example],
        log_odds: &Tensor,
    ) -> Result<Tensor, TchError> {
        self.cross_entropy(examples, &log_odds.f_select(1, 0)?, |it| (it.label, it.weight))
    }

    /// Only tokens whose kind is labelled count. `None` for a model without the second head.
    pub(super) fn kind_loss(
        self,
        examples: &[&Example],
        log_odds: &Tensor,
    ) -> Result<Option<Tensor>, TchError> {
        if log_odds.size2()?.1 < 2 {
            return Ok(None);
        }
        let loss = self.cross_entropy(examples, &log_odds.f_select(1, 1)?, |target| {
            let weight = target.kind.map_or(0.0, |_| target.weight * self.kind_weight);
            (f32::from(target.kind == Some(SpanKind::Contradicted)), weight)
        });
        loss.map(Some)
    }

    /// The operands are one head's. `None` if no target has a true value in its prompt.
    pub(super) fn evidence_loss(
        self,
        examples: &[&Example],
        [queries, keys]: [Tensor; 2],
    ) -> Result<Option<Tensor>, TchError> {
        let targets = examples.iter().flat_map(|example| evidence::targets(example));
        let weights =
            Vec::from_iter(targets.map(|it| -it.weight * self.evidence_weight / self.total_weight));
        if weights.is_empty() {
            return Ok(None);
        }
        let shares = evidence::log_shares(examples, &queries, &keys)?.f_get(0)?;
        shares.f_dot(&Tensor::f_from_slice(&weights)?.f_to_device(shares.device())?).map(Some)
    }

    fn cross_entropy(
        self,
        examples: &[&Example],
        log_odds: &Tensor,
        label_and_weight: impl Fn(&Target) -> (f32, f32),
    ) -> Result<Tensor, TchError> {
        let targets = examples.iter().flat_map(|example| &example.targets).map(label_and_weight);
        let (labels, weights): (Vec<_>, Vec<_>) =
            targets.map(|(label, weight)| (label, weight / self.total_weight)).unzip();
        let upload = |values: &[f32]| Tensor::f_from_slice(values)?.f_to_device(log_odds.device());
        let (labels, weights) = (upload(&labels)?, upload(&weights)?);
        log_odds.f_binary_cross_entropy_with_logits(&labels, Some(weights), None, Reduction::Sum)
    }
}
