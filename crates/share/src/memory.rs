//! Memory that two processes share.
//!
//! A segment is an anonymous file that the owner makes and sends to one client. It has no name to leave
//! behind, `/dev/shm`'s size does not limit it, and the kernel frees it when both have let go. Its size
//! is sealed, so a client cannot make the owner's accesses fault.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};
use std::{ptr, slice};

use memmap2::{Advice, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use crate::error::{Error, Result};

/// Fails if the machine has less memory than this. The kernel grants segments of any size, and would
/// kill the owner for filling them.
pub(crate) fn require_machine_has(bytes: usize) -> Result<()> {
    static TOTAL: LazyLock<u128> = LazyLock::new(|| {
        let system = rustix::system::sysinfo();
        u128::from(system.totalram) * u128::from(system.mem_unit)
    });
    if bytes as u128 <= *TOTAL { Ok(()) } else { Err(Error::out_of_memory(bytes)) }
}

/// Bytes that another process may change at any time.
pub(crate) struct Segment(MmapRaw);

impl Segment {
    /// `len` zeros, and the file to send to the client. Pages take memory once they are written.
    pub(crate) fn create(len: usize) -> Result<(Self, OwnedFd)> {
        let create = || {
            let file = memfd_create("stepwell", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&file, len as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            let mapping = MmapRaw::map_raw(&file)?;
            // Or each actor that the owner forks would keep every other client's memory alive.
            mapping.advise(Advice::DontFork)?;
            std::io::Result::Ok((Self(mapping), file))
        };
        create().map_err(Error::io(format_args!("make {len} bytes of shared memory")))
    }

    /// The client's view of a file that [`create`](Self::create) made.
    pub(crate) fn open(file: &OwnedFd) -> Result<Self> {
        MmapRaw::map_raw(file).map(Self).map_err(Error::io("map shared memory"))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether `bytes` start where the segment does.
    pub(crate) fn starts(&self, bytes: &[u8]) -> bool {
        ptr::eq(self.0.as_ptr(), bytes.as_ptr())
    }

    /// The first `len` bytes, unless the last loan has yet to be dropped.
    pub(crate) fn lend(self: &mut Arc<Self>, len: usize) -> Option<Loan> {
        (Arc::get_mut(self)?.len() >= len).then(|| Loan { segment: self.clone(), len })
    }

    /// The first eight bytes.
    pub(crate) fn counter(&mut self) -> &AtomicU64 {
        // SAFETY: a mapping is aligned to a page, and while `self` is borrowed, this process reaches
        // these bytes in no other way.
        unsafe { AtomicU64::from_ptr(self.at(0, size_of::<u64>()).cast()) }
    }

    #[inline]
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checks the range, and with `self` borrowed no reference points into it.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        };
    }

    /// Copies bytes out. They may be torn, but will not change while the copy is checked and used.
    #[inline]
    pub(crate) fn read(&mut self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: as in `write`. Any bytes are valid as bytes.
        unsafe {
            ptr::copy_nonoverlapping(self.at(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len());
        }
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len() && len <= self.len() - offset);
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}

/// The memory of one tensor of a batch.
pub(crate) struct Loan {
    segment: Arc<Segment>,
    len: usize,
}

impl AsMut<[u8]> for Loan {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: `lend` makes one loan at a time, and all other access needs the segment to itself.
        // The two processes take turns: the owner fills only what the client has listed as free. A
        // client that writes out of turn changes plain bytes, which nobody else will be given.
        unsafe { slice::from_raw_parts_mut(self.segment.at(0, self.len), self.len) }
    }
}
