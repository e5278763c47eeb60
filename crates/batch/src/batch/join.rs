//! Joining batches.

use crate::fallible::inputs;
use crate::{Batch, Result, Tensor};

impl Batch {
    /// Joins batches along axis 0, tensor by tensor.
    ///
    /// Keys, dtypes and the other axes must agree, and a scalar is an error.
    /// Inputs with no keys are skipped.
    ///
    /// ```
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let (a, b) = (batch! { "x" => [1, 2] }, batch! { "x" => [3] });
    /// assert_eq!(Batch::cat([&a, &b])?, batch! { "x" => [1, 2, 3] });
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn cat<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Result<Self> {
        let batches = batches.into_iter().filter(|batch| !batch.keys.is_keyless());
        Self::cat_slice(&inputs(batches)?)
    }

    /// Joins batches along a new axis, so that with axis 0 rows become columns.
    ///
    /// Keys, dtypes and shapes must agree. No inputs give a batch with no keys.
    ///
    /// ```
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let rows = [batch! { "x" => [1, 2] }, batch! { "x" => [3, 4] }];
    /// assert_eq!(Batch::stack(&rows, 0)?, batch! { "x" => [[1, 2], [3, 4]] });
    /// assert_eq!(Batch::stack(&rows, 1)?, batch! { "x" => [[1, 3], [2, 4]] });
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn stack<'a>(batches: impl IntoIterator<Item = &'a Batch>, axis: usize) -> Result<Self> {
        Self::stack_slice(&inputs(batches)?, axis)
    }

    /// A table with one row for each batch: [`stack`](Self::stack) on axis 0.
    pub fn from_rows<'a>(rows: impl IntoIterator<Item = &'a Batch>) -> Result<Self> {
        Self::stack(rows, 0)
    }

    /// Replaces this batch by the [`cat`](Self::cat) of it and `others`.
    ///
    /// It copies all the rows, so collect many parts first and join them once.
    pub fn cat_in_place<'a>(&mut self, others: impl IntoIterator<Item = &'a Batch>) -> Result<()> {
        let batches = [&*self].into_iter().chain(others.into_iter().map(shorten));
        Self::cat(batches).map(|joined| *self = joined)
    }

    /// Replaces this batch by the [`stack`](Self::stack) of it, unless it has no keys, and `others`.
    pub fn stack_in_place<'a>(
        &mut self,
        others: impl IntoIterator<Item = &'a Batch>,
        axis: usize,
    ) -> Result<()> {
        let own = (!self.keys.is_keyless()).then_some(&*self);
        let batches = own.into_iter().chain(others.into_iter().map(shorten));
        Self::stack(batches, axis).map(|joined| *self = joined)
    }

    /// A batch with `f(path, the tensor of each input)` at each path. Keys must agree.
    ///
    /// ```
    /// use stepwell_batch::ndarray::IxDyn;
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let (a, b) = (batch! { "x" => [1.0, 2.0], "y" => 3.0 }, batch! { "y" => 0.5, "x" => [1.0, 1.0] });
    /// let sum = Batch::zip_map([&a, &b], |_, t| {
    ///     Ok((&t[0].view::<f64, IxDyn>()? + &t[1].view::<f64, IxDyn>()?).into())
    /// })?;
    /// assert_eq!(sum, batch! { "x" => [2.0, 3.0], "y" => 3.5 });
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn zip_map<'a>(
        batches: impl IntoIterator<Item = &'a Batch>,
        mut f: impl FnMut(&str, &[&Tensor]) -> Result<Tensor>,
    ) -> Result<Self> {
        let batches = inputs(batches)?;
        Self::zip(&batches, |i, path| {
            f(path, &inputs(batches.iter().map(|batch| &batch.tensors[i]))?)
        })
    }

    fn cat_slice(batches: &[&Batch]) -> Result<Self> {
        Self::zip(batches, |i, _| Tensor::cat_each(batches.iter().map(|batch| &batch.tensors[i])))
    }

    fn stack_slice(batches: &[&Batch], axis: usize) -> Result<Self> {
        Self::zip(batches, |i, _| {
            Tensor::stack_each(batches.iter().map(|batch| &batch.tensors[i]), axis)
        })
    }

    /// A batch with `f(position, path)` at each path of `batches`, whose keys must agree.
    #[inline]
    fn zip(batches: &[&Batch], f: impl FnMut(usize, &str) -> Result<Tensor>) -> Result<Self> {
        let Some((first, rest)) = batches.split_first() else {
            return Ok(Self::new());
        };
        rest.iter().try_for_each(|batch| first.keys.check(&batch.keys))?;
        Self::generate(&first.keys, f)
    }
}

/// Lets references of two lifetimes go into one iterator.
fn shorten<'short, 'long: 'short>(batch: &'long Batch) -> &'short Batch {
    batch
}
