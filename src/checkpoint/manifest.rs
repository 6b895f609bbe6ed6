//! `spanwatch.json`: how a checkpoint is to be served.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Calibration, File};
use crate::device::{AttentionHead, Shape};
use crate::text::{IncrementalLayout, Windows};

const LATEST_FORMAT: u32 = 3;

#[derive(Default)]
pub struct Manifest {
    pub thresholds: Thresholds,
    pub calibration: Calibration,
    pub base_revision: Option<String>,
    /// `None` for a pair model.
    pub incremental: Option<IncrementalLayout>,
    /// Its attention to the prompt names a span's evidence.
    pub evidence_head: Option<AttentionHead>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    /// Text that scores above this is flagged.
    pub flag: f32,
    /// With it, a span shows before it settles only if it scores above this, and the update before
    /// flagged it too.
    pub provisional: Option<f32>,
    /// The policy `enforce` blocks a span that scores above this.
    pub block: f32,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { flag: 0.5, provisional: None, block: 0.9 }
    }
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    format: u32,
    threshold: Option<f32>,
    base_revision: Option<String>,
    incremental: Option<IncrementalLayout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    windows: Option<Windows>,
    #[serde(skip_serializing_if = "Option::is_none")]
    provisional_threshold: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block_threshold: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calibration: Option<Calibration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence_head: Option<AttentionHead>,
}

impl Fields {
    /// Each key that is set and that format 1 lacks, with the first format that has it.
    fn later_keys(&self) -> impl Iterator<Item = (&'static str, u32)> + use<> {
        let keys = [
            self.windows.map(|_| ("windows", 2)),
            self.provisional_threshold.map(|_| ("provisional_threshold", 3)),
            self.block_threshold.map(|_| ("block_threshold", 3)),
            self.calibration.map(|_| ("calibration", 3)),
            self.evidence_head.map(|_| ("evidence_head", 3)),
        ];
        keys.into_iter().flatten()
    }
}

impl Manifest {
    pub fn read(file: &File) -> Result<Self> {
        // The version comes first, since a later format may have fields that this one refuses.
        let Version { format } = file.json()?;
        ensure!(
            (1..=LATEST_FORMAT).contains(&format),
            "{file} has format {format}, but this release reads 1 to {LATEST_FORMAT}"
        );
        let fields: Fields = file.json()?;
        for (key, first) in fields.later_keys() {
            ensure!(format >= first, "{file}: {key} needs format {first}");
        }
        let Fields { base_revision, incremental, windows, evidence_head, .. } = fields;
        let needs_layout = windows.map(|_| "windows").or(evidence_head.map(|_| "evidence_head"));
        if let Some(key) = needs_layout {
            ensure!(incremental.is_some(), "{file}: {key} needs incremental");
        }
        let incremental = incremental.map(|it| it.with_windows(windows.unwrap_or_default()));

        let Fields { threshold, provisional_threshold: provisional, block_threshold, .. } = fields;
        for (key, value) in [
            ("threshold", threshold),
            ("provisional_threshold", provisional),
            ("block_threshold", block_threshold),
        ] {
            ensure!(
                value.is_none_or(|it| (0.0..=1.0).contains(&it)),
                "{file}: {key} must be from 0 to 1"
            );
        }
        let usual = Thresholds::default();
        let (flag, block) =
            (threshold.unwrap_or(usual.flag), block_threshold.unwrap_or(usual.block));
        let thresholds = Thresholds { flag, provisional, block };
        let calibration = fields.calibration.unwrap_or_default();
        ensure!(calibration.is_valid(), "{file}: calibration must be finite, with a scale above 0");
        Ok(Self { thresholds, calibration, base_revision, incremental, evidence_head })
    }

    pub fn ensure_fits(&self, shape: &Shape) -> Result<()> {
        ensure!(
            self.evidence_head.is_none_or(|head| head.is_in(shape)),
            "spanwatch.json: evidence_head must be within the model's {} layers of {} heads",
            shape.layers,
            shape.query_heads
        );
        Ok(())
    }

    /// In the oldest format that can hold it, so that older releases read what they can serve.
    pub fn to_json(&self) -> Result<String> {
        let Thresholds { flag, provisional, block } = self.thresholds;
        let mut fields = Fields {
            format: 1,
            threshold: Some(flag),
            base_revision: self.base_revision.clone(),
            incremental: self.incremental,
            windows: self.incremental.filter(|it| it.is_aligned()).map(|_| Windows::Aligned),
            provisional_threshold: provisional,
            block_threshold: (block != Thresholds::default().block).then_some(block),
            calibration: Some(self.calibration).filter(|it| *it != Calibration::default()),
            evidence_head: self.evidence_head,
        };
        fields.format = fields.later_keys().map(|(_, first)| first).fold(1, u32::max);
        Ok(serde_json::to_string_pretty(&fields)? + "\n")
    }
}
