//! The side of a model that holds no tensors, which any thread may share.

use std::sync::Once;

use anyhow::{Context, Result, ensure};

use super::Model;
use super::templates::Templates;
use crate::checkpoint::{
    AllowedSources, Calibration, Checkpoint, DEFAULT_MODEL, ModelSpec, Source, Thresholds,
};
use crate::device::{AttentionHead, CacheShape, Shape};
use crate::encoder::pair_layout;
use crate::text::{Language, Layout, PromptText, Tokenizer};

/// LettuceDetect's publisher, whose models were trained on prompts in its templates.
const TEMPLATED_OWNER: &str = "KRLabsOrg";

pub struct Detector {
    pub name: String,
    pub digest: String,
    /// For a model from the Hub, with the commit that was loaded.
    pub source: Source,
    pub thresholds: Thresholds,
    pub(super) calibration: Calibration,
    pub evidence_head: Option<AttentionHead>,
    pub layout: Layout,
    pub tokenizer: Tokenizer,
    pub(super) cache_shape: CacheShape,
    pub(super) templates: Option<Templates>,
    pub(super) template_warning: Once,
}

impl Detector {
    /// A built-in one, with the default threshold and no templates.
    pub(super) fn new(
        name: String,
        digest: String,
        layout: Layout,
        tokenizer: Tokenizer,
        model: &Model,
    ) -> Self {
        Self {
            name,
            digest,
            source: Source::BuiltIn(DEFAULT_MODEL),
            thresholds: Thresholds::default(),
            calibration: Calibration::default(),
            evidence_head: None,
            layout,
            tokenizer,
            cache_shape: CacheShape::new(&model.encoder.shape(), model.backend),
            templates: None,
            template_warning: Once::new(),
        }
    }

    /// What one token takes in the KV cache.
    pub fn slot_bytes(&self) -> usize {
        self.cache_shape.slot_bytes()
    }

    /// `None` for a pair model, which keeps nothing in the cache.
    pub(super) fn cache_shape(&self) -> Option<CacheShape> {
        matches!(self.layout, Layout::Incremental(_)).then_some(self.cache_shape)
    }

    pub fn has_templates(&self) -> bool {
        self.templates.is_some()
    }

    /// The text that the model reads as evidence.
    pub fn prompt_text(&self, language: &Language, context: &[String], prompt: &str) -> PromptText {
        if context.iter().any(|passage| !passage.is_empty()) {
            if let Some(templates) = &self.templates {
                return templates.fill(language, context, prompt);
            }
            if matches!(&self.source, Source::Hub(hub) if hub.is_owned_by(TEMPLATED_OWNER)) {
                self.template_warning.call_once(|| {
                    tracing::warn!(
                        model = %self.name,
                        "this model was trained on LettuceDetect's prompt templates, but got \
                         passages without one; set `templates` to their folder"
                    );
                });
            }
        }
        PromptText::plain(context, prompt)
    }
}

pub(super) fn read_templates(
    spec: &ModelSpec,
    allowed: &AllowedSources,
) -> Result<Option<Templates>> {
    let Some(folder) = &spec.templates else {
        ensure!(spec.template_language.is_none(), "template_language needs templates");
        return Ok(None);
    };
    allowed.check(&Source::Folder(folder.clone()))?;
    Templates::read(folder, spec.template_language.as_ref()).map(Some)
}

/// The layout that a checkpoint is served in, checked against its encoder.
pub(super) fn layout(
    checkpoint: &Checkpoint,
    spec: &ModelSpec,
    shape: &Shape,
    tokenizer: &Tokenizer,
) -> Result<Layout> {
    if let Some(layout) = checkpoint.manifest().incremental {
        ensure!(
            spec.templates.is_none() && spec.window.is_none(),
            "it is an incremental model, and only pair models take templates or a window"
        );
        let checked = layout.validate(shape.vocabulary, shape.positions, shape.reach.is_some());
        checked.map_err(anyhow::Error::msg).context("spanwatch.json")?;
        return Ok(Layout::Incremental(layout));
    }
    pair_layout(spec.window.map(|window| window.get() as usize), shape, tokenizer)
}
