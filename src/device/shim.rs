//! What tch leaves out of libtorch: its CUDA library, and the operators in `shim.cpp`.

#![allow(unsafe_code, reason = "this is the boundary to C++")]

use std::ffi::{CStr, c_char, c_int};
use std::mem;

use tch::{TchError, Tensor};
use torch_sys::C_tensor;

unsafe extern "C" {
    safe fn malloc_trim(padding: usize) -> c_int;
    safe fn _exit(status: c_int) -> !;
    fn spanwatch_last_error() -> *const c_char;
    fn spanwatch_copy_to_huge_pages(source: *const C_tensor) -> *mut C_tensor;
    fn spanwatch_packed_linear(
        input: *const C_tensor,
        panels: *const C_tensor,
        bias: *const C_tensor,
    ) -> *mut C_tensor;
    safe fn spanwatch_has_int8() -> bool;
    fn spanwatch_int8_linear(
        input: *const C_tensor,
        panels: *const C_tensor,
        scales: *const C_tensor,
        bias: *const C_tensor,
    ) -> *mut C_tensor;
    fn spanwatch_flash_attention(
        queries: *const C_tensor,
        keys: *const C_tensor,
        values: *const C_tensor,
        query_starts: *const C_tensor,
        key_starts: *const C_tensor,
        key_counts: *const C_tensor,
        max_queries: i64,
        max_keys: i64,
        reach: i64,
    ) -> *mut C_tensor;
}

/// Registers libtorch's CUDA kernels. The binary does not link them, so that it also starts where
/// NVIDIA's libraries are absent.
pub fn load_cuda() -> Result<(), libloading::Error> {
    // SAFETY: the library's initialisers only register kernels with libtorch.
    let library = unsafe { libloading::Library::new("libtorch_cuda.so") }?;
    // libtorch now points into it, so it must never be unloaded.
    mem::forget(library);
    Ok(())
}

/// Returns freed heap memory to the system, which glibc otherwise keeps when it lies between
/// allocations that live on.
pub fn trim_heap() {
    malloc_trim(0);
}

/// Ends the process without running libtorch's destructors, which crash under a thread that is
/// still loading or scoring.
pub fn exit_at_once(status: u8) -> ! {
    _exit(status.into())
}

/// A contiguous copy on the CPU, in huge pages where the system grants them. They are faster to
/// sweep through.
pub fn copy_to_huge_pages(source: &Tensor) -> Result<Tensor, TchError> {
    // SAFETY: the pointer is to a live tensor, and the result comes straight from the shim.
    unsafe { adopt(spanwatch_copy_to_huge_pages(source.as_ptr())) }
}

/// A linear layer in f32 on the CPU, by oneDNN's small-matrix kernel. `panels` is the weight as
/// `[panels, inputs, outputs in a panel]`.
pub fn packed_linear(input: &Tensor, panels: &Tensor, bias: &Tensor) -> Result<Tensor, TchError> {
    // SAFETY: the pointers are to live tensors, whose shapes the shim checks, and the result comes
    // straight from the shim.
    unsafe { adopt(spanwatch_packed_linear(input.as_ptr(), panels.as_ptr(), bias.as_ptr())) }
}

pub fn has_int8() -> bool {
    spanwatch_has_int8()
}

/// A linear layer over 8-bit weights on the CPU, by the kernel in `int8.cpp`. `panels` is the weight
/// as `[panels, pairs of inputs, 16, 2]`, and `scales` has a factor for each output.
pub fn int8_linear(
    input: &Tensor,
    panels: &Tensor,
    scales: &Tensor,
    bias: &Tensor,
) -> Result<Tensor, TchError> {
    // SAFETY: the pointers are to live tensors, whose shapes the shim checks, and the result comes
    // straight from the shim.
    unsafe {
        adopt(spanwatch_int8_linear(
            input.as_ptr(),
            panels.as_ptr(),
            scales.as_ptr(),
            bias.as_ptr(),
        ))
    }
}

/// Which queries see which keys, as `i32` tensors on the device.
pub struct FlashRanges {
    /// Each segment's first query, then the number of queries.
    pub query_starts: Tensor,
    /// Each segment's first key, in any order, then one entry that is not used.
    pub key_starts: Tensor,
    pub key_counts: Tensor,
    pub max_queries: i64,
    pub max_keys: i64,
}

/// Variable-length flash attention over `[tokens, heads, head size]`. CUDA only.
///
/// `reach` is counted with each segment's last query standing at its last key.
pub fn flash_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    ranges: &FlashRanges,
    reach: Option<usize>,
) -> Result<Tensor, TchError> {
    // SAFETY: the pointers are to live tensors, and the result comes straight from the shim.
    unsafe {
        adopt(spanwatch_flash_attention(
            queries.as_ptr(),
            keys.as_ptr(),
            values.as_ptr(),
            ranges.query_starts.as_ptr(),
            ranges.key_starts.as_ptr(),
            ranges.key_counts.as_ptr(),
            ranges.max_queries,
            ranges.max_keys,
            reach.map_or(-1, |reach| reach as i64),
        ))
    }
}

/// # Safety
///
/// `result` must be what the last shim call on this thread returned.
unsafe fn adopt(result: *mut C_tensor) -> Result<Tensor, TchError> {
    if result.is_null() {
        // SAFETY: the message is this thread's own, and stays until its next failure.
        let message = unsafe { CStr::from_ptr(spanwatch_last_error()) };
        return Err(TchError::Torch(message.to_string_lossy().into_owned()));
    }
    // SAFETY: the shim made the tensor with `new`, as tch does, and keeps no pointer to it.
    Ok(unsafe { Tensor::from_ptr(result) })
}
