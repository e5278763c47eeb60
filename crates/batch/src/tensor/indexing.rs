//! Reading and writing the elements that an index selects.

use crate::buffer::{Buffer, Builder};
use crate::selection::{Selection, Visitor};
use crate::{DType, Index, Result, Tensor};

impl Tensor {
    /// The elements that `index` selects. Lists and masks copy; integers and ranges do not.
    pub fn index<'a>(&self, index: impl Into<Index<'a>>) -> Result<Self> {
        self.select(&index.into())
    }

    /// Copies the given rows, which may repeat, into a new tensor.
    pub fn gather(&self, rows: &[usize]) -> Result<Self> {
        self.index(rows)
    }

    /// Writes `value` to the elements that `index` selects, as NumPy's `x[index] = value`.
    ///
    /// The value must have this tensor's dtype, and is broadcast. Of repeated positions, the last wins.
    ///
    /// ```
    /// use stepwell_batch::Tensor;
    ///
    /// let mut x = Tensor::from([[1, 2], [3, 4]]);
    /// x.assign((.., 0), &Tensor::from(9))?;
    /// assert_eq!(x, Tensor::from([[9, 2], [9, 4]]));
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn assign<'a>(&mut self, index: impl Into<Index<'a>>, value: &Tensor) -> Result<()> {
        self.prepare_write(&index.into(), Some(value)).map(Write::apply)
    }

    pub(crate) fn select(&self, index: &Index<'_>) -> Result<Self> {
        let selection = Selection::new(&self.layout, index)?;
        if selection.is_grid() {
            return Ok(self.relayout(selection.origin, selection.shape, selection.strides));
        }
        Self::build(self.dtype(), selection.full_shape(), |builder| {
            selection.walk(&mut Gather { builder, source: &self.buffer });
        })
    }

    /// Does all of a write that can fail, and changes no element. No value stands for zeros.
    pub(crate) fn prepare_write<'a>(
        &'a mut self,
        index: &'a Index<'_>,
        value: Option<&Tensor>,
    ) -> Result<Write<'a>> {
        value.map_or(Ok(()), |value| value.expect_dtype(self.dtype()))?;
        self.make_writable()?;
        let selection = Selection::new(&self.layout, index)?;
        let shape = selection.full_shape();
        let mut value = match value {
            None => Self::zeros(self.dtype(), &shape)?,
            Some(value) if value.shape() == &shape[..] => value.to_contiguous()?,
            Some(value) => value.broadcast(&shape)?.to_contiguous()?,
        };
        if value.dtype() == DType::Str {
            value.make_writable()?;
        }
        let scatter = Scatter { target: &mut self.buffer, source: value.buffer, read: 0 };
        Ok(Write { selection, scatter })
    }
}

/// A write that can no longer fail.
pub(crate) struct Write<'a> {
    selection: Selection<'a>,
    scatter: Scatter<'a>,
}

impl Write<'_> {
    pub(crate) fn apply(mut self) {
        if self.scatter.source.len() > 0 {
            self.selection.walk(&mut self.scatter);
        }
    }
}

struct Gather<'a> {
    builder: &'a mut Builder,
    source: &'a Buffer,
}

impl Visitor for Gather<'_> {
    #[inline]
    fn visit(&mut self, run: usize, starts: impl ExactSizeIterator<Item = usize>) {
        self.builder.extend(self.source, run, starts);
    }
}

struct Scatter<'a> {
    target: &'a mut Buffer,
    source: Buffer,
    read: usize,
}

impl Visitor for Scatter<'_> {
    #[inline]
    fn visit(&mut self, run: usize, starts: impl ExactSizeIterator<Item = usize>) {
        let from = self.read;
        self.read += starts.len() * run;
        self.target.scatter(&mut self.source, from, run, starts);
    }
}
