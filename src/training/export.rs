//! Writes what has been learned as PEFT and transformers do.

use std::collections::BTreeSet;
use std::path::{self, Path};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::archive;
use super::parameters::{LORA_SCALE, Parameters};
use crate::checkpoint::{ADAPTER_PREFIX, Checkpoint, Manifest, Source};
use crate::files;

pub fn write(
    folder: &Path,
    base: &Checkpoint,
    parameters: &Parameters,
    mut manifest: Manifest,
) -> Result<()> {
    let write_json =
        |name, value: Value| files::replace_text(&folder.join(name), &format!("{value:#}\n"));
    let (tensors, format) = (parameters.to_export()?, ("format", "pt".to_owned()));
    if let Some(rank) = parameters.tuning.lora_rank {
        let modules = tensors
            .keys()
            .filter_map(|name| name.strip_suffix(".lora_A.weight")?.rsplit('.').next());
        let name = match base.base() {
            Source::Hub(repository) => {
                manifest.base_revision = Some(repository.revision().into());
                repository.id()
            }
            local => path::absolute(local.to_string())?.display().to_string(),
        };
        let config = json!({
            "peft_type": "LORA", "task_type": "TOKEN_CLS", "base_model_name_or_path": name,
            "revision": manifest.base_revision, "r": rank, "lora_alpha": rank * LORA_SCALE,
            "target_modules": modules.collect::<BTreeSet<_>>(), "modules_to_save": ["classifier"],
        });
        write_json("adapter_config.json", config)?;
        let tensors = tensors.into_iter().map(|(name, it)| (format!("{ADAPTER_PREFIX}{name}"), it));
        archive::write(&folder.join("adapter_model.safetensors"), tensors, format)?;
    } else {
        let mut config: Map<_, _> = base.config().json()?;
        config.retain(|key, _| !["num_labels", "torch_dtype", "auto_map"].contains(&key.as_str()));
        config.extend([
            ("architectures".into(), json!([base.family().token_classifier()])),
            ("dtype".into(), json!("float32")),
            ("id2label".into(), json!({ "0": "supported", "1": "unsupported" })),
            ("label2id".into(), json!({ "supported": 0, "unsupported": 1 })),
        ]);
        write_json("config.json", config.into())?;
        for name in ["tokenizer.json", "tokenizer_config.json"] {
            if let Some(file) = base.base().find(name)? {
                files::replace_text(&folder.join(name), &file.text()?)?;
            }
        }
        archive::write(&folder.join("model.safetensors"), tensors.into_iter(), format)?;
    }
    files::replace_text(&folder.join("spanwatch.json"), &manifest.to_json()?)
}
