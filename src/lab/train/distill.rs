//! Knowledge distillation: labels move toward the scores of a stronger detector.

use std::iter::zip;

use anyhow::{Context, Result, ensure};

use super::plan::{Plan, pack};
use super::recipe::Teacher;
use crate::checkpoint::Calibration;
use crate::device::Backend;
use crate::lab::progress;
use crate::text::{Layout, Tokenizer};
use crate::training::{Base, Network, Tuning};

/// The teacher reads the student's own examples, so it must have its tokenizer and layout.
pub fn distill(
    plan: &mut Plan,
    teacher: &Teacher,
    (tokenizer, layout): (&Tokenizer, &Layout),
    pass_tokens: usize,
    backend: Backend,
) -> Result<()> {
    let open = || Base::open(teacher.model.parse()?, Tuning::NONE, 0);
    let base = open().context("cannot open the recipe's teacher")?;
    ensure!(
        layout.incremental().is_some() && base.own_layout() == layout.incremental(),
        "the teacher must be an incremental detector with the layout that is being trained"
    );
    ensure!(
        base.tokenizer.has_vocabulary_of(tokenizer),
        "the teacher must have the base's tokenizer"
    );

    let (network, share) = (Network::new(base, plan.ids(), backend)?, teacher.share.score());
    let passes = pack(plan.epochs.iter_mut().flatten().flatten(), pass_tokens, |it| it.ids.len());
    for pass in progress::bar("distilling", passes.len()).wrap_iter(passes.into_iter()) {
        let log_odds = network.predict(&Vec::from_iter(pass.iter().map(|example| &**example)))?;
        for (target, log_odds) in zip(pass.into_iter().flat_map(|it| &mut it.targets), log_odds) {
            target.label += share * (Calibration::default().probability(log_odds) - target.label);
        }
    }
    Ok(())
}
