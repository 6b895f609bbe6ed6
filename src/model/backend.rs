//! The device and the number format that a model runs in.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use tch::{Cuda, Device, Kind};

use super::shim;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| format!("{name:?} is not auto, cpu, cuda or cuda:N")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// bf16 on CUDA, and f32 on the CPU.
    Auto,
    F32,
    Bf16,
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "f32" => Ok(Self::F32),
            "bf16" => Ok(Self::Bf16),
            _ => Err(format!("{name:?} is not auto, f32 or bf16")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Backend {
    pub(super) device: Device,
    pub(super) kind: Kind,
}

impl Backend {
    /// Sets libtorch up for the calling thread. Call it before anything else touches libtorch.
    pub fn start(choice: DeviceChoice, precision: Precision, threads: u16) -> Result<Self> {
        let device = match choice {
            DeviceChoice::Cpu => Device::Cpu,
            DeviceChoice::Cuda(index) => {
                cuda(index).with_context(|| format!("cannot use the device cuda:{index}"))?
            }
            DeviceChoice::Auto => cuda(0).unwrap_or_else(|error| {
                tracing::info!("using the CPU: {error}");
                Device::Cpu
            }),
        };
        tch::set_num_threads(threads.into());
        let kind = match precision {
            Precision::Auto if device.is_cuda() => Kind::BFloat16,
            Precision::Auto | Precision::F32 => Kind::Float,
            Precision::Bf16 => Kind::BFloat16,
        };
        Ok(Self { device, kind })
    }

    pub fn is_gpu(&self) -> bool {
        self.device.is_cuda()
    }

    pub fn device_name(&self) -> String {
        match self.device {
            Device::Cuda(index) => format!("cuda:{index}"),
            _ => "cpu".into(),
        }
    }

    pub fn dtype_name(&self) -> &'static str {
        if self.kind == Kind::BFloat16 { "bf16" } else { "f32" }
    }
}

fn cuda(index: usize) -> Result<Device> {
    shim::load_cuda().context("libtorch's CUDA libraries are not installed")?;
    let count = usize::try_from(Cuda::device_count()).unwrap_or(0);
    ensure!(index < count, "CUDA sees {count} GPUs");
    Ok(Device::Cuda(index))
}
