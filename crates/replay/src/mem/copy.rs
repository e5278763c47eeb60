//! Moving short values between columns, where they lie end to end, and rows, where they lie apart.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

pub(crate) use stepwell_batch::internal::copy_short as short;

use super::hints::prefetch;
use crate::id::{Location, Run};

/// Runs `work(size)`, in a copy of its own for each common size, in which that is a constant, and for each
/// range of sizes that [`short`] treats alike.
#[inline(always)]
fn with_constant_size<T>(size: usize, work: impl FnOnce(usize) -> T) -> T {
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

impl Field {
    /// Whether `bytes` hold `count` rows of `stride`, and it lies inside such a row.
    #[inline(always)]
    fn is_in_each_of(self, count: usize, stride: usize, bytes: usize) -> bool {
        self.offset <= stride
            && self.size <= stride - self.offset
            && count.checked_mul(stride).is_some_and(|needed| needed <= bytes)
    }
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
    if count == 1 {
        with_constant_size(
            field.size,
            #[inline(always)]
            |size| short(&mut rows[field.offset..][..size], &values[..size]),
        );
    } else if field.size == stride {
        let len = count * field.size;
        short(&mut rows[field.offset..][..len], &values[..len]);
    } else {
        spread(values, count, field, rows, stride);
    }
}

#[inline(never)]
fn spread(values: &[u8], count: usize, field: Field, rows: &mut [u8], stride: usize) {
    assert!(field.is_in_each_of(count, stride, rows.len()));
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            let (values, rows) = (values[..count * size].as_ptr(), rows.as_mut_ptr());
            for row in 0..count {
                // SAFETY: there are `count` values, and as many rows with the field.
                unsafe {
                    let value = slice::from_raw_parts(values.add(row * size), size);
                    short(
                        slice::from_raw_parts_mut(rows.add(row * stride + field.offset), size),
                        value,
                    );
                }
            }
        },
    );
}

/// Fills the start of `column` with the `field` of each of `count` `rows`.
pub(crate) fn rows_into_column(
    rows: &[u8],
    count: usize,
    stride: usize,
    field: Field,
    column: &mut [u8],
) {
    assert!(field.is_in_each_of(count, stride, rows.len()));
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            let (column, values) = (column[..count * size].as_mut_ptr(), rows.as_ptr());
            for row in 0..count {
                // SAFETY: the column has room for `count` values, and there are as many rows with the field.
                unsafe {
                    let value =
                        slice::from_raw_parts(values.add(row * stride + field.offset), size);
                    short(slice::from_raw_parts_mut(column.add(row * size), size), value);
                }
            }
        },
    );
}

/// The first of `values` that is not the `field` of the row at its location, in a chunk that has `rows`.
#[inline(always)]
pub(crate) fn first_value_not_in_row(
    values: &[u8],
    locations: &[Location],
    field: Field,
    rows: &[u8],
    stride: usize,
) -> Option<usize> {
    let Some(last_start) = rows.len().checked_sub(field.offset.saturating_add(field.size)) else {
        return (!locations.is_empty()).then_some(0);
    };
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            let values = values[..locations.len().strict_mul(size)].as_ptr();
            locations.iter().enumerate().position(|(place, location)| {
                let start = (location.row as usize).wrapping_mul(stride);
                // SAFETY: there is a value for each location, and up to `last_start` the field is inside `rows`.
                start > last_start
                    || unsafe {
                        slice::from_raw_parts(rows.as_ptr().add(start + field.offset), size)
                            != slice::from_raw_parts(values.add(place * size), size)
                    }
            })
        },
    )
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

    /// Replaces the rows with the first of `runs`, whose chunks have these bytes. False unless each is one row
    /// that is there.
    pub(crate) fn fetch(&mut self, chunks: &[&'a [u8]], runs: &[Run]) -> bool {
        let stride = self.stride;
        self.len = 0;
        for (start, run) in self.starts.iter_mut().zip(runs) {
            let (chunk, offset) = (chunks.get(run.chunk as usize), run.row as usize * stride);
            let row = chunk.and_then(|rows| rows.get(offset..)?.get(..stride));
            let Some(row) = row.filter(|_| run.len == 1) else { return false };
            prefetch(*start.write(row.as_ptr()));
            prefetch(row.as_ptr_range().end.wrapping_sub(1));
        }
        self.len = runs.len().min(Self::MOST);
        true
    }

    /// Fills the start of `column` with the `field` of each row.
    pub(crate) fn copy_field(&self, field: Field, column: &mut [u8]) {
        assert!(field.is_in_each_of(1, self.stride, self.stride));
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
    use super::*;

    #[test]
    fn a_field_of_every_size_goes_into_rows_and_back() {
        for size in 1..=70 {
            let (field, stride) = (Field { offset: 3, size }, size + 3);
            let values = Vec::from_iter((1..=255).cycle().take(5 * size));
            let (mut rows, mut column) = (vec![0; 5 * stride], vec![0; 5 * size]);
            column_into_rows(&values, 5, field, &mut rows, stride);
            rows_into_column(&rows, 5, stride, field, &mut column);
            assert_eq!(column, values);
            assert!(rows.chunks(stride).all(|row| row[..3] == [0; 3]));
            let first = |numbers: &[u32]| {
                let locations =
                    Vec::from_iter(numbers.iter().map(|&row| Location { chunk: 0, row }));
                first_value_not_in_row(&values, &locations, field, &rows, stride)
            };
            assert_eq!(first(&[0, 1, 2, 3, 4]), None);
            assert_eq!(first(&[0, 2, 2]), Some(1));
            assert_eq!([first(&[0, 1, 5]), first(&[0, 1, u32::MAX])], [Some(2); 2]);
        }
    }

    #[test]
    fn every_short_length_is_copied_whole() {
        let source: Vec<u8> = (1..=255).cycle().take(300).collect();
        for len in 0..=300 {
            let mut target = vec![0; len];
            short(&mut target, &source[..len]);
            assert_eq!(target, source[..len]);
        }
    }
}
