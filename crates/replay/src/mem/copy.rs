//! Moving short values between columns, where they lie end to end, and rows, where they lie apart.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

pub(crate) use stepwell_batch::internal::copy_short as short;

use super::hints::prefetch;

/// Runs `work(size)`, in a copy of its own for each common size, in which that is a constant, and for each
/// range of sizes that [`short`] treats alike.
#[inline(always)]
pub(crate) fn with_constant_size<T>(size: usize, work: impl FnOnce(usize) -> T) -> T {
    match size {
        1 => work(1),
        4 => work(4),
        8 => work(8),
        16 => work(16),
        17..=32 => work(size),
        33..=64 => work(size),
        _ => work(size),
    }
}

/// Where a column's value lies in each row.
#[derive(Clone, Copy, Default)]
pub(crate) struct Field {
    pub offset: usize,
    pub size: usize,
}

/// Copies the first `count` of `values` to the `field` of as many of `rows`.
#[inline(always)]
pub(crate) fn column_into_rows(
    values: &[u8],
    count: usize,
    field: Field,
    rows: &mut [u8],
    stride: usize,
) {
    if count == 1 || field.size == stride {
        let len = count * field.size;
        short(&mut rows[field.offset..][..len], &values[..len]);
    } else {
        spread(&values[..count * field.size], field, rows, stride);
    }
}

#[inline(never)]
fn spread(values: &[u8], field: Field, rows: &mut [u8], stride: usize) {
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            let values = values.chunks_exact(size);
            assert!(field.offset <= stride && size <= stride - field.offset);
            assert!(values.len().checked_mul(stride).is_some_and(|bytes| bytes <= rows.len()));
            for (row, value) in values.enumerate() {
                // SAFETY: there is a row for each value, and the field is inside a row.
                let target = unsafe { rows.as_mut_ptr().add(row * stride + field.offset) };
                // SAFETY: as above.
                short(unsafe { slice::from_raw_parts_mut(target, size) }, value);
            }
        },
    );
}

/// Fills the start of `column` with the `field` of each of `rows`.
#[inline(always)]
pub(crate) fn rows_into_column(rows: &[u8], stride: usize, field: Field, column: &mut [u8]) {
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            for (target, row) in column.chunks_exact_mut(size).zip(rows.chunks_exact(stride)) {
                short(target, &row[field.offset..][..size]);
            }
        },
    );
}

/// Rows of one size that lie anywhere, and that the processor has been asked to fetch.
pub(crate) struct FetchedRows<'a> {
    /// The first `len` point to `stride` bytes each.
    starts: [MaybeUninit<*const u8>; FetchedRows::MOST],
    len: usize,
    stride: usize,
    rows: PhantomData<&'a [u8]>,
}

impl<'a> FetchedRows<'a> {
    /// So many are asked for before the first is read, so that their cache misses overlap.
    pub(crate) const MOST: usize = 256;

    #[inline(always)]
    pub(crate) fn new(stride: usize) -> Self {
        Self {
            starts: [MaybeUninit::uninit(); FetchedRows::MOST],
            len: 0,
            stride,
            rows: PhantomData,
        }
    }

    /// Replaces the rows with the next of `rows`. False if it has come to a `None`, or to one of another size.
    #[inline(always)]
    pub(crate) fn fetch(&mut self, rows: impl Iterator<Item = Option<&'a [u8]>>) -> bool {
        let (stride, mut len) = (self.stride, 0);
        self.len = 0;
        for (start, row) in self.starts.iter_mut().zip(rows) {
            let Some(row) = row.filter(|row| row.len() == stride) else { return false };
            prefetch(row.as_ptr());
            prefetch(row.as_ptr().wrapping_add(stride - 1));
            start.write(row.as_ptr());
            len += 1;
        }
        self.len = len;
        true
    }

    /// Fills the start of `column` with the `field` of each row.
    pub(crate) fn copy_field(&self, field: Field, column: &mut [u8]) {
        assert!(field.offset <= self.stride && field.size <= self.stride - field.offset);
        with_constant_size(
            field.size,
            #[inline(always)]
            |size| {
                for (target, start) in column.chunks_exact_mut(size).zip(&self.starts[..self.len]) {
                    // SAFETY: `fetch` has pointed it to a row that is still borrowed, and the field is inside that.
                    short(target, unsafe {
                        slice::from_raw_parts(start.assume_init().add(field.offset), size)
                    });
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_short_length_is_copied_whole() {
        let source: Vec<u8> = (1..=255).cycle().take(300).collect();
        for len in 0..=300 {
            let mut target = vec![0; len];
            super::short(&mut target, &source[..len]);
            assert_eq!(target, source[..len]);
        }
    }
}
