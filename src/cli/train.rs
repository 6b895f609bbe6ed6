//! `spanwatch train`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::device::DeviceFlags;
use crate::lab::train::{self, Recipe};

#[derive(Args)]
pub struct Train {
    /// A TOML file, such as one in recipes/
    recipe: PathBuf,
    /// The folder for the detector. If a run there was stopped, it goes on
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// The folder that the recipe's files are in [default: the recipe's own]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Change a key of the recipe, such as epochs=3
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    device: DeviceFlags,
}

impl Train {
    pub fn run(self) -> Result<()> {
        let recipe = Recipe::read(&self.recipe, &self.set)?;
        let backend = self.device.start()?;
        ensure!(
            recipe.lora_rank.is_some() || !backend.precision().is_quantized(),
            "weights in integers cannot learn; set lora_rank, or use the dtype f32 or bf16"
        );
        let data = self.data.unwrap_or_else(|| self.recipe.with_file_name(""));
        train::train(&recipe, &data, &self.out, backend)
    }
}
