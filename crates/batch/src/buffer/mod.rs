//! The memory behind a tensor. This module and its children hold all of the crate's `unsafe` code.
//!
//! A [`Buffer`] is a shared run of valid elements. It knows nothing of shapes:
//! every access is checked against its length, so no layout can break it.
#![allow(unsafe_code)]

pub(crate) mod copy;
pub(crate) mod large;
mod shared;

use std::ops::Range;
use std::{ptr, slice};

use self::large::Large;
use self::shared::Shared;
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
}

#[derive(Clone)]
enum Place {
    /// Never holds strings.
    Inline(Words),
    /// The elements are reached only through the pointer, never through their owner.
    Shared(*mut u8, Shared),
}

// SAFETY: elements are `Send + Sync`, and are written only through `&mut self`
// with no clone alive. An owner is `Send`, and `Shared` makes no shared
// reference to it, so it need not be `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl std::panic::UnwindSafe for Buffer {}
impl std::panic::RefUnwindSafe for Buffer {}

impl Buffer {
    #[inline]
    fn new(place: Place, dtype: DType, len: usize) -> Self {
        let width = dtype.width() as u8;
        Self { place, len, dtype, width, writable: true }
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
            let (shared, start) = Shared::with_bytes(bytes + ALIGN - 1)?;
            let start = align_up(start);
            if zeroed {
                // SAFETY: the block has `bytes` bytes from `start` on, and is ours alone.
                unsafe { start.write_bytes(0, bytes) };
            }
            Place::Shared(start, shared)
        } else {
            let block = Large::new(bytes.checked_add(ALIGN - 1)?, zeroed)?;
            Place::Shared(align_up(block.start().as_ptr()), Shared::new(block).0)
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
        strings.resize_with(len, String::new);
        Some(Self::from_vec(strings))
    }

    /// Takes over the vector's memory.
    #[inline]
    pub(crate) fn from_vec<T: Element>(mut values: Vec<T>) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), values.len());
        Self::new(Place::Shared(start, Shared::new(values).0), T::DTYPE, len)
    }

    /// Takes over the bytes, moving them within the vector to an aligned address. `None` without memory.
    pub(crate) fn aligned(mut bytes: Vec<u8>) -> Option<Self> {
        let len = bytes.len();
        if len <= SMALL {
            return Self::from_slice(&bytes);
        }
        bytes.try_reserve_exact(ALIGN - 1).ok()?;
        bytes.resize(len + ALIGN - 1, 0);
        bytes.shrink_to_fit();
        let skip = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        bytes.copy_within(..len, skip);
        Some(Self::from_vec(bytes).narrow(skip..skip + len))
    }

    /// Copies the values. `None` without memory.
    #[inline]
    pub(crate) fn from_slice<T: Element>(values: &[T]) -> Option<Self> {
        let mut builder = Builder::new(T::DTYPE, values.len())?;
        // SAFETY: `Element` is sealed, so these are valid elements of the builder's dtype.
        unsafe { builder.append_raw(values.as_ptr().cast(), values.len()) };
        builder.finish()
    }

    /// Wraps the bytes of `owner`, which may be written in place.
    #[inline]
    pub(crate) fn from_owner(owner: impl AsMut<[u8]> + Send + 'static) -> Self {
        let (shared, owner) = Shared::new(owner);
        // SAFETY: `shared` is new, so this is the only reference. The owner
        // stays where it is, untouched until it drops, so the borrow stays valid.
        let bytes = unsafe { &mut *owner }.as_mut();
        Self::new(Place::Shared(bytes.as_mut_ptr(), shared), DType::U8, bytes.len())
    }

    /// Wraps the bytes of `owner`, which are never written.
    pub(crate) fn from_read_only(owner: impl AsRef<[u8]> + Send + 'static) -> Self {
        let (shared, owner) = Shared::new(owner);
        // SAFETY: as in `from_owner`.
        let bytes = unsafe { &*owner }.as_ref();
        let place = Place::Shared(bytes.as_ptr().cast_mut(), shared);
        Self { writable: false, ..Self::new(place, DType::U8, bytes.len()) }
    }

    /// The same bytes as `len` elements of `dtype`, if they are valid as such.
    #[inline]
    pub(crate) fn reinterpret(mut self, dtype: DType, len: usize) -> Result<Self> {
        let bytes = self.bytes().ok_or_else(Error::strings_as_bytes)?;
        let width = check_byte_count(dtype, len, bytes.len())?;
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
            Place::Shared(start, _) => *start,
        }
    }

    #[inline]
    fn ptr_mut(&mut self) -> *mut u8 {
        match &mut self.place {
            Place::Inline(words) => words.as_mut_ptr().cast(),
            Place::Shared(start, _) => *start,
        }
    }

    /// Whether the memory may be written: it is writable and no clone shares it.
    #[inline]
    fn is_exclusive(&self) -> bool {
        match &self.place {
            Place::Inline(_) => true,
            Place::Shared(_, shared) => self.writable && shared.is_alone(),
        }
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
        *self = builder.finish()?;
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
            Place::Shared(start, _) => *start = start.wrapping_add(skip),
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
    /// The buffer must be exclusive. Strings are moved, so that no memory is needed: a `source` of
    /// strings must be exclusive too.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        source: &mut Self,
        from: usize,
        run: usize,
        starts: impl Iterator<Item = usize>,
    ) {
        assert!(self.is_exclusive());
        let pairs = starts.enumerate().map(move |(i, start)| (start, from + i * run));
        if let (Some(target), Some(source)) = (self.elements_mut::<String>(), source.elements_mut())
        {
            return pairs.for_each(|(to, from)| {
                target[to..][..run].swap_with_slice(&mut source[from..][..run]);
            });
        }
        // SAFETY: the buffer is exclusive.
        unsafe { copy_runs(self, source, run, pairs) };
    }

    /// Gives back the vector of `from_vec`, if no clone is left and all of it is in use.
    #[inline]
    pub(crate) fn into_vec<T: Element>(mut self) -> Result<Vec<T>, Self> {
        if let Place::Shared(_, shared) = &mut self.place
            && self.dtype == T::DTYPE
            && let Some(values) = shared.vec_mut::<T>()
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
    /// Whether a string could not be copied.
    is_out_of_memory: bool,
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
        Some(Self { buffer, filled: 0, is_out_of_memory: false })
    }

    /// Appends the `run` elements of `source` that follow each of `starts`.
    #[inline]
    pub(crate) fn extend(
        &mut self,
        source: &Buffer,
        run: usize,
        starts: impl Iterator<Item = usize>,
    ) {
        if let Some(strings) = source.elements::<String>() {
            return starts.for_each(|start| self.append_strings(&strings[start..][..run]));
        }
        let filled = self.filled;
        let pairs = starts.enumerate().map(move |(i, start)| (filled + i * run, start));
        // SAFETY: the buffer is new, so it is exclusive.
        self.filled += run * unsafe { copy_runs(&mut self.buffer, source, run, pairs) };
    }

    /// Appends all the elements of `source`.
    #[inline]
    pub(crate) fn append(&mut self, source: &Buffer) {
        assert!(source.dtype == self.buffer.dtype);
        // SAFETY: a buffer holds `len` valid elements of its dtype.
        unsafe { self.append_raw(source.ptr(), source.len) };
    }

    /// # Safety
    ///
    /// `source` points to `len` valid elements of the builder's dtype.
    #[inline]
    unsafe fn append_raw(&mut self, source: *const u8, len: usize) {
        if self.buffer.dtype == DType::Str {
            // SAFETY: the caller's promise.
            return self.append_strings(unsafe { slice::from_raw_parts(source.cast(), len) });
        }
        assert!(len <= self.buffer.len - self.filled);
        let width = self.buffer.width();
        // SAFETY: the buffer is new and has room for these elements, which are plain bytes.
        unsafe {
            let target = self.buffer.ptr_mut().add(self.filled * width);
            ptr::copy_nonoverlapping(source, target, len * width);
        }
        self.filled += len;
    }

    #[inline(never)]
    fn append_strings(&mut self, strings: &[String]) {
        let targets = self.buffer.elements_mut::<String>().expect("a new buffer of strings");
        for (target, string) in targets[self.filled..][..strings.len()].iter_mut().zip(strings) {
            self.is_out_of_memory =
                self.is_out_of_memory || target.try_reserve_exact(string.len()).is_err();
            if !self.is_out_of_memory {
                target.push_str(string);
            }
        }
        self.filled += strings.len();
    }

    /// The buffer, which must be full, or `None` if there was no memory for its strings.
    #[inline]
    pub(crate) fn finish(self) -> Option<Buffer> {
        assert_eq!(self.filled, self.buffer.len);
        (!self.is_out_of_memory).then_some(self.buffer)
    }
}

/// Succeeds if `len` elements of `dtype` take exactly `bytes` bytes, and returns the size of one.
#[inline]
pub(crate) fn check_byte_count(dtype: DType, len: usize, bytes: usize) -> Result<usize> {
    let width = dtype.size().ok_or_else(Error::strings_as_bytes)?;
    match len.saturating_mul(width) {
        expected if expected == bytes => Ok(width),
        expected => Err(Error::length("bytes", expected, bytes)),
    }
}

/// For each pair, copies `run` numbers or bools to `target[pair.0..]` from `source[pair.1..]`.
/// Returns the number of pairs.
///
/// # Safety
///
/// `target` is exclusive. It may be uninitialized.
#[inline]
unsafe fn copy_runs(
    target: &mut Buffer,
    source: &Buffer,
    run: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> usize {
    assert!(target.dtype == source.dtype);
    let bytes = source.bytes().expect("strings are moved or cloned");
    let (width, room) = (source.width(), target.len * target.width());
    // SAFETY: the target is exclusive and `room` bytes long. Whole elements of
    // its own dtype are written, so it stays valid.
    let target = unsafe { slice::from_raw_parts_mut(target.ptr_mut().cast(), room) };
    copy::runs(target, bytes, width, run, pairs)
}

#[inline]
fn align_up(start: *mut u8) -> *mut u8 {
    start.wrapping_add(start.addr().wrapping_neg() % ALIGN)
}
