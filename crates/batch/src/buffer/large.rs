//! Large allocations, which may fail and which ask for huge pages. The replay uses them too.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::MmapMut;

/// Plain bytes, at no particular alignment.
#[derive(Debug)]
pub struct Large {
    start: NonNull<u8>,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
}

// SAFETY: it owns plain memory.
unsafe impl Send for Large {}
// SAFETY: a shared reference gives no access to that memory.
unsafe impl Sync for Large {}

impl Large {
    /// The size of a huge page.
    pub const HUGE_PAGE: usize = 2 << 20;

    /// Bytes from the allocator, which may keep them for its next request once they are dropped.
    pub fn new(bytes: usize, zeroed: bool) -> Option<Self> {
        assert!(bytes > 0);
        // With an alignment of 1, zeroed memory comes from `calloc`, untouched.
        let layout = Layout::array::<u8>(bytes).ok()?;
        let allocate = if zeroed { alloc::alloc_zeroed } else { alloc::alloc };
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { allocate(layout) })?;
        advise_huge_pages(start, bytes);
        Some(Self { start, source: Source::Heap(layout) })
    }

    /// Zeros from the system, which has them back as soon as they are dropped.
    pub fn mapped(bytes: usize) -> Option<Self> {
        let mut mapping = MmapMut::map_anon(bytes).ok()?;
        let start = NonNull::new(mapping.as_mut_ptr())?;
        advise_huge_pages(start, bytes);
        Some(Self { start, source: Source::Mapping { _unmapped_on_drop: mapping } })
    }

    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        if let Source::Heap(layout) = self.source {
            // SAFETY: `new` allocated this with the same layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) }
        }
    }
}

/// Asks for huge pages: faulting in small ones costs several times the copy that fills them.
#[cfg(target_os = "linux")]
fn advise_huge_pages(start: NonNull<u8>, bytes: usize) {
    if bytes >= 2 * Large::HUGE_PAGE {
        let skip = start.addr().get().wrapping_neg() % Large::HUGE_PAGE;
        let len = (bytes - skip) / Large::HUGE_PAGE * Large::HUGE_PAGE;
        let first = start.as_ptr().wrapping_add(skip);
        // SAFETY: this advice changes no contents, and may fail without harm.
        unsafe { libc::madvise(first.cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: NonNull<u8>, _: usize) {}
