//! Splitting a batch into minibatches.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::fallible::{expect_room, with_capacity};
use crate::{Batch, Error, Result};

/// How [`Batch::split`] cuts. A plain `usize` converts to pieces of that size, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Split {
    size: usize,
    seed: Option<u64>,
    merge_last: bool,
}

impl Split {
    /// Pieces of `size` rows, in order. The last may be shorter.
    pub const fn new(size: usize) -> Self {
        Self { size, seed: None, merge_last: false }
    }

    /// Shuffles the rows first. A seed gives the same order on every platform.
    pub const fn shuffle(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Whether a short last piece joins the one before it: 7 rows by 3 give 3 and 4.
    pub const fn merge_last(self, merge_last: bool) -> Self {
        Self { merge_last, ..self }
    }
}

impl From<usize> for Split {
    fn from(size: usize) -> Self {
        Self::new(size)
    }
}

impl Batch {
    /// Cuts the first [`len`](Self::len) rows into pieces. With no rows there are none.
    ///
    /// In order, the pieces share this batch's memory. Shuffled, they share one copy of it.
    ///
    /// ```
    /// use stepwell_batch::{Split, batch};
    ///
    /// let batch = batch! { "x" => [0, 1, 2, 3, 4] };
    /// assert_eq!(batch.split(3)?, [batch! { "x" => [0, 1, 2] }, batch! { "x" => [3, 4] }]);
    ///
    /// let minibatches = batch.split(Split::new(2).shuffle(7).merge_last(true))?;
    /// assert_eq!([minibatches[0].len()?, minibatches[1].len()?], [2, 3]);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn split(&self, split: impl Into<Split>) -> Result<Vec<Self>> {
        let (Split { size, seed, merge_last }, len) = (split.into(), self.len()?);
        if size == 0 {
            return Err(Error::invalid("expected pieces of at least one row, got a size of 0"));
        }
        let source = match seed {
            Some(seed) => &self.gather(&permutation(len, seed)?)?,
            None => self,
        };
        let count = if merge_last && len > size { len / size } else { len.div_ceil(size) };
        let mut pieces = with_capacity(count)?;
        expect_room(count.saturating_mul(size_of_val(self.tensors())))?;
        for piece in 0..count {
            let end = if piece + 1 == count { len } else { (piece + 1) * size };
            pieces.push(source.slice(0, piece * size..end)?);
        }
        Ok(pieces)
    }
}

/// The Fisher-Yates shuffle of `0..len`. A draw is biased by less than `len / 2^64`.
fn permutation(len: usize, seed: u64) -> Result<Vec<usize>> {
    let (mut rng, mut rows) = (ChaCha8Rng::seed_from_u64(seed), with_capacity(len)?);
    for row in 0..len {
        rows.push(row);
        rows.swap(row, ((u128::from(rng.next_u64()) * (row as u128 + 1)) >> 64) as usize);
    }
    Ok(rows)
}
