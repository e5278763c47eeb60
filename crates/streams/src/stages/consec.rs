//! Long windows handed out as consecutive short ones.

use std::sync::Arc;

use stepwell_batch::{Batch, Tensor};

use crate::state::misfit;
use crate::{Error, Result, State, Stream};

/// Cuts each `[B, T, ...]` batch along time into `count` items: see [`Stream::consec`].
///
/// Item `i` is columns `i * length .. (i + 1) * length + prefix` of every key, plus the key `consec`:
/// `i32`, shaped like the item's `is_first` and filled with `i`. Nothing else changes, so a recurrent
/// model carries its state from one item to the next. `T` is read from `is_first`. A key with no
/// time axis, such as a `[B]` of importance weights, goes whole into every item.
///
/// A batch that is partly handed out is kept in the state, so it resumes over any source.
///
/// ```
/// use stepwell_streams::stepwell_batch::batch;
/// use stepwell_streams::{Stream, from_iter};
///
/// let window = batch! { "x" => [[0, 1, 2, 3, 4]], "is_first" => [[false; 5]] };
/// let mut halves = from_iter([window]).consec(2, 2).prefix(1);
/// assert_eq!(halves.next()?.get("x")?.to_vec::<i32>()?, [0, 1, 2]);
///
/// let second = halves.next()?;
/// assert_eq!(second.get("x")?.to_vec::<i32>()?, [2, 3, 4]);
/// assert_eq!(second.as_slice::<i32>("consec")?, [1, 1, 1]);
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
#[derive(Debug)]
pub struct Consec<S> {
    source: S,
    length: usize,
    count: usize,
    prefix: usize,
    strict: bool,
    contiguous: bool,
    /// A batch that has passed `check`, and the index of its next item, which is below `count`.
    current: Option<(Arc<Batch>, usize)>,
}

impl<S> Consec<S> {
    pub(crate) fn new(source: S, length: usize, count: usize) -> Self {
        Self { source, length, count, prefix: 0, strict: true, contiguous: false, current: None }
    }

    /// Makes each item this many columns longer, so that neighbours overlap. 0 unless set.
    #[must_use]
    pub fn prefix(self, prefix: usize) -> Self {
        Self { prefix, current: None, ..self }
    }

    /// Whether `T` must be exactly `count * length + prefix`, as it must unless this is set to false.
    /// Then `T` may be larger, and the rest of the batch is dropped.
    #[must_use]
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Whether items are copied to be contiguous. Unless set, they are views of the source's batch.
    #[must_use]
    pub fn contiguous(self, contiguous: bool) -> Self {
        Self { contiguous, ..self }
    }

    fn columns_needed(&self) -> Result<usize> {
        if self.length == 0 || self.count == 0 {
            let got = format!("{} and {}", self.length, self.count);
            return Err(Error::invalid("consec", "a length and a count of at least 1", got));
        }
        Ok(self.count.saturating_mul(self.length).saturating_add(self.prefix))
    }

    fn check(&self, batch: &Batch, needed: usize) -> Result<()> {
        let wrong = |key: &str, expected: String, tensor: &Tensor| {
            Err(Error::invalid(
                format!("consec: `{key}`"),
                expected,
                format!("shape {:?}", tensor.shape()),
            ))
        };
        let is_first = batch.get("is_first")?;
        let columns = is_first.shape().get(1).copied().unwrap_or(0);
        if columns < needed || (self.strict && columns > needed) {
            let Self { count, length, prefix, .. } = self;
            let bound = if self.strict { "" } else { "at least " };
            return wrong(
                "is_first",
                format!("{bound}{count} * {length} + {prefix} steps on axis 1"),
                is_first,
            );
        }
        match batch
            .iter()
            .find(|(_, tensor)| tensor.shape().get(1).is_some_and(|own| *own != columns))
        {
            Some((key, tensor)) => {
                wrong(key, format!("{columns} steps on axis 1, as in `is_first`"), tensor)
            }
            None => Ok(()),
        }
    }

    fn cut(&self, batch: &Batch, index: usize) -> Result<Batch> {
        let columns = index * self.length..(index + 1) * self.length + self.prefix;
        let mut item = batch.map(|_, tensor| match tensor.rank() {
            0 | 1 => Ok(tensor.clone()),
            _ => tensor.slice(1, columns.clone()),
        })?;
        let is_first = item.get("is_first")?;
        let index = i32::try_from(index).map_err(Error::other)?;
        item.insert("consec", Tensor::from(index).broadcast(is_first.shape())?.to_contiguous()?)?;
        Ok(if self.contiguous { item.to_contiguous()? } else { item })
    }
}

impl<S: Stream<Item = Batch>> Stream for Consec<S> {
    type Item = Batch;

    fn next(&mut self) -> Result<Batch> {
        let (batch, index) = match self.current.take() {
            Some(current) => current,
            None => {
                let needed = self.columns_needed()?;
                let batch = self.source.next()?;
                self.check(&batch, needed)?;
                (Arc::new(batch), 0)
            }
        };
        let item = self.cut(&batch, index);
        // A lack of memory may pass, so that item is tried again.
        let next = index + usize::from(!item.as_ref().is_err_and(Error::is_out_of_memory));
        self.current = (next < self.count).then_some((batch, next));
        item
    }

    fn save(&self) -> Result<State> {
        Ok(State::new("consec")
            .with_setting("length", self.length as u64)
            .with_setting("count", self.count as u64)
            .with_setting("prefix", self.prefix as u64)
            .with_number("index", self.current.as_ref().map_or(0, |(_, index)| *index as u64))
            .with_batches("current", self.current.iter().map(|(batch, _)| batch.clone() as _))
            .with_source("source", self.source.save()?))
    }

    fn load(&mut self, state: &State) -> Result<()> {
        state.check_fits(&self.save()?)?;
        let (index, current) = (state.number("index")?, state.batches("current")?.pop());
        if index >= self.count as u64 || (current.is_none() && index > 0) {
            return Err(misfit("consec.index", "a place in the batch that is kept", index));
        }
        if let Some(batch) = &current {
            self.check(batch, self.columns_needed()?)?;
        }
        self.source.load(state.source("source")?)?;
        self.current = current.map(|batch| (Arc::new(batch), index as usize));
        Ok(())
    }
}
