//! A model to start from: a pretrained encoder, or a detector.

use anyhow::{Context, Result, anyhow};

use super::parameters::{Parameters, Tuning};
use crate::checkpoint::{Checkpoint, Source};
use crate::device::Shape;
use crate::encoder::pair_layout;
use crate::text::{IncrementalLayout, Layout, Tokenizer, Windows};

pub struct Base {
    pub(super) checkpoint: Checkpoint,
    pub(super) parameters: Parameters,
    pub(super) shape: Shape,
    pub tokenizer: Tokenizer,
}

impl Base {
    pub fn open(source: Source, tuning: Tuning, seed: u64) -> Result<Self> {
        let checkpoint = Checkpoint::open_to_train(source)?;
        tch::manual_seed(seed as i64);
        let (parameters, shape) = Parameters::read(&checkpoint, tuning)?;
        checkpoint.manifest().ensure_fits(&shape)?;
        let tokenizer = checkpoint.tokenizer_within(shape.vocabulary)?;
        Ok(Self { checkpoint, parameters, shape, tokenizer })
    }

    /// `None` unless it is an incremental detector.
    pub fn own_layout(&self) -> Option<IncrementalLayout> {
        self.checkpoint.manifest().incremental
    }

    /// By default, `window` is as the model allows.
    pub fn pair_layout(&self, window: Option<usize>) -> Result<Layout> {
        pair_layout(window, &self.shape, &self.tokenizer)
    }

    /// By default, a detector keeps its own layout.
    pub fn incremental_layout(
        &self,
        window: Option<usize>,
        windows: Option<Windows>,
    ) -> Result<Layout> {
        let Shape { vocabulary, positions, first_position, reach, .. } = self.shape;
        let frame = self.tokenizer.pair_frame().context("tokenizer.json cannot encode a pair")?;
        let layout = match self.own_layout().filter(|_| window.is_none()) {
            Some(own) => own,
            None => IncrementalLayout::fitting(
                first_position..positions,
                reach.is_some(),
                window,
                &frame,
            )
            .context("window is too large, or tokenizer.json puts no tokens around a pair")?,
        };
        let layout = windows.map_or(layout, |windows| layout.with_windows(windows));
        layout.validate(vocabulary, positions, reach.is_some()).map_err(|it| anyhow!(it))?;
        Ok(Layout::Incremental(layout))
    }
}
