//! Where a command runs a model that it does not serve.

use std::num::NonZeroU16;

use anyhow::Result;
use clap::Args;

use crate::Settings;
use crate::device::{Backend, DeviceChoice, Precision};

#[derive(Args, Clone, Copy)]
pub struct DeviceFlags {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// The format that passes run in: f32, bf16, int16, int8, or auto: bf16 on a GPU that has it, else f32
    #[arg(long, default_value = "auto")]
    dtype: Precision,
    /// Threads on the CPU [default: the available cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

impl DeviceFlags {
    /// For the calling thread.
    pub fn start(self) -> Result<Backend> {
        let threads = self.threads.map_or_else(|| Settings::default().threads(), u16::from);
        let backend = Backend::start(self.device, self.dtype, threads)?;
        Ok(if self.dtype == Precision::Auto { backend.unquantized() } else { backend })
    }
}
