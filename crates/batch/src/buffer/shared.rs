//! A count of the buffers that share some memory, beside whatever owns that memory.
//!
//! `Arc` will not do. Its `clone` makes a shared reference to its contents, and an owner may hold
//! the tensor's bytes inline: that reference would end the borrow through which they are written.
//! Here a reference is only ever made to the [`Header`].

use std::alloc::{self, Layout};
use std::any::TypeId;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering, fence};

/// One holder of an owner of any type. The last one drops the owner.
pub(super) struct Shared(NonNull<Header>);

struct Header {
    holders: AtomicUsize,
    kind: &'static Kind,
}

/// What is known of an owner's type.
struct Kind {
    id: TypeId,
    /// Drops the owner and frees its allocation.
    release: unsafe fn(NonNull<Header>),
}

#[repr(C)]
struct Allocation<T> {
    header: Header,
    owner: T,
}

/// The owner of plain bytes, which follow it in an allocation of this size.
struct Trailing(usize);

impl Shared {
    /// Moves `owner` to the heap, and also returns its address there.
    #[inline]
    pub(super) fn new<T: Send + 'static>(owner: T) -> (Self, *mut T) {
        unsafe fn release<T>(header: NonNull<Header>) {
            // SAFETY: `new` made this box, and its last holder is going.
            drop(unsafe { Box::from_raw(header.cast::<Allocation<T>>().as_ptr()) });
        }
        let kind = const { &Kind { id: TypeId::of::<T>(), release: release::<T> } };
        let header = Header { holders: AtomicUsize::new(1), kind };
        let allocation = Box::into_raw(Box::new(Allocation { header, owner }));
        // SAFETY: the pointer is that of a live box, which starts with its header.
        unsafe { (Self(NonNull::new_unchecked(allocation).cast()), &raw mut (*allocation).owner) }
    }

    /// `len` uninitialized bytes in one allocation with their count, or `None` without memory.
    #[inline]
    pub(super) fn with_bytes(len: usize) -> Option<(Self, *mut u8)> {
        type Start = Allocation<Trailing>;
        unsafe fn release(header: NonNull<Header>) {
            let start = header.cast::<Start>().as_ptr();
            // SAFETY: `with_bytes` allocated this with that layout, and its last holder is going.
            unsafe {
                let layout =
                    Layout::from_size_align_unchecked((*start).owner.0, align_of::<Start>());
                alloc::dealloc(start.cast(), layout);
            }
        }
        let size = len.checked_add(size_of::<Start>())?;
        let layout = Layout::from_size_align(size, align_of::<Start>()).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?.cast::<Start>();
        let kind = const { &Kind { id: TypeId::of::<Trailing>(), release } };
        let header = Header { holders: AtomicUsize::new(1), kind };
        // SAFETY: the allocation is aligned for a `Start`, and has room for one and the bytes.
        unsafe {
            start.write(Allocation { header, owner: Trailing(size) });
            Some((Self(start.cast()), start.add(1).as_ptr().cast()))
        }
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the allocation lives as long as any holder, and its header is never borrowed mutably.
        unsafe { self.0.as_ref() }
    }

    /// Whether no other holder is left. What the others did then happens before what follows.
    #[inline]
    pub(super) fn is_alone(&self) -> bool {
        self.header().holders.load(Ordering::Acquire) == 1
    }

    /// The owner, if it is a vector of `T`s and no other holder is left. A vector's elements are not
    /// inside it, so this reference ends no borrow of them.
    #[inline]
    pub(super) fn vec_mut<T: 'static>(&mut self) -> Option<&mut Vec<T>> {
        let is_ours = self.header().kind.id == TypeId::of::<Vec<T>>() && self.is_alone();
        // SAFETY: `new` was given this type, and nothing else can reach the owner.
        is_ours.then(|| unsafe { &mut (*self.0.cast::<Allocation<Vec<T>>>().as_ptr()).owner })
    }
}

impl Clone for Shared {
    #[inline]
    fn clone(&self) -> Self {
        // As for `Arc`: only clones that were forgotten can count this high.
        if self.header().holders.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for Shared {
    #[inline]
    fn drop(&mut self) {
        // Nobody can clone the only holder while it drops, so the usual case writes no atomic.
        if !self.is_alone() {
            if self.header().holders.fetch_sub(1, Ordering::Release) != 1 {
                return;
            }
            fence(Ordering::Acquire);
        }
        let release = self.header().kind.release;
        // SAFETY: this was the last holder, and `release` is that of the owner's type.
        unsafe { release(self.0) };
    }
}
