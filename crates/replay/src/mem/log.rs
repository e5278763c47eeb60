//! A buffer that one thread appends to while others read it, with no lock between them.
//!
//! The appender fills bytes past `len` and then publishes them by raising `len`. Readers see only
//! bytes below `len`. This is the whole publishing protocol, which `log_model` checks with loom.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;

use super::AtomicUsize;
use crate::mem::{Block, uncached};

pub(crate) struct Log {
    /// Bytes below this are complete and never move.
    len: AtomicUsize,
    /// Present if published bytes may be overwritten, and then held around every access to them.
    overwriting: Option<RwLock<()>>,
    block: Block,
}

impl Log {
    /// The published bytes, unless they can change.
    #[inline]
    pub(crate) fn immutable(&self) -> Option<&[u8]> {
        // SAFETY: without the lock, `overwrite` refuses to run.
        self.overwriting.is_none().then(|| unsafe { self.published() })
    }

    /// Runs `read` on the published bytes.
    #[inline]
    pub(crate) fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let _reading = self.overwriting.as_ref().map(RwLock::read);
        // SAFETY: `overwrite` needs the lock that is held here, and refuses to run if there is none.
        read(unsafe { self.published() })
    }

    /// Replaces published bytes. Panics unless the log was made to allow it.
    pub(crate) fn overwrite(&self, offset: usize, bytes: &[u8]) {
        let _writing = self.overwriting.as_ref().expect("the column is updatable").write();
        let len = self.len.load(Ordering::Acquire);
        // SAFETY: the lock keeps readers out, and the appender stays at or above `len`.
        let all = unsafe { std::slice::from_raw_parts_mut(self.block.start().as_ptr(), len) };
        uncached::copy(&mut all[offset..][..bytes.len()], bytes);
    }

    /// # Safety
    ///
    /// `overwrite` must not run while the result lives.
    #[inline]
    unsafe fn published(&self) -> &[u8] {
        let len = self.len.load(Ordering::Acquire);
        // SAFETY: `len` is inside the block. The load pairs with the store in `publish`, after
        // which the appender never touches these bytes again.
        unsafe { std::slice::from_raw_parts(self.block.start().as_ptr(), len) }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.block.len()
    }
}

/// The only handle that can add to a [`Log`].
pub(crate) struct Appender {
    /// Copies of the log's fields, so that filling a row reads no memory but this.
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    overwritable: bool,
    is_fresh: bool,
    log: Arc<Log>,
}

// SAFETY: the pointer leads into the log, which this keeps alive, and is written through `&mut`.
unsafe impl Send for Appender {}
// SAFETY: `&Appender` gives only what `&Log` gives.
unsafe impl Sync for Appender {}

impl Appender {
    pub(crate) fn new(block: Block, overwritable: bool) -> Self {
        let (start, capacity, is_fresh) = (block.start(), block.len(), block.is_fresh());
        let overwriting = overwritable.then(RwLock::default);
        let log = Arc::new(Log { len: AtomicUsize::new(0), overwriting, block });
        Self { start, len: 0, capacity, overwritable, is_fresh, log }
    }

    #[inline]
    pub(crate) fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// The published bytes, without a look at the log. Nothing if they can be overwritten.
    #[inline]
    pub(crate) fn published(&self) -> &[u8] {
        let len = if self.overwritable { 0 } else { self.len };
        // SAFETY: no one writes these bytes any more.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), len) }
    }

    /// Whether its pages are new. Those are in the cache when they are first written to, having just been zeroed.
    #[inline]
    pub(crate) fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    /// The bytes after the published ones.
    #[inline]
    pub(crate) fn spare(&mut self) -> &mut [u8] {
        // SAFETY: readers stay below `len`, there is one appender, and `len <= capacity`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.as_ptr().add(self.len),
                self.capacity - self.len,
            )
        }
    }

    /// Shows readers the first `count` spare bytes.
    #[inline]
    pub(crate) fn publish(&mut self, count: usize) {
        assert!(count <= self.capacity - self.len);
        self.len += count;
        self.log.len.store(self.len, Ordering::Release);
    }
}
