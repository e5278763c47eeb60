//! Counting in the scan's direction, which for returns is from the last step to the first.

use std::ops::Range;

/// The `i`th of `0..len` in the scan's direction.
#[inline(always)]
pub(super) fn nth(i: usize, len: usize, backward: bool) -> usize {
    if backward { len - 1 - i } else { i }
}

/// The first `len` of `range` in the scan's direction, which `range` loses.
#[inline(always)]
pub(super) fn take(range: &mut Range<usize>, len: usize, backward: bool) -> Range<usize> {
    if backward {
        range.end -= len;
        range.end..range.end + len
    } else {
        range.start += len;
        range.start - len..range.start
    }
}

/// `range` in pieces of at most `size`, in the scan's direction.
#[inline(always)]
pub(super) fn chunks(
    mut range: Range<usize>,
    size: usize,
    backward: bool,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let len = range.len().min(size);
        (len > 0).then(|| take(&mut range, len, backward))
    })
}
