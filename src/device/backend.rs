//! The device and the number format that a model runs in.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use tch::{Cuda, Device, Kind, Tensor};

use super::{ForwardError, shim};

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

/// One for each worker. They are all of one kind, so that a model runs alike on each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices(pub Vec<DeviceChoice>);

impl FromStr for Devices {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let devices = list.split(',').map(|name| name.trim().parse());
        let devices: Vec<DeviceChoice> = devices.collect::<Result<_, _>>()?;
        let are_alike = |pair: &[DeviceChoice]| {
            matches!(
                pair,
                [DeviceChoice::Cpu, DeviceChoice::Cpu]
                    | [DeviceChoice::Cuda(_), DeviceChoice::Cuda(_)]
            )
        };
        if devices.windows(2).all(are_alike) {
            Ok(Self(devices))
        } else {
            Err(format!("{list:?} must list only cuda:N, or only cpu"))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// bf16 on CUDA, and f32 on the CPU.
    Auto,
    F32,
    Bf16,
    /// f32, but with the weights of linear layers in 8 bits. CPU only.
    Int8,
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "f32" => Ok(Self::F32),
            "bf16" => Ok(Self::Bf16),
            "int8" => Ok(Self::Int8),
            _ => Err(format!("{name:?} is not auto, f32, bf16 or int8")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Backend {
    pub device: Device,
    pub kind: Kind,
    pub is_int8: bool,
}

impl Backend {
    pub const CPU: Self = Self { device: Device::Cpu, kind: Kind::Float, is_int8: false };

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
            Precision::Auto | Precision::F32 | Precision::Int8 => Kind::Float,
            Precision::Bf16 => Kind::BFloat16,
        };
        let is_int8 = precision == Precision::Int8;
        ensure!(
            !is_int8 || (!device.is_cuda() && shim::has_int8()),
            "dtype int8 needs the device cpu, with AVX2"
        );
        Ok(Self { device, kind, is_int8 })
    }

    /// Fails if the device cannot do even the smallest work.
    pub fn probe(&self) -> Result<(), ForwardError> {
        let one = Tensor::f_ones([1], (Kind::Float, self.device));
        one.and_then(|one| one.f_double_value(&[0])).map(drop).map_err(ForwardError)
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
        match self.kind {
            _ if self.is_int8 => "int8",
            Kind::BFloat16 => "bf16",
            _ => "f32",
        }
    }
}

fn cuda(index: usize) -> Result<Device> {
    shim::load_cuda().context("libtorch's CUDA libraries are not installed")?;
    let count = usize::try_from(Cuda::device_count()).unwrap_or(0);
    ensure!(index < count, "CUDA sees {count} GPUs");
    Ok(Device::Cuda(index))
}
