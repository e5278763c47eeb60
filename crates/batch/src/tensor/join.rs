//! Joining tensors.

use crate::buffer::Builder;
use crate::layout::{checked_size_of_rows, dims, dims_of_rows};
use crate::{DType, Error, Result, Tensor, fallible};

impl Tensor {
    /// Joins tensors along axis 0. Their dtypes and their other axes must agree.
    pub fn cat<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        Self::cat_each(fallible::inputs(tensors)?.iter().copied())
    }

    /// Joins tensors of one dtype and shape along a new axis.
    pub fn stack<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, axis: usize) -> Result<Self> {
        Self::stack_each(fallible::inputs(tensors)?.iter().copied(), axis)
    }

    #[inline(always)]
    pub(crate) fn cat_each<'a>(parts: impl Iterator<Item = &'a Tensor> + Clone) -> Result<Self> {
        let first = parts.clone().next().ok_or_else(nothing_to_join)?;
        first.axis_len(0)?;
        let (row, mut rows) = (&first.shape()[1..], 0usize);
        for part in parts.clone() {
            let own_rows = part.axis_len(0)?;
            part.expect_dtype(first.dtype())?;
            if !part.shape()[1..].iter().eq(row) {
                return Err(Error::shape(&dims_of_rows(own_rows, row), part.shape()));
            }
            rows = rows.saturating_add(own_rows);
        }
        Self::end_to_end(parts, first.dtype(), rows, row)
    }

    #[inline(always)]
    pub(crate) fn stack_each<'a>(
        parts: impl ExactSizeIterator<Item = &'a Tensor> + Clone,
        axis: usize,
    ) -> Result<Self> {
        let first = parts.clone().next().ok_or_else(nothing_to_join)?;
        if axis > first.rank() {
            return Err(Error::axis(axis - 1, first.shape()));
        }
        for part in parts.clone() {
            part.expect_dtype(first.dtype())?;
            part.expect_shape(first.shape())?;
        }
        match axis {
            0 => Self::end_to_end(parts.clone(), first.dtype(), parts.len(), first.shape()),
            _ => Self::interleave(parts, first, axis),
        }
    }

    /// The elements of `parts`, one after the other, as `rows` rows of shape `row`.
    ///
    /// For small tensors, moving a shape and a tensor from call to call costs more than the data.
    /// So this is inlined, and puts the shape together only where it is stored.
    #[inline(always)]
    fn end_to_end<'a>(
        parts: impl Iterator<Item = &'a Tensor>,
        dtype: DType,
        rows: usize,
        row: &[usize],
    ) -> Result<Self> {
        let too_large = || Error::too_large(&dims_of_rows(rows, row));
        let size = checked_size_of_rows(rows, row)?;
        let mut builder = Builder::new(dtype, size).ok_or_else(too_large)?;
        for part in parts {
            part.append_to(&mut builder);
        }
        Ok(Self::contiguous(builder.finish().ok_or_else(too_large)?, dims_of_rows(rows, row)))
    }

    /// Stacks `parts`, which are all like `first`, on an axis other than 0.
    #[inline(never)]
    fn interleave<'a>(
        parts: impl ExactSizeIterator<Item = &'a Tensor>,
        first: &Tensor,
        axis: usize,
    ) -> Result<Self> {
        let mut shape = dims(first.shape());
        shape.insert(axis, parts.len());
        let parts = fallible::collect(parts.map(Self::to_contiguous))?;
        let run = first.shape()[axis..].iter().product();
        Self::build(first.dtype(), shape, |out| {
            for start in (0..first.size()).step_by(run) {
                for part in &parts {
                    out.extend(&part.buffer, run, std::iter::once(start));
                }
            }
        })
    }
}

fn nothing_to_join() -> Error {
    Error::invalid("expected at least one tensor to join, got none")
}
