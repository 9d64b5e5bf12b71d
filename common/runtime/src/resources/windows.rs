//! Memory limits and usage on Windows.

use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub fn get_peak_memory() -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let size = size_of_val(&counters) as u32;
    // SAFETY: the current process's pseudo handle is always valid, and the call writes at most `size` bytes.
    let status = unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size) };
    (status != 0).then_some(counters.PeakWorkingSetSize as u64)
}

/// The limits of job objects are not read.
pub fn get_process_memory_limit() -> Option<u64> {
    None
}
