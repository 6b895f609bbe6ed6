//! Whether a model would fit. Linux grants an allocation that it cannot honour, and later kills the
//! process, so the answer is needed beforehand.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug, thiserror::Error)]
#[error("it needs about {} MiB of memory, but {} MiB is free", .needed >> 20, .free >> 20)]
pub struct NoMemory {
    needed: u64,
    free: u64,
}

pub fn ensure_free(needed: u64) -> Result<(), NoMemory> {
    let mut system = System::new();
    system.refresh_memory();
    let in_container = free_in_cgroup(&mut system).unwrap_or(u64::MAX);
    let free = system.available_memory().min(in_container) + system.free_swap();
    if needed <= free { Ok(()) } else { Err(NoMemory { needed, free }) }
}

/// The cgroup's own figure for free memory would count cached files as used.
fn free_in_cgroup(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let limits = system.process(pid)?.cgroup_limits().or_else(|| system.cgroup_limits())?;
    Some(limits.total_memory.saturating_sub(limits.rss))
}
