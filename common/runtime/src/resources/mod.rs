//! The limits and usage of this process's threads and memory.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod slurm;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use self::slurm::SlurmTask;

pub fn get_host_name() -> String {
    System::host_name().unwrap_or_else(|_| "localhost".to_owned())
}

/// The peak resident memory of this process in bytes, or 0 if the system does not report it.
pub fn get_peak_memory() -> u64 {
    platform::get_peak_memory().unwrap_or(0)
}

/// The cores that this process may use, by its affinity, its cgroup and Slurm.
pub fn get_thread_limit() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    SlurmTask::from_environment().cpu_count.map_or(cores, |allowed| cores.min(allowed as usize))
}

/// The bytes that this process may use: the minimum of the machine's, its cgroup's, Slurm's and its own limits.
pub fn get_memory_limit() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    // The total is unknown in a chroot without /proc.
    let total_memory = system.ok().map(|system| system.total_memory()).filter(|bytes| *bytes > 0).unwrap_or(8 << 30);
    let limits = [SlurmTask::from_environment().memory, platform::get_process_memory_limit()];
    limits.into_iter().flatten().fold(total_memory, u64::min)
}

/// Returns freed memory to the system. glibc keeps it per thread, where it would still count against a memory limit.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes the allocator's locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
