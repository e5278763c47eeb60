//! The loops that move bytes. Every join, gather and scatter ends here.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::{DType, Element};

/// For each `(to, from)`, copies `run` elements of `width` bytes to `target[to..]`
/// from `source[from..]`. Returns the number of pairs.
#[inline]
pub(super) fn runs(
    target: &mut [MaybeUninit<u8>],
    source: &[u8],
    width: usize,
    run: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> usize {
    // Random rows wait on memory, and the shorter the loop, the more of them wait
    // at once. So each class of lengths gets a loop of its own.
    match run * width {
        1 => runs_of::<1, 1>(target, source, width, 1, pairs),
        2 => runs_of::<2, 2>(target, source, width, 2, pairs),
        4 => runs_of::<4, 4>(target, source, width, 4, pairs),
        8 => runs_of::<8, 8>(target, source, width, 8, pairs),
        len @ 32..=256 => runs_of::<32, 256>(target, source, width, len, pairs),
        len => runs_of::<0, { usize::MAX }>(target, source, width, len, pairs),
    }
}

/// As [`runs`], to bytes that are initialized already.
pub(crate) fn runs_to_bytes(
    target: &mut [u8],
    source: &[u8],
    width: usize,
    run: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) {
    // SAFETY: `runs` writes only initialized bytes.
    let target = unsafe { slice::from_raw_parts_mut(target.as_mut_ptr().cast(), target.len()) };
    runs(target, source, width, run, pairs);
}

#[inline(never)]
fn runs_of<const MIN: usize, const MAX: usize>(
    target: &mut [MaybeUninit<u8>],
    source: &[u8],
    width: usize,
    len: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> usize {
    assert!((MIN..=MAX).contains(&len) && len <= target.len() && len <= source.len());
    let (last_to, last_from, mut count) = (target.len() - len, source.len() - len, 0);
    for (to, from) in pairs {
        let (to, from) = (to * width, from * width);
        assert!(to <= last_to && from <= last_from);
        // SAFETY: both runs lie within their slices, of which one is exclusive.
        unsafe { bytes(source.as_ptr().add(from), target.as_mut_ptr().add(to).cast(), len) };
        count += 1;
    }
    count
}

/// Overwrites each of `rows`, of `size` elements, with its own slice.
#[inline(never)]
pub(crate) fn rows<T: Element>(
    target: &mut [T],
    size: usize,
    rows: &[usize],
    values: &[impl AsRef<[T]>],
) {
    for (row, values) in rows.iter().zip(values) {
        elements(&mut target[row * size..][..size], &values.as_ref()[..size]);
    }
}

/// As `clone_from_slice`, but faster for short slices.
#[inline(always)]
pub fn elements<T: Element>(target: &mut [T], source: &[T]) {
    if T::DTYPE == DType::Str || target.len() != source.len() {
        return target.clone_from_slice(source);
    }
    // SAFETY: the lengths are equal, and elements other than strings are plain bytes.
    unsafe { bytes(source.as_ptr().cast(), target.as_mut_ptr().cast(), size_of_val(source)) };
}

/// As `ptr::copy_nonoverlapping`, but with no call for up to 256 bytes, the usual size of a row.
///
/// # Safety
///
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
unsafe fn bytes(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: each call below has `start + count <= len`.
    let copy = |start, count| unsafe {
        ptr::copy_nonoverlapping(source.add(start), target.add(start), count)
    };
    // Left to itself, the compiler stores the upper 16 bytes first. Where the halves lie in two cache
    // lines, going back and forth between those makes a scatter take 40% longer.
    let copy_block = |start: usize, size: usize| {
        copy(start, size.min(16));
        if size > 16 {
            copy(start + 16, size - 16);
        }
    };
    // Blocks from the front, then one that ends at the end and may overlap them.
    let in_blocks = |size: usize, most: usize| {
        for block in 0..most - 1 {
            if (block + 1) * size >= len {
                break;
            }
            copy_block(block * size, size);
        }
        copy_block(len - size, size);
    };
    match len {
        32..=256 => in_blocks(32, 8),
        16..32 => in_blocks(16, 2),
        8..16 => in_blocks(8, 2),
        4..8 => in_blocks(4, 2),
        2..4 => in_blocks(2, 2),
        1 => copy(0, 1),
        _ => copy(0, len),
    }
}
