//! The device and the number format that a model runs in.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, TchError, Tensor};

use super::cpu::Isa;
use super::cuda::{Capability, Gpu, NoDriver};
use super::{ForwardError, is_out_of_memory, shim};

/// The longest prompt takes 2,341 MiB in the default model.
const CPU_CACHE_BYTES: usize = 2560 << 20;
/// What the default KV cache leaves at least of a GPU's memory: room for two large models during a
/// swap, and for the activations of a full step.
const GPU_SPARE_BYTES: usize = 4 << 30;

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
    /// The fastest format that leaves scores nearly as they are in f32.
    Auto,
    F32,
    Bf16,
    /// f32, but with linear layers in 16-bit integers. CPU only.
    Int16,
    /// The same, in 8 bits.
    Int8,
}

impl Precision {
    const ALL: [Self; 5] = [Self::Auto, Self::F32, Self::Bf16, Self::Int16, Self::Int8];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int16 => "int16",
            Self::Int8 => "int8",
        }
    }

    pub fn is_quantized(self) -> bool {
        matches!(self, Self::Int16 | Self::Int8)
    }

    /// `gpu` is `None` for the CPU.
    fn resolve(self, gpu: Option<Capability>) -> Self {
        match (self, gpu) {
            // Older GPUs have no tensor cores and no fused attention for bf16.
            (Self::Auto, Some((8.., _))) => Self::Bf16,
            (Self::Auto, None) if Isa::fastest().has_integer_dot_products() => Self::Int16,
            (Self::Auto, _) => Self::F32,
            (chosen, _) => chosen,
        }
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| format!("{name:?} is not auto, f32, bf16, int16 or int8"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Backend {
    pub device: Device,
    /// Never `Auto`.
    precision: Precision,
    is_plain: bool,
}

impl Backend {
    pub const CPU: Self = Self { device: Device::Cpu, precision: Precision::F32, is_plain: false };

    /// Sets libtorch up for the calling thread. Call it before anything else touches libtorch.
    pub fn start(choice: DeviceChoice, precision: Precision, threads: u16) -> Result<Self> {
        let open = |index| Gpu::open(index).map(|gpu| (index, gpu.capability));
        let gpu = match choice {
            DeviceChoice::Cpu => None,
            DeviceChoice::Cuda(index) => {
                Some(open(index).with_context(|| format!("cannot use the device cuda:{index}"))?)
            }
            DeviceChoice::Auto => open(0).inspect_err(log_why_on_cpu).ok(),
        };
        tch::set_num_threads(threads.into());
        let precision = precision.resolve(gpu.map(|(_, capability)| capability));
        let is_possible = gpu.is_none() || !precision.is_quantized();
        ensure!(is_possible, "dtype {} needs the device cpu", precision.name());
        let device = gpu.map_or(Device::Cpu, |(index, _)| Device::Cuda(index));
        Ok(Self { device, precision, is_plain: false })
    }

    /// Why `auto` passes over a GPU that the machine seems to have, if it does.
    pub fn unusable_gpu() -> Option<anyhow::Error> {
        Gpu::open(0).err().filter(|error| !error.is::<NoDriver>())
    }

    /// The same with libtorch's own kernels alone, as the reference for the others.
    pub fn plain(self) -> Self {
        Self { is_plain: true, ..self }
    }

    /// The same, in f32 if it would have been in integers.
    pub fn unquantized(self) -> Self {
        if self.precision.is_quantized() {
            Self { precision: Precision::F32, ..self }
        } else {
            self
        }
    }

    /// Fails if the device cannot do even the smallest work. A lack of memory may pass.
    pub fn probe(&self) -> Result<(), ForwardError> {
        let one = Tensor::f_ones([1], (Kind::Float, self.device));
        match one.and_then(|one| one.f_double_value(&[0])) {
            Err(error) if !is_out_of_memory(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Waits for all that this thread has asked of the device, and reports its faults.
    pub fn synchronize(&self) -> Result<(), TchError> {
        shim::synchronize(self.device)
    }

    /// `tensor` on this device, in its format.
    pub fn adopt(&self, tensor: &Tensor) -> Result<Tensor, TchError> {
        tensor.f_to_kind(self.kind())?.f_to_device(self.device)
    }

    /// The size of the KV cache if the settings give none.
    pub fn default_cache_bytes(&self) -> Result<usize> {
        let Device::Cuda(index) = self.device else { return Ok(CPU_CACHE_BYTES) };
        Ok(gpu_cache_bytes(Gpu::open(index)?.free_bytes()?))
    }

    /// The format of activations, and of the KV cache.
    pub fn kind(&self) -> Kind {
        if self.precision == Precision::Bf16 { Kind::BFloat16 } else { Kind::Float }
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn is_gpu(&self) -> bool {
        self.device.is_cuda()
    }

    pub(super) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// CUDA's kernel for it takes no f32.
    pub(super) fn has_flash(&self) -> bool {
        shim::has_flash_attention(self.device) && !(self.is_gpu() && self.kind() == Kind::Float)
    }

    pub fn device_name(&self) -> String {
        match self.device {
            Device::Cuda(index) => format!("cuda:{index}"),
            _ => "cpu".into(),
        }
    }

    /// The hardware, for a person to read.
    pub fn describe(&self) -> Result<String> {
        let Device::Cuda(index) = self.device else {
            let amx = if shim::has_amx() { " and amx" } else { "" };
            return Ok(format!("{} with {}{amx}", std::env::consts::ARCH, Isa::fastest().name()));
        };
        let gpu = Gpu::open(index)?;
        Ok(format!("{}, compute capability {}.{}", gpu.name()?, gpu.capability.0, gpu.capability.1))
    }
}

fn log_why_on_cpu(error: &anyhow::Error) {
    if error.is::<NoDriver>() {
        tracing::info!("using the CPU: {error}");
    } else {
        tracing::warn!("using the CPU, since the GPU is not usable: {error:#}");
    }
}

/// Three quarters of what is free, or less to leave the spare bytes, but never under a quarter.
fn gpu_cache_bytes(free: usize) -> usize {
    let bytes = free.saturating_sub(GPU_SPARE_BYTES).clamp(free / 4, free / 4 * 3);
    bytes >> 20 << 20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_is_bf16_only_from_ampere_on() {
        let dtypes = [(7, 5), (8, 0), (12, 0)].map(|gpu| Precision::Auto.resolve(Some(gpu)).name());
        assert_eq!(dtypes, ["f32", "bf16", "bf16"]);
    }

    #[test]
    fn the_default_cache_leaves_a_gpu_room_for_weights_and_activations() {
        assert_eq!([80, 24, 10, 4].map(|gib| gpu_cache_bytes(gib << 30) >> 30), [60, 18, 6, 1]);
    }
}
