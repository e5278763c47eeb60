//! Recycled blocks of memory, for chunks and for sampled batches.
//!
//! A fresh page costs several times the copy that fills it, so freed blocks are kept for the next
//! request of their size. Blocks are cut from slabs, and large slabs ask for huge pages.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_batch::internal::Large;

use crate::error::{Error, Result};

pub(super) const ALIGN: usize = 64;
const LARGEST_SHARED_SLAB: usize = 32 << 20;
/// From this size on a slab is mapped, so that releasing it gives its pages back to the system.
const SMALLEST_MAPPED_SLAB: usize = 32 << 10;
/// From this size on a slab is rounded up to whole huge pages.
const SMALLEST_HUGE_SLAB: usize = 256 << 10;
/// An empty slab is released once the pool has served this many requests without it.
const PATIENCE: u64 = 256;

pub(crate) struct Pool {
    slab_sizes: SlabSizes,
    inner: Mutex<Inner>,
}

/// How slabs are sized.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SlabSizes {
    /// They grow with the number of blocks in use, so that small blocks get huge pages too.
    Growing,
    /// They have as many blocks as fit into the huge pages that one needs.
    Snug,
    /// They are one block each and take no more than it, and at most this many bytes are idle. One
    /// block can keep a shared slab resident, which a byte budget cannot allow.
    Exact(usize),
}

#[derive(Default)]
struct Inner {
    slabs: Vec<Option<Slab>>,
    vacant: Vec<usize>,
    classes: BTreeMap<usize, Class>,
    requests: u64,
    /// The bytes of slabs that have no block in use.
    idle: usize,
    most_idle: usize,
}

/// The blocks of one size.
#[derive(Default)]
struct Class {
    free: Vec<FreeBlock>,
    blocks: usize,
}

#[derive(Clone, Copy)]
struct FreeBlock {
    slab: usize,
    offset: usize,
    is_fresh: bool,
}

struct Slab {
    memory: Memory,
    used: usize,
    idle_since: u64,
}

impl Pool {
    pub(crate) fn new(slab_sizes: SlabSizes) -> Arc<Self> {
        let most_idle = if let SlabSizes::Exact(bytes) = slab_sizes { bytes } else { usize::MAX };
        Arc::new(Self { slab_sizes, inner: Mutex::new(Inner { most_idle, ..Inner::default() }) })
    }

    /// A block of `len` bytes, which hold zeros or whatever its last user left.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Result<Block> {
        self.take_sized(len, len)
    }

    /// Like [`Self::take`], with sizes rounded up so that similar requests share their blocks.
    pub(crate) fn take_about(self: &Arc<Self>, len: usize) -> Result<Block> {
        let step = 1 << len.max(16).ilog2().saturating_sub(4);
        self.take_sized(len, len.checked_next_multiple_of(step).unwrap_or(len))
    }

    fn take_sized(self: &Arc<Self>, len: usize, size: usize) -> Result<Block> {
        let refused = || Error::OutOfMemory { bytes: len };
        let size = size.max(1).checked_next_multiple_of(ALIGN).ok_or_else(refused)?;
        let mut inner = self.inner.lock();
        inner.requests += 1;
        if inner.requests.is_multiple_of(PATIENCE) {
            inner.release(PATIENCE);
        }
        let free = inner.classes.get_mut(&size).and_then(|class| class.free.pop());
        let FreeBlock { slab, offset, is_fresh } = match free {
            Some(free) => free,
            None => inner.grow(size, self.slab_sizes).ok_or_else(refused)?,
        };
        let Inner { slabs, idle, .. } = &mut *inner;
        let owner = slabs[slab].as_mut().expect("a free block has a slab");
        if owner.used == 0 {
            *idle -= owner.memory.len;
        }
        owner.used += 1;
        // SAFETY: `grow` lists only offsets that lie inside their slab.
        let start = unsafe { owner.memory.start.add(offset) };
        Ok(Block { start, len, size, slab, offset, is_fresh, pool: self.clone() })
    }

    pub(super) fn slab_sizes(&self) -> SlabSizes {
        self.slab_sizes
    }

    pub(crate) fn idle_bytes(&self) -> usize {
        self.inner.lock().idle
    }

    /// Gives all unused memory back.
    pub(crate) fn trim(&self) {
        self.inner.lock().release(0);
    }

    /// Gives unused memory back, now and from now on.
    pub(crate) fn stop_recycling(&self) {
        self.inner.lock().most_idle = 0;
        self.trim();
    }
}

impl Inner {
    /// Adds a slab for blocks of `size`, and returns its first block.
    fn grow(&mut self, size: usize, slab_sizes: SlabSizes) -> Option<FreeBlock> {
        let mut count = 1;
        if slab_sizes == SlabSizes::Growing {
            // Chunks grow with the replay, so a size that is idle now is not coming back.
            self.release(0);
            let so_far = self.classes.get(&size).map_or(0, |class| class.blocks);
            count = (so_far / 2).min(LARGEST_SHARED_SLAB / size).max(1);
        }
        let mut len = size * count;
        if len >= SMALLEST_HUGE_SLAB && !matches!(slab_sizes, SlabSizes::Exact(_)) {
            len = len.checked_next_multiple_of(Large::HUGE_PAGE)?;
        }
        let (memory, count) = (Memory::new(len)?, len / size);
        self.idle += memory.len;
        let slab = self.vacant.pop().unwrap_or_else(|| {
            self.slabs.push(None);
            self.slabs.len() - 1
        });
        self.slabs[slab] = Some(Slab { memory, used: 0, idle_since: self.requests });
        let class = self.classes.entry(size).or_default();
        class.blocks += count;
        let fresh = |place: usize| FreeBlock { slab, offset: place * size, is_fresh: true };
        class.free.extend((1..count).rev().map(fresh));
        Some(fresh(0))
    }

    /// Frees the slabs that have been idle for `age` requests, and any that exceed the limit.
    fn release(&mut self, age: u64) {
        if self.idle == 0 {
            return;
        }
        let Self { slabs, vacant, classes, requests, idle, most_idle } = self;
        classes.retain(|_, class| {
            let before = class.free.len();
            class.free.retain(|&FreeBlock { slab: index, .. }| {
                let spare = |slab: &mut Slab| {
                    slab.used == 0 && (*requests - slab.idle_since >= age || *idle > *most_idle)
                };
                if let Some(slab) = slabs[index].take_if(spare) {
                    *idle -= slab.memory.len;
                    vacant.push(index);
                }
                slabs[index].is_some()
            });
            class.blocks -= before - class.free.len();
            class.blocks > 0
        });
    }
}

/// Initialized bytes at a multiple of 64, which go back to their pool when dropped.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    size: usize,
    slab: usize,
    offset: usize,
    is_fresh: bool,
    /// Keeps the slab alive.
    pool: Arc<Pool>,
}

// SAFETY: a block is the only way to its bytes, as a `Box<[u8]>` is.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// The first byte, with leave to write that does not depend on a borrow of the block.
    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether no one has had it before. The system then zeroes each page as it is first written to.
    pub(super) fn is_fresh(&self) -> bool {
        self.is_fresh
    }
}

impl AsRef<[u8]> for Block {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: slabs start zeroed, and no other block overlaps this one.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl AsMut<[u8]> for Block {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_ref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let inner = &mut *self.pool.inner.lock();
        let class = inner.classes.get_mut(&self.size).expect("a block keeps its class");
        class.free.push(FreeBlock { slab: self.slab, offset: self.offset, is_fresh: false });
        let slab = inner.slabs[self.slab].as_mut().expect("a block keeps its slab");
        slab.used -= 1;
        if slab.used == 0 {
            slab.idle_since = inner.requests;
            inner.idle += slab.memory.len;
            if inner.idle > inner.most_idle {
                inner.release(PATIENCE);
            }
        }
    }
}

/// A slab's zeroed bytes, which start at a multiple of 64, or of a huge page if they fill one.
struct Memory {
    start: NonNull<u8>,
    len: usize,
    _allocation: Large,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Memory {}

impl Memory {
    fn new(len: usize) -> Option<Self> {
        let (allocation, alignment) = match len {
            ..SMALLEST_MAPPED_SLAB => (Large::new(len + ALIGN, true)?, ALIGN),
            // A mapping starts at a page.
            SMALLEST_MAPPED_SLAB..Large::HUGE_PAGE => (Large::mapped(len)?, 1),
            _ => (Large::mapped(len.checked_add(Large::HUGE_PAGE)?)?, Large::HUGE_PAGE),
        };
        let skip = allocation.start().addr().get().wrapping_neg() % alignment;
        // SAFETY: the allocation has `alignment - 1` bytes to spare.
        let start = unsafe { allocation.start().add(skip) };
        Some(Self { start, len, _allocation: allocation })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_never_overlap() {
        let pool = Pool::new(SlabSizes::Growing);
        let sizes = [0, 1, 100, 5000, 200_000, 3 << 20];
        let mut blocks: Vec<Block> = (0..60).map(|i| pool.take(sizes[i % 6]).unwrap()).collect();
        for (mark, block) in blocks.iter_mut().enumerate() {
            assert_eq!(block.start().addr().get() % ALIGN, 0);
            block.as_mut().fill(mark as u8);
        }
        for (mark, block) in blocks.iter().enumerate() {
            assert!(block.as_ref().iter().step_by(63).all(|&byte| byte == mark as u8));
        }
    }

    #[test]
    fn a_freed_block_serves_the_next_request() {
        let pool = Pool::new(SlabSizes::Snug);
        pool.take_about(1_000_000).unwrap().as_mut()[7] = 42;
        let [used, fresh] = [(); 2].map(|()| pool.take_about(1_000_100).unwrap());
        assert_eq!((used.as_ref()[7], used.is_fresh(), fresh.is_fresh()), (42, false, true));
    }

    #[test]
    fn idle_memory_keeps_to_its_limit_and_expires() {
        let pool = Pool::new(SlabSizes::Exact(2048));
        drop((0..5).map(|_| pool.take(1024).unwrap()).collect::<Vec<_>>());
        assert_eq!(pool.idle_bytes(), 2048);
        pool.trim();
        drop(pool.take(1024));
        (0..2 * PATIENCE).for_each(|_| drop(pool.take(64)));
        assert_eq!(pool.idle_bytes(), 64);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for len in [usize::MAX, usize::MAX / 4] {
            assert!(matches!(
                Pool::new(SlabSizes::Growing).take_about(len),
                Err(Error::OutOfMemory { .. })
            ));
        }
    }
}
