//! Hints to the processor, the scheduler and the allocator. None changes a result.
#![allow(unsafe_code)]

use std::ops::Range;

/// Asks the processor to start loading the cache line at `address`, which may be any address.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Tells the scheduler that waking this thread need not interrupt another.
///
/// Linux may wake a thread on the core of the one that woke it even while another core is idle. A gather
/// would then run in place of the learner, and not beside it. Left waiting, it is moved to the idle core.
pub(crate) fn stay_in_background() {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros are a valid `sched_param`, and the call only reads it. If it is refused,
    // the thread runs as before.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
    }
}

/// Asks for the first cache lines of `bytes`. The processor fetches those after them by itself.
#[inline(always)]
pub(crate) fn prefetch_start(bytes: &[u8]) {
    const LINE: usize = 64;
    let Range { start, end } = bytes[..bytes.len().min(16 * LINE)].as_ptr_range();
    let mut line = start.map_addr(|address| address / LINE * LINE);
    while line < end {
        prefetch(line);
        line = line.wrapping_add(LINE);
    }
}

/// Tells the allocator that `bytes` are about to be taken in several lists and freed again, as they will be often.
///
/// glibc returns free memory to the system once that is twice the largest block that it has seen freed (see
/// `mallopt`). Every use would then fault its pages in anew. So it is shown one block of the whole size.
#[inline]
pub(crate) fn expect_temporary_lists(bytes: usize) {
    /// glibc always keeps this much.
    const KEPT: usize = 128 << 10;
    if cfg!(target_env = "gnu") && bytes > KEPT {
        let mut block = Vec::<u8>::new();
        _ = block.try_reserve_exact(bytes);
        std::hint::black_box(block);
    }
}
