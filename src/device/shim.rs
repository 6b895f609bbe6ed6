//! What tch leaves out of libtorch, by way of `shim.cpp`.

#![allow(unsafe_code, reason = "this is the boundary to C++")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;

use tch::{Device, TchError, Tensor};
use torch_sys::C_tensor;

unsafe extern "C" {
    safe fn malloc_trim(padding: usize) -> c_int;
    safe fn _exit(status: c_int) -> !;
    safe fn spanwatch_last_error() -> *const c_char;
    fn spanwatch_copy_to_huge_pages(source: *const C_tensor) -> *mut C_tensor;
    fn spanwatch_packed_linear(
        input: *const C_tensor,
        panels: *const C_tensor,
        bias: *const C_tensor,
    ) -> *mut C_tensor;
    fn spanwatch_set_backward(
        input: *const C_tensor,
        output: *const C_tensor,
        call: unsafe extern "C" fn(*mut c_void, *mut C_tensor, *mut C_tensor) -> bool,
        state: *mut c_void,
        drop: unsafe extern "C" fn(*mut c_void),
    ) -> bool;
    fn spanwatch_assign(target: *mut C_tensor, source: *const C_tensor);
    safe fn spanwatch_keep_freed_memory();
    safe fn spanwatch_has_amx() -> bool;
    safe fn spanwatch_configure_cuda();
    #[cfg(test)]
    safe fn spanwatch_uses_cudnn_sdpa() -> bool;
    safe fn spanwatch_synchronize(device: c_int) -> bool;
    fn spanwatch_upload(numbers: *const i32, count: i64, buffer: *const C_tensor) -> bool;
    safe fn spanwatch_has_flash_attention(device: c_int) -> bool;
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
        log_sums: *mut C_tensor,
    ) -> *mut C_tensor;
    safe fn spanwatch_graph_pool_new(device: c_int) -> *mut c_void;
    fn spanwatch_graph_pool_free(pool: *mut c_void);
    fn spanwatch_graph_capture(
        pool: *mut c_void,
        pass: unsafe extern "C" fn(*mut c_void),
        state: *mut c_void,
    ) -> bool;
    fn spanwatch_graph_replay(pool: *mut c_void, graph: usize) -> bool;
}

/// Returns freed heap memory to the system, which glibc otherwise keeps when it lies between
/// allocations that live on.
pub fn trim_heap() {
    malloc_trim(0);
}

/// Makes glibc reuse freed memory, however large. Each pass of training would otherwise map its
/// activations anew, and spend its time on page faults.
pub fn keep_freed_memory() {
    spanwatch_keep_freed_memory();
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

/// Tells autograd that `output` was computed from `input`. `backward` turns the gradient of the
/// first into that of the second.
pub fn set_backward<F>(input: &Tensor, output: &Tensor, backward: F) -> Result<(), TchError>
where
    F: Fn(&Tensor) -> Result<Tensor, TchError> + Send + Sync + 'static,
{
    unsafe extern "C" fn call<F: Fn(&Tensor) -> Result<Tensor, TchError>>(
        state: *mut c_void,
        gradient: *mut C_tensor,
        result: *mut C_tensor,
    ) -> bool {
        // SAFETY: `state` is the box below, which lives as long as the node that calls this, and
        // the tensor is live during the call.
        let (backward, gradient) =
            unsafe { (&*state.cast::<F>(), Tensor::clone_from_ptr(gradient)) };
        let Ok(Ok(computed)) = panic::catch_unwind(AssertUnwindSafe(|| backward(&gradient))) else {
            return false;
        };
        // SAFETY: both pointers are to live tensors.
        unsafe { spanwatch_assign(result, computed.as_ptr()) };
        true
    }

    unsafe extern "C" fn free<F>(state: *mut c_void) {
        // SAFETY: `state` is the box below, and the shim frees it once.
        drop(unsafe { Box::from_raw(state.cast::<F>()) });
    }

    let state = Box::into_raw(Box::new(backward)).cast();
    // SAFETY: the pointers are to live tensors, and both functions take `state` as what it is.
    succeeded(unsafe {
        spanwatch_set_backward(input.as_ptr(), output.as_ptr(), call::<F>, state, free::<F>)
    })
}

/// Whether the CPU has AMX, and the system lets this process use it.
pub fn has_amx() -> bool {
    spanwatch_has_amx()
}

pub fn configure_cuda() {
    spanwatch_configure_cuda();
}

#[cfg(test)]
pub fn uses_cudnn_sdpa() -> bool {
    spanwatch_uses_cudnn_sdpa()
}

/// Waits for the calling thread's stream on `device`.
pub fn synchronize(device: Device) -> Result<(), TchError> {
    succeeded(spanwatch_synchronize(index(device)))
}

/// Starts copying `numbers` into `buffer`, which must have as many.
pub fn upload(numbers: &[i32], buffer: &Tensor) -> Result<(), TchError> {
    // SAFETY: the shim reads this many numbers before it returns, and the tensor is live.
    succeeded(unsafe { spanwatch_upload(numbers.as_ptr(), numbers.len() as i64, buffer.as_ptr()) })
}

/// Whether libtorch has a kernel for [`flash_attention`] on `device`.
pub fn has_flash_attention(device: Device) -> bool {
    spanwatch_has_flash_attention(index(device))
}

/// Which queries see which keys, as `i32` tensors on the device.
pub struct Varlen {
    /// Each sequence's first query, then the end of the last.
    pub query_starts: Tensor,
    /// Each sequence's first key, in any order, then one entry that is not used.
    pub key_starts: Tensor,
    pub key_counts: Tensor,
    pub max_queries: i64,
    pub max_keys: i64,
}

/// Variable-length flash attention over `[tokens, heads, head size]`. It returns the output, and
/// the log-sum-exp of the scores as `[heads, tokens]`.
///
/// `reach` is counted with each sequence's last query standing at its last key.
pub fn flash_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    sequences: &Varlen,
    reach: Option<usize>,
) -> Result<(Tensor, Tensor), TchError> {
    let mut log_sums = Tensor::new();
    // SAFETY: the pointers are to live tensors, and the result comes straight from the shim.
    let output = unsafe {
        adopt(spanwatch_flash_attention(
            queries.as_ptr(),
            keys.as_ptr(),
            values.as_ptr(),
            sequences.query_starts.as_ptr(),
            sequences.key_starts.as_ptr(),
            sequences.key_counts.as_ptr(),
            sequences.max_queries,
            sequences.max_keys,
            reach.map_or(-1, |reach| reach as i64),
            log_sums.as_mut_ptr(),
        ))
    };
    Ok((output?, log_sums))
}

/// CUDA graphs that share their memory.
pub struct GraphPool {
    pool: NonNull<c_void>,
    graphs: usize,
}

impl GraphPool {
    pub fn new(device: Device) -> Result<Self, TchError> {
        let pool = NonNull::new(spanwatch_graph_pool_new(index(device))).ok_or_else(last_error)?;
        Ok(Self { pool, graphs: 0 })
    }

    /// Records the kernels that `pass` launches. Returns the graph's number, and the tensor that
    /// each replay will fill.
    pub fn capture(
        &mut self,
        pass: impl Fn() -> Result<Tensor, TchError>,
    ) -> Result<(usize, Tensor), TchError> {
        unsafe extern "C" fn call(run: *mut c_void) {
            // SAFETY: the shim passes on the pointer to `run` below, which nothing else is using.
            unsafe { (*run.cast::<&mut dyn FnMut()>())() }
        }

        let mut output = Ok(Tensor::new());
        // The shim must end the capture whatever happens, so no failure may unwind through it.
        let mut run = || {
            let panicked = |_| Err(TchError::Torch("the forward pass panicked".into()));
            if output.is_ok() {
                output = panic::catch_unwind(AssertUnwindSafe(&pass)).unwrap_or_else(panicked);
            }
        };
        let mut run: &mut dyn FnMut() = &mut run;
        // SAFETY: the pool is live, and the shim calls `call` with `run` only before it returns.
        let ended = succeeded(unsafe {
            spanwatch_graph_capture(self.pool.as_ptr(), call, (&raw mut run).cast())
        });
        let graph = self.graphs;
        self.graphs += usize::from(ended.is_ok());
        output.and_then(|output| ended.map(|()| (graph, output)))
    }

    pub fn replay(&self, graph: usize) -> Result<(), TchError> {
        // SAFETY: the pool is live, and the shim checks the number.
        succeeded(unsafe { spanwatch_graph_replay(self.pool.as_ptr(), graph) })
    }
}

impl Drop for GraphPool {
    fn drop(&mut self) {
        // SAFETY: the shim made the pool, and nothing else points to it.
        unsafe { spanwatch_graph_pool_free(self.pool.as_ptr()) }
    }
}

fn index(device: Device) -> c_int {
    if let Device::Cuda(index) = device { index as c_int } else { -1 }
}

/// # Safety
///
/// `result` must be what the last shim call on this thread returned.
unsafe fn adopt(result: *mut C_tensor) -> Result<Tensor, TchError> {
    succeeded(!result.is_null())?;
    // SAFETY: the shim made the tensor with `new`, as tch does, and keeps no pointer to it.
    Ok(unsafe { Tensor::from_ptr(result) })
}

fn succeeded(is_ok: bool) -> Result<(), TchError> {
    if is_ok { Ok(()) } else { Err(last_error()) }
}

fn last_error() -> TchError {
    // SAFETY: the message is this thread's own, and stays until its next failure.
    let message = unsafe { CStr::from_ptr(spanwatch_last_error()) };
    TchError::Torch(message.to_string_lossy().into_owned())
}
