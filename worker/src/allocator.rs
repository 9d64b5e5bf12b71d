//! The system allocator, with transparent huge pages for large arrays.

use std::alloc::{GlobalAlloc, Layout, System};

/// Requests transparent huge pages for large allocations, to reduce the TLB misses of large shards.
pub struct HugePages;

// SAFETY: every call is forwarded to `System` unchanged, and `madvise(MADV_HUGEPAGE)` alters no memory contents.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`, which is all that `System` requires.
        advise_huge_pages(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        advise_huge_pages(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        advise_huge_pages(unsafe { System.realloc(start, layout, size) }, size)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(start, layout) }
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(start: *mut u8, _size: usize) -> *mut u8 {
    start
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, size: usize) -> *mut u8 {
    /// Four huge pages, so that the unused part of the last one is a small fraction.
    const MIN_ADVISED_BYTES: usize = 8 << 20;
    if size >= MIN_ADVISED_BYTES && !start.is_null() {
        // SAFETY: the pages hold an allocation, so they are mapped. A kernel without huge pages returns a harmless error.
        unsafe {
            // Aligned down to the page boundary, so that the mapping is not split and `mremap` can grow it.
            let page_offset = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(start.wrapping_sub(page_offset).cast(), page_offset + size, libc::MADV_HUGEPAGE);
        }
    }
    start
}

/// Raises glibc's trim threshold, so that each thread reuses a few MiB between tasks and avoids page faults.
///
/// The dynamic threshold is twice the largest freed block. Setting it with `mallopt` would disable that adjustment.
pub(crate) fn raise_trim_threshold() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
