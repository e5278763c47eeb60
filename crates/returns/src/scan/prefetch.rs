//! Asking for memory before the scan reaches it.
//!
//! Most scans run from high addresses to low ones, which a CPU's own prefetchers follow less well.
#![allow(unsafe_code)]

/// How far ahead to ask, in bytes.
const DISTANCE: isize = 2048;

/// Starts to load what a scan that is at `place` will soon need, if its array is contiguous.
#[inline(always)]
pub(super) fn prefetch_after<T>(place: &T, backward: bool) {
    let ahead = if backward { -DISTANCE } else { DISTANCE };
    let address = std::ptr::from_ref(place).cast::<i8>().wrapping_offset(ahead);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch of any address is harmless.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
