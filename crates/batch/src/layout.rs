//! Where a tensor's elements lie in its buffer.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Error, ErrorKind, MAX_RANK, Result};

pub(crate) type Dims = SmallVec<[usize; 4]>;
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// As `SmallVec::from_slice`, but with no call to `memcpy` for a few words.
#[inline]
pub(crate) fn dims<T: Copy + Default>(values: &[T]) -> SmallVec<[T; 4]> {
    if values.len() > 4 {
        return SmallVec::from_slice(values);
    }
    let padded = std::array::from_fn(|i| values.get(i).copied().unwrap_or_default());
    SmallVec::from_buf_and_len(padded, values.len())
}

/// The shape of `rows` rows, each of shape `row`.
#[inline(always)]
pub(crate) fn dims_of_rows(rows: usize, row: &[usize]) -> Dims {
    if row.len() > 3 {
        return Dims::from_vec([&[rows], row].concat());
    }
    let len = |axis: usize| row.get(axis).copied().unwrap_or_default();
    Dims::from_buf_and_len([rows, len(0), len(1), len(2)], row.len() + 1)
}

/// The number of elements in `shape`, if the shape is within the limits.
#[inline]
pub(crate) fn checked_size(shape: &[usize]) -> Result<usize> {
    shape.split_first().map_or(Ok(1), |(&rows, row)| checked_size_of_rows(rows, row))
}

/// As [`checked_size`], for `rows` rows of shape `row`.
#[inline]
pub(crate) fn checked_size_of_rows(rows: usize, row: &[usize]) -> Result<usize> {
    if row.len() >= MAX_RANK {
        return Err(ErrorKind::TooManyAxes.into());
    }
    // As in ndarray, the other axes of an empty tensor must not overflow either.
    let sizes = row.iter().try_fold((rows, rows.max(1)), |(size, bound), &len| {
        Some((size.wrapping_mul(len), bound.checked_mul(len.max(1))?))
    });
    match sizes {
        Some((size, bound)) if isize::try_from(bound).is_ok() => Ok(size),
        _ => Err(Error::too_large(&dims_of_rows(rows, row))),
    }
}

/// A shape and strides, in elements.
///
/// There is no offset: a tensor's buffer starts at the lowest of its elements
/// and ends after the highest.
pub(crate) struct Layout {
    shape: Dims,
    /// Empty exactly when the elements are adjacent and in row-major order.
    strides: Strides,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: dims(&self.shape), strides: dims(&self.strides) }
    }
}

impl Layout {
    #[inline]
    pub(crate) fn contiguous(shape: Dims) -> Self {
        let strides = Strides::new();
        Self { shape, strides }
    }

    pub(crate) fn strided(shape: Dims, mut strides: Strides) -> Self {
        if shape.contains(&0) || contiguous_tail(&shape, &strides).0 == 0 {
            strides.clear();
        }
        // The stride of an axis of length 1 means nothing, so it may be any number.
        for (stride, _) in strides.iter_mut().zip(&shape).filter(|&(_, &len)| len == 1) {
            *stride = 0;
        }
        Self { shape, strides }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub(crate) fn is_contiguous(&self) -> bool {
        self.strides.is_empty()
    }

    pub(crate) fn strides(&self) -> Strides {
        if !self.is_contiguous() {
            return dims(&self.strides);
        }
        let mut strides = Strides::from_elem(1, self.shape.len());
        for axis in (1..strides.len()).rev() {
            strides[axis - 1] = strides[axis] * self.shape[axis] as isize;
        }
        strides
    }

    /// The position of the first element, which follows all that reversed axes lead to.
    pub(crate) fn origin(&self) -> usize {
        self.reach(|stride| stride < 0)
    }

    /// The part of a buffer that is in use if the first element is at `origin`.
    #[inline]
    pub(crate) fn span(&self, origin: usize) -> Range<usize> {
        if !self.is_contiguous() {
            return origin - self.origin()..origin + self.reach(|stride| stride > 0) + 1;
        }
        match self.shape.iter().product::<usize>() {
            0 => 0..0,
            size => origin..origin + size,
        }
    }

    fn reach(&self, counts: impl Fn(isize) -> bool) -> usize {
        let axes = self.shape.iter().zip(&self.strides);
        let counted = axes.filter(|&(_, &stride)| counts(stride));
        counted.map(|(len, stride)| (len - 1) * stride.unsigned_abs()).sum()
    }

    /// The elements in row-major order, as runs of one length and their starts.
    pub(crate) fn runs(&self) -> (usize, Offsets) {
        let (outer, run) = match self.is_contiguous() {
            true => (0, self.shape.iter().product()),
            false => contiguous_tail(&self.shape, &self.strides),
        };
        (run, Offsets::new(self.origin(), &self.shape[..outer], &self.strides[..outer]))
    }
}

/// The first axis from which the elements are contiguous, and how many those are.
pub(crate) fn contiguous_tail(shape: &[usize], strides: &[isize]) -> (usize, usize) {
    let (mut axis, mut run) = (shape.len(), 1);
    while axis > 0 && (shape[axis - 1] == 1 || strides[axis - 1] == run as isize) {
        axis -= 1;
        run *= shape[axis];
    }
    (axis, run)
}

/// The position of each point of a strided grid, in row-major order.
pub(crate) struct Offsets {
    next: isize,
    remaining: usize,
    /// The last axis, kept apart so that it stays in registers.
    inner: Counter,
    outer: SmallVec<[Counter; 3]>,
}

#[derive(Clone, Copy)]
struct Counter {
    index: usize,
    len: usize,
    stride: isize,
}

impl Counter {
    /// Moves one step along the axis, or back to its start and returns `false`.
    #[inline]
    fn advance(&mut self, position: &mut isize) -> bool {
        if self.index + 1 < self.len {
            self.index += 1;
            *position += self.stride;
            return true;
        }
        *position -= std::mem::take(&mut self.index) as isize * self.stride;
        false
    }
}

impl Offsets {
    pub(crate) fn new(origin: usize, shape: &[usize], strides: &[isize]) -> Self {
        let counter = |(&len, &stride)| Counter { index: 0, len, stride };
        let mut outer: SmallVec<_> = shape.iter().zip(strides).map(counter).collect();
        Self {
            next: origin as isize,
            remaining: shape.iter().product(),
            inner: outer.pop().unwrap_or(counter((&1, &0))),
            outer,
        }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.next as usize;
        if !self.inner.advance(&mut self.next) {
            for axis in self.outer.iter_mut().rev() {
                if axis.advance(&mut self.next) {
                    break;
                }
            }
        }
        Some(current)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets {}
