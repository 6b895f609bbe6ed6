//! Finds a GPU through CUDA's runtime, which also says why there is none. libtorch only counts.

#![allow(unsafe_code, reason = "CUDA's libraries are opened at run time")]

use std::ffi::{CStr, c_char, c_int};
use std::mem;

use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, Symbol};

use super::shim;

/// libtorch has no kernels for anything older.
const OLDEST_CAPABILITY: Capability = (7, 5);
/// `cudaDevAttrComputeCapabilityMajor` and `cudaDevAttrComputeCapabilityMinor`.
const CAPABILITY_ATTRIBUTES: [c_int; 2] = [75, 76];
/// As `cudaDriverGetVersion` counts.
const OLDEST_DRIVER: c_int = 13_000;

/// Major and minor.
pub type Capability = (c_int, c_int);

/// The machine has no NVIDIA driver, so nobody expects it to use a GPU.
#[derive(Debug, thiserror::Error)]
#[error("no NVIDIA driver is installed")]
pub struct NoDriver;

pub struct Gpu {
    runtime: Runtime,
    index: c_int,
    pub capability: Capability,
}

impl Gpu {
    /// Also readies libtorch for it.
    pub fn open(index: usize) -> Result<Self> {
        let (runtime, index) = (Runtime::open()?, c_int::try_from(index)?);
        check_driver(runtime.number(c"cudaDriverGetVersion")?)?;
        let count = runtime.number(c"cudaGetDeviceCount")?;
        ensure!(index < count, "CUDA sees {count} GPUs; check CUDA_VISIBLE_DEVICES");
        let [major, minor] = CAPABILITY_ATTRIBUTES.map(|it| runtime.attribute(it, index));
        let capability = (major?, minor?);
        check_capability(capability)?;
        load_libtorch()?;
        Ok(Self { runtime, index, capability })
    }

    pub fn name(&self) -> Result<String> {
        // `cudaDeviceProp` takes about 1 KiB, and begins with the name.
        let mut properties = [0u64; 512];
        type GetProperties = unsafe extern "C" fn(*mut u64, c_int) -> c_int;
        // SAFETY: that is the function's signature, it writes within the buffer, and it ends the
        // name with a NUL.
        unsafe {
            let get = self.runtime.function::<GetProperties>(c"cudaGetDeviceProperties")?;
            self.runtime.check(get(properties.as_mut_ptr(), self.index))?;
            Ok(CStr::from_ptr(properties.as_ptr().cast()).to_string_lossy().into_owned())
        }
    }

    /// Also makes it the calling thread's current device.
    pub fn free_bytes(&self) -> Result<usize> {
        let (runtime, mut free, mut total) = (&self.runtime, 0, 0);
        type GetMemory = unsafe extern "C" fn(&mut usize, &mut usize) -> c_int;
        // SAFETY: those are the functions' signatures.
        unsafe {
            let select =
                runtime.function::<unsafe extern "C" fn(c_int) -> c_int>(c"cudaSetDevice")?;
            runtime.check(select(self.index))?;
            runtime
                .check(runtime.function::<GetMemory>(c"cudaMemGetInfo")?(&mut free, &mut total))?;
        }
        Ok(free)
    }
}

fn check_driver(version: c_int) -> Result<()> {
    match version {
        0 => bail!(NoDriver),
        ..OLDEST_DRIVER => bail!(
            "the NVIDIA driver supports CUDA {}.{}, but libtorch needs 13; install driver 580 or later",
            version / 1000,
            version % 1000 / 10
        ),
        _ => Ok(()),
    }
}

fn check_capability(capability @ (major, minor): Capability) -> Result<()> {
    ensure!(
        capability >= OLDEST_CAPABILITY,
        "the GPU has compute capability {major}.{minor}, but libtorch needs 7.5; use a T4 or newer"
    );
    Ok(())
}

/// Registers libtorch's CUDA kernels. The binary does not link them, so that it also starts where
/// NVIDIA's libraries are absent.
fn load_libtorch() -> Result<()> {
    // SAFETY: the library's initialisers only register kernels with libtorch. Its symbols are
    // global because the shim looks up those of CUDA graphs.
    let library = unsafe { Library::open(Some("libtorch_cuda.so"), RTLD_LAZY | RTLD_GLOBAL) };
    // libtorch now points into it, so it must never be unloaded.
    mem::forget(library.context(
        "libtorch's CUDA libraries are not installed; use PyPI's torch, or `make install CUDA=1`",
    )?);
    shim::configure_cuda();
    Ok(())
}

struct Runtime(Library);

impl Runtime {
    fn open() -> Result<Self, NoDriver> {
        // SAFETY: every build of libtorch that supports CUDA has loaded this library already.
        unsafe { Library::new("libcudart.so.13") }.map(Self).map_err(|_| NoDriver)
    }

    /// Calls a function whose only argument takes its result.
    fn number(&self, name: &CStr) -> Result<c_int> {
        let mut number = 0;
        // SAFETY: this module passes only the names of functions with this signature.
        self.check(unsafe {
            self.function::<unsafe extern "C" fn(&mut c_int) -> c_int>(name)?(&mut number)
        })?;
        Ok(number)
    }

    fn attribute(&self, attribute: c_int, device: c_int) -> Result<c_int> {
        type GetAttribute = unsafe extern "C" fn(&mut c_int, c_int, c_int) -> c_int;
        let mut value = 0;
        // SAFETY: that is the function's signature.
        self.check(unsafe {
            self.function::<GetAttribute>(c"cudaDeviceGetAttribute")?(&mut value, attribute, device)
        })?;
        Ok(value)
    }

    fn check(&self, status: c_int) -> Result<()> {
        type Describe = unsafe extern "C" fn(c_int) -> *const c_char;
        if status == 0 {
            return Ok(());
        }
        // SAFETY: that is the function's signature, and it returns a static string for any status.
        let cause =
            unsafe { CStr::from_ptr(self.function::<Describe>(c"cudaGetErrorString")?(status)) };
        bail!("CUDA: {}", cause.to_string_lossy())
    }

    /// # Safety
    ///
    /// `F` must be the signature of the function `name`.
    unsafe fn function<F>(&self, name: &CStr) -> Result<Symbol<F>> {
        // SAFETY: the caller vouches for the type.
        Ok(unsafe { self.0.get(name) }?)
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn an_old_driver_or_gpu_is_named_with_its_remedy() {
        assert!(check_driver(0).unwrap_err().is::<NoDriver>());
        assert!(check_driver(12_040).unwrap_err().to_string().contains("CUDA 12.4"));
        assert!(check_capability((7, 0)).unwrap_err().to_string().contains("T4 or newer"));
        assert!(check_driver(13_000).is_ok() && check_capability((7, 5)).is_ok());
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_runtime_has_every_function_that_is_called() {
        let runtime = Runtime::open().unwrap();
        let gpu = Gpu { runtime, index: 4096, capability: (0, 0) };
        assert!(gpu.runtime.number(c"cudaDriverGetVersion").is_ok());
        let attribute = gpu.runtime.attribute(CAPABILITY_ATTRIBUTES[0], gpu.index);
        for result in [gpu.name().map(drop), gpu.free_bytes().map(drop), attribute.map(drop)] {
            assert!(result.unwrap_err().to_string().starts_with("CUDA: "));
        }
    }

    /// A count of no GPUs could not tell a good load from a bad one.
    #[test]
    #[ignore = "needs NVIDIA's libraries, but no GPU"]
    fn loading_registers_flash_attention_and_turns_off_cudnns_sdpa() {
        assert!(!shim::has_flash_attention(Device::Cuda(0)) && shim::uses_cudnn_sdpa());
        load_libtorch().unwrap();
        assert!(shim::has_flash_attention(Device::Cuda(0)) && !shim::uses_cudnn_sdpa());
        assert!(tch::utils::has_cudart(), "libtorch has kept its hooks for having no CUDA");
    }
}
