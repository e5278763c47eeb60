//! Joining batches that need padding.

use std::collections::BTreeSet;

use crate::error::AtKey;
use crate::{Batch, DType, Keys, Result, Tensor, fallible};

/// Joins that pad with 0, `false` or `""`. Dtypes must still agree.
impl Batch {
    /// As [`cat`](Self::cat), but an input that lacks a tensor, or only reserves
    /// its name, gives it [`len`](Self::len) rows of padding.
    pub fn cat_padded<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Result<Self> {
        let batches = fallible::inputs(batches)?;
        Self::generate(&union(&batches)?, |_, path| {
            let parts = pad(&batches, path, |batch, model| {
                model.axis_len(0)?;
                Tensor::zeros(model.dtype(), &[&[batch.len()?], &model.shape()[1..]].concat())
            })?;
            Tensor::cat_each(parts.iter())
        })
    }

    /// As [`stack`](Self::stack) on axis 0, but an input that lacks a tensor gives it a row of padding.
    ///
    /// ```
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let rows = [batch! { "x" => 1, "note" => "hi" }, batch! { "x" => 2 }, batch! {}];
    /// let table = Batch::stack_padded(&rows)?;
    /// assert_eq!(table, batch! { "x" => [1, 2, 0], "note" => ["hi", "", ""] });
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn stack_padded<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Result<Self> {
        let batches = fallible::inputs(batches)?;
        Self::generate(&union(&batches)?, |_, path| {
            let parts =
                pad(&batches, path, |_, model| Tensor::zeros(model.dtype(), model.shape()))?;
            Tensor::stack_each(parts.iter(), 0)
        })
    }

    /// Stacks sequences of `[T_i, ...]` into `[B, T, ...]`, padding each at its end to the longest.
    ///
    /// Also returns a `[B, T]` mask that is `true` on real steps. Keys must agree,
    /// and within a sequence all tensors must have one length.
    ///
    /// ```
    /// use stepwell_batch::{Batch, Tensor, batch};
    ///
    /// let episodes = [batch! { "x" => [1, 2, 3] }, batch! { "x" => [4] }];
    /// let (padded, mask) = Batch::pad_sequences(&episodes)?;
    /// assert_eq!(padded, batch! { "x" => [[1, 2, 3], [4, 0, 0]] });
    /// assert_eq!(mask, Tensor::from([[true, true, true], [true, false, false]]));
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn pad_sequences<'a>(
        sequences: impl IntoIterator<Item = &'a Batch>,
    ) -> Result<(Self, Tensor)> {
        let sequences = fallible::inputs(sequences)?;
        let length = |sequence: &&Batch| Ok(sequence.leading_shape(1)?.map_or(0, |shape| shape[0]));
        let lengths = fallible::collect(sequences.iter().map(length))?;
        let leading = [sequences.len(), lengths.iter().copied().max().unwrap_or(0)];

        let padded = Self::zip_map(sequences.iter().copied(), |_, tensors| {
            let (dtype, step) = (tensors[0].dtype(), &tensors[0].shape()[1..]);
            let padding = Tensor::zeros(dtype, &[&leading[1..], step].concat())?;
            let mut parts = fallible::with_capacity(2 * tensors.len())?;
            for (&tensor, &length) in tensors.iter().zip(&lengths) {
                parts.extend([tensor.clone(), padding.slice(0, length..)?]);
            }
            Tensor::cat_each(parts.iter())?.reshape(&[&leading, step].concat())
        })?;

        let mut mask = Tensor::zeros(DType::Bool, &leading)?;
        let rows = mask.as_slice_mut::<bool>()?.chunks_mut(leading[1].max(1));
        rows.zip(lengths).for_each(|(row, length)| row[..length].fill(true));
        Ok((padded, mask))
    }
}

/// Every key of any batch. A tensor takes the place of a name that is only reserved.
fn union(batches: &[&Batch]) -> Result<Keys> {
    let mut distinct = fallible::inputs(batches.iter().map(|batch| batch.keys()))?;
    distinct.dedup();
    if let [keys] = distinct[..] {
        return Ok(keys.clone());
    }
    let leaves: BTreeSet<_> = distinct.iter().flat_map(|keys| keys.paths()).collect();
    let reserved = distinct.iter().flat_map(|keys| keys.reserved());
    let reserved = reserved.filter(|path| !leaves.contains(path)).map(|path| (path.clone(), None));
    let entries = leaves.iter().map(|&path| (path.clone(), Some(()))).chain(reserved);
    Ok(Keys::sort_valid(entries.collect())?.0)
}

/// Each batch's tensor at `path`, or `padding(batch, a tensor that another has there)`.
fn pad(
    batches: &[&Batch],
    path: &str,
    padding: impl Fn(&Batch, &Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let find = |batch: &Batch| Some(batch.tensors[batch.keys.position(path)?].clone());
    let model = batches.iter().find_map(|batch| find(batch)).expect("the path is in the union");
    let part = |batch: &&Batch| find(batch).map_or_else(|| padding(batch, &model).at(path), Ok);
    fallible::collect(batches.iter().map(part))
}
