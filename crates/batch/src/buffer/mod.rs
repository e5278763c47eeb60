//! The memory behind a tensor. This module and its children hold all of the crate's `unsafe` code.
//!
//! A [`Buffer`] is a shared run of valid elements. It knows nothing of shapes:
//! every access is checked against its length, so no layout can break it.
#![allow(unsafe_code)]

pub(crate) mod copy;
pub(crate) mod large;

use std::any::Any;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{ptr, slice};

use self::large::Large;
use crate::{DType, Element, Error, Result};

/// The alignment of the memory that this crate allocates.
const ALIGN: usize = 64;
/// Up to this many bytes live in the buffer itself, so a scalar allocates nothing.
const INLINE: usize = size_of::<Words>();
/// Up to this many bytes share one allocation with their reference count.
const SMALL: usize = 1 << 16;

type Words = [u64; 3];

/// `len` initialized, valid and aligned elements of type `dtype`.
#[derive(Clone)]
pub(crate) struct Buffer {
    place: Place,
    len: usize,
    dtype: DType,
    /// `dtype.width()`, kept here to spare the hot paths a table.
    width: u8,
    /// Whether the pointer may be written through, once no clone is left.
    writable: bool,
    /// Whether the owner is the `Vec` of `from_vec`. No other owner may be looked
    /// at: a reference to it would end the borrow that the pointer came from.
    owns_vec: bool,
}

/// No `Weak` is ever made of these `Arc`s, and their contents are reached only
/// through the pointer beside them.
#[derive(Clone)]
enum Place {
    /// Never holds strings.
    Inline(Words),
    /// Never holds strings.
    Small(*mut u8, Arc<[MaybeUninit<u8>]>),
    Owned(*mut u8, Arc<dyn Any + Send>),
}

// SAFETY: elements are `Send + Sync`, and are written only through `&mut self`
// with no clone alive. An owner is `Send`, and no shared reference to it is
// ever made, so it need not be `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl std::panic::UnwindSafe for Buffer {}
impl std::panic::RefUnwindSafe for Buffer {}

impl Buffer {
    #[inline]
    fn new(place: Place, dtype: DType, len: usize) -> Self {
        let width = dtype.width() as u8;
        Self { place, len, dtype, width, writable: true, owns_vec: false }
    }

    /// Room for `len` elements that are not strings, or `None` without memory.
    ///
    /// # Safety
    ///
    /// Unless `zeroed`, the caller initializes the elements before any is read.
    #[inline(always)]
    unsafe fn allocate(dtype: DType, len: usize, zeroed: bool) -> Option<Self> {
        let bytes = len.checked_mul(dtype.size()?)?;
        let place = if bytes <= INLINE {
            Place::Inline(Words::default())
        } else if bytes <= SMALL {
            // Aligning by hand is several times faster than an aligned `malloc`.
            let block = Arc::<[u8]>::new_uninit_slice(bytes + ALIGN - 1);
            let start = align_up(Arc::as_ptr(&block).cast_mut().cast());
            if zeroed {
                // SAFETY: the block has `bytes` bytes from `start` on, and is ours alone.
                unsafe { start.write_bytes(0, bytes) };
            }
            Place::Small(start, block)
        } else {
            let block = Arc::new(Large::new(bytes.checked_add(ALIGN - 1)?, zeroed)?);
            Place::Owned(align_up(block.start().as_ptr()), block)
        };
        Some(Self::new(place, dtype, len))
    }

    /// `len` times 0, `false` or `""`, or `None` without memory.
    pub(crate) fn zeros(dtype: DType, len: usize) -> Option<Self> {
        if dtype != DType::Str {
            // SAFETY: zero bytes are a valid number and a valid `bool`.
            return unsafe { Self::allocate(dtype, len, true) };
        }
        let mut strings = Vec::new();
        strings.try_reserve_exact(len).ok()?;
        strings.resize(len, String::new());
        Some(Self::from_vec(strings))
    }

    /// Takes over the vector's memory.
    #[inline]
    pub(crate) fn from_vec<T: Element>(mut values: Vec<T>) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), values.len());
        Self { owns_vec: true, ..Self::new(Place::Owned(start, Arc::new(values)), T::DTYPE, len) }
    }

    /// Takes over the bytes, moving them within the vector to an aligned address.
    pub(crate) fn aligned(mut bytes: Vec<u8>) -> Self {
        let len = bytes.len();
        if len <= SMALL {
            return Self::from_slice(&bytes);
        }
        bytes.reserve_exact(ALIGN - 1);
        bytes.resize(len + ALIGN - 1, 0);
        bytes.shrink_to_fit();
        let skip = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        bytes.copy_within(..len, skip);
        Self::from_vec(bytes).narrow(skip..skip + len)
    }

    /// Copies the values.
    #[inline]
    pub(crate) fn from_slice<T: Element>(values: &[T]) -> Self {
        // SAFETY: the elements are written just below.
        let Some(mut buffer) = (unsafe { Self::allocate(T::DTYPE, values.len(), false) }) else {
            return Self::from_vec(values.to_vec());
        };
        // SAFETY: the new buffer has room for the values, which are not strings
        // (`allocate` refuses those) and so are plain bytes.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), buffer.ptr_mut().cast(), values.len()) };
        buffer
    }

    /// Wraps the bytes of `owner`, which may be written in place.
    #[inline]
    pub(crate) fn from_owner(owner: impl AsMut<[u8]> + Send + 'static) -> Self {
        let owner = Arc::new(owner);
        // SAFETY: the `Arc` is new, so this is the only reference. The owner
        // stays where it is, untouched until it drops, so the borrow stays valid.
        let bytes = unsafe { &mut *Arc::as_ptr(&owner).cast_mut() }.as_mut();
        Self::new(Place::Owned(bytes.as_mut_ptr(), owner), DType::U8, bytes.len())
    }

    /// Wraps the bytes of `owner`, which are never written.
    pub(crate) fn from_read_only(owner: impl AsRef<[u8]> + Send + 'static) -> Self {
        let owner = Arc::new(owner);
        let bytes = (*owner).as_ref();
        let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        Self { writable: false, ..Self::new(Place::Owned(start, owner), DType::U8, len) }
    }

    /// The same bytes as `len` elements of `dtype`, if they are valid as such.
    #[inline]
    pub(crate) fn reinterpret(mut self, dtype: DType, len: usize) -> Result<Self> {
        let (Some(bytes), Some(width)) = (self.bytes(), dtype.size()) else {
            return Err(Error::unsupported("strings have no form as raw bytes"));
        };
        let expected = len.saturating_mul(width);
        if bytes.len() != expected {
            return Err(Error::length("bytes", expected, bytes.len()));
        }
        if dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) > 1 {
            return Err(Error::invalid("expected bools, got a byte other than 0 or 1"));
        }
        if len == 0 {
            self.place = Place::Inline(Words::default());
        } else if bytes.as_ptr().addr() & (width - 1) != 0 {
            return Err(Error::invalid(format_args!(
                "expected memory aligned to {width} bytes for dtype {dtype}"
            )));
        }
        (self.dtype, self.width, self.len) = (dtype, width as u8, len);
        Ok(self)
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn width(&self) -> usize {
        self.width.into()
    }

    #[inline]
    fn ptr(&self) -> *const u8 {
        match &self.place {
            Place::Inline(words) => words.as_ptr().cast(),
            Place::Small(start, _) | Place::Owned(start, _) => *start,
        }
    }

    #[inline]
    fn ptr_mut(&mut self) -> *mut u8 {
        match &mut self.place {
            Place::Inline(words) => words.as_mut_ptr().cast(),
            Place::Small(start, _) | Place::Owned(start, _) => *start,
        }
    }

    /// Whether the memory may be written: it is writable and no clone shares it.
    #[inline]
    fn is_exclusive(&self) -> bool {
        let holders = match &self.place {
            Place::Inline(_) => return true,
            Place::Small(_, block) => Arc::strong_count(block),
            Place::Owned(_, owner) => Arc::strong_count(owner),
        };
        // Pairs with the release in `Arc::drop`: the reads of clones that are
        // gone happen before our writes.
        fence(Ordering::Acquire);
        holders == 1 && self.writable
    }

    /// The elements as bytes, unless they are strings.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the elements are initialized, and no number has padding.
        (self.dtype != DType::Str)
            .then(|| unsafe { slice::from_raw_parts(self.ptr(), self.len * self.width()) })
    }

    /// The elements, if they are `T`s.
    #[inline]
    pub(crate) fn elements<T: Element>(&self) -> Option<&[T]> {
        // SAFETY: `Element` is sealed, and each dtype has one type.
        (self.dtype == T::DTYPE)
            .then(|| unsafe { slice::from_raw_parts(self.ptr().cast(), self.len) })
    }

    /// The elements, copied first unless the buffer is exclusive. `None` if they
    /// are not `T`s, or without memory.
    #[inline]
    pub(crate) fn elements_mut<T: Element>(&mut self) -> Option<&mut [T]> {
        if self.dtype != T::DTYPE {
            return None;
        }
        self.make_exclusive()?;
        // SAFETY: as in `elements`, and nothing else can reach the memory.
        Some(unsafe { slice::from_raw_parts_mut(self.ptr_mut().cast(), self.len) })
    }

    /// Copies the elements unless the buffer is exclusive. `None` without memory.
    #[inline]
    pub(crate) fn make_exclusive(&mut self) -> Option<()> {
        if self.is_exclusive() { Some(()) } else { self.unshare() }
    }

    #[cold]
    fn unshare(&mut self) -> Option<()> {
        let mut builder = Builder::new(self.dtype, self.len)?;
        builder.append(self);
        *self = builder.finish();
        Some(())
    }

    /// Shares a range of the elements.
    #[inline]
    pub(crate) fn narrow(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        let skip = range.start * self.width();
        let mut part = self.clone();
        part.len = range.len();
        match &mut part.place {
            Place::Small(start, _) | Place::Owned(start, _) => *start = start.wrapping_add(skip),
            Place::Inline(words) => {
                let start = words.as_mut_ptr().cast::<u8>();
                // SAFETY: `skip` is at most the `INLINE` bytes of `words`.
                unsafe { ptr::copy(start.add(skip), start, INLINE - skip) };
            }
        }
        part
    }

    /// Overwrites `run` elements at each of `starts` with those of `source` from `from` on.
    ///
    /// The buffer must be exclusive.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        source: &Self,
        from: usize,
        run: usize,
        starts: impl Iterator<Item = usize>,
    ) {
        assert!(self.is_exclusive());
        let pairs = starts.enumerate().map(move |(i, start)| (start, from + i * run));
        // SAFETY: the buffer is exclusive.
        unsafe { copy_runs(self, source, run, pairs) };
    }

    /// Gives back the vector of `from_vec`, if no clone is left and all of it is in use.
    pub(crate) fn into_vec<T: Element>(mut self) -> Result<Vec<T>, Self> {
        if let Place::Owned(_, owner) = &mut self.place
            && self.owns_vec
            && self.dtype == T::DTYPE
            && let Some(values) = Arc::get_mut(owner).and_then(|o| o.downcast_mut::<Vec<T>>())
            && values.len() == self.len
        {
            return Ok(std::mem::take(values));
        }
        Err(self)
    }
}

/// Fills a new buffer from front to back, so that no byte is written twice.
pub(crate) struct Builder {
    /// Elements from `filled` on may be uninitialized.
    buffer: Buffer,
    filled: usize,
}

impl Builder {
    /// Room for exactly `len` elements, or `None` without memory.
    #[inline(always)]
    pub(crate) fn new(dtype: DType, len: usize) -> Option<Self> {
        let buffer = match dtype {
            DType::Str => Buffer::zeros(dtype, len)?,
            // SAFETY: `finish` gives the buffer out only when it is full.
            _ => unsafe { Buffer::allocate(dtype, len, false) }?,
        };
        Some(Self { buffer, filled: 0 })
    }

    /// Appends the `run` elements of `source` that follow each of `starts`.
    #[inline]
    pub(crate) fn extend(
        &mut self,
        source: &Buffer,
        run: usize,
        starts: impl Iterator<Item = usize>,
    ) {
        let filled = self.filled;
        let pairs = starts.enumerate().map(move |(i, start)| (filled + i * run, start));
        // SAFETY: the buffer is new, so it is exclusive.
        self.filled += run * unsafe { copy_runs(&mut self.buffer, source, run, pairs) };
    }

    /// Appends all the elements of `source`.
    #[inline]
    pub(crate) fn append(&mut self, source: &Buffer) {
        let Some(bytes) = source.bytes() else {
            return self.extend(source, source.len, std::iter::once(0));
        };
        assert!(source.dtype == self.buffer.dtype && source.len <= self.buffer.len - self.filled);
        // SAFETY: the buffer is new, and has room for these elements of its own dtype.
        unsafe {
            let target = self.buffer.ptr_mut().add(self.filled * source.width());
            ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len());
        }
        self.filled += source.len;
    }

    #[inline]
    pub(crate) fn finish(self) -> Buffer {
        assert_eq!(self.filled, self.buffer.len);
        self.buffer
    }
}

/// For each pair, copies `run` elements to `target[pair.0..]` from `source[pair.1..]`.
/// Returns the number of pairs.
///
/// # Safety
///
/// `target` is exclusive. Unless it holds strings, it may be uninitialized.
#[inline]
unsafe fn copy_runs(
    target: &mut Buffer,
    source: &Buffer,
    run: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> usize {
    assert!(target.dtype == source.dtype);
    let Some(bytes) = source.bytes() else {
        return clone_runs(target, source, run, pairs);
    };
    let (width, room) = (source.width(), target.len * target.width());
    // SAFETY: the target is exclusive and `room` bytes long. Whole elements of
    // its own dtype are written, so it stays valid.
    let target = unsafe { slice::from_raw_parts_mut(target.ptr_mut().cast(), room) };
    copy::runs(target, bytes, width, run, pairs)
}

#[inline(never)]
fn clone_runs(
    target: &mut Buffer,
    source: &Buffer,
    run: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> usize {
    let target = target.elements_mut::<String>().expect("strings");
    let source = source.elements::<String>().expect("strings");
    pairs
        .map(|(to, from)| target[to..][..run].clone_from_slice(&source[from..][..run]))
        .fold(0, |count, ()| count + 1)
}

#[inline]
fn align_up(start: *mut u8) -> *mut u8 {
    start.wrapping_add(start.addr().wrapping_neg() % ALIGN)
}
