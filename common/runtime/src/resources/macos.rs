//! Memory limits and usage on macOS.

pub fn get_peak_memory() -> Option<u64> {
    // SAFETY: zero is a valid value for each field, and `getrusage` writes one `rusage`.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        // macOS reports bytes, whereas Linux reports KiB.
        (libc::getrusage(libc::RUSAGE_SELF, &mut usage) == 0).then_some(usage.ru_maxrss as u64)
    }
}

/// macOS has no cgroups, and does not apply `ulimit` to resident memory.
pub fn get_process_memory_limit() -> Option<u64> {
    None
}
