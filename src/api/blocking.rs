//! Keeps long parsing from holding up the other calls on a runtime's thread.

use tokio::task;

/// JSON of this size takes a few hundred microseconds, which is more than handing the thread's
/// other tasks over.
const LARGE_BYTES: usize = 64 << 10;

/// Runs `work` on an input of `bytes`. The runtime must have several threads.
pub fn if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > LARGE_BYTES { task::block_in_place(work) } else { work() }
}
