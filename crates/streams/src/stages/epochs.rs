//! Minibatches of a fixed batch, pass after pass.

use stepwell_batch::{Batch, ErrorKind};

use crate::{Error, Result, Rng, State, Stream};

/// What becomes of the rows at the end of an epoch that do not fill a minibatch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tail {
    /// They are a shorter minibatch.
    #[default]
    Keep = 0,
    /// They are left out of this epoch.
    Drop = 1,
    /// They join the minibatch before.
    Merge = 2,
}

/// Minibatches of a batch's rows. Each epoch visits every row once, in an order of its own.
///
/// The order of epoch `e` is a pure function of the seed and `e`. The state is the seed and a
/// count: the data is not in it, so build the stream on the same batch to resume.
///
/// ```
/// use stepwell_streams::stepwell_batch::batch;
/// use stepwell_streams::{Epochs, Stream};
///
/// let rollout = batch! { "x" => [0, 1, 2, 3, 4] };
/// let mut seen = Vec::new();
/// for minibatch in Epochs::shuffled(rollout, 2, 7)?.limit(2).iter() {
///     seen.extend(minibatch?.get("x")?.to_vec::<i32>()?);
/// }
/// seen.sort();
/// assert_eq!(seen, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]);
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
#[derive(Debug)]
pub struct Epochs {
    data: Batch,
    rows: usize,
    size: usize,
    /// `None` for the rows in order.
    seed: Option<u64>,
    tail: Tail,
    limit: Option<u64>,
    /// The minibatches handed out so far, over all epochs.
    index: u64,
    /// The last shuffle made, and its epoch.
    order: Option<(u64, Vec<usize>)>,
}

impl Epochs {
    /// Endless epochs of minibatches of `size` rows, each a copy, shuffled anew for each epoch.
    ///
    /// `size` must be at least 1, and every tensor must have the same number of rows, at least 1.
    pub fn shuffled(data: Batch, size: usize, seed: u64) -> Result<Self> {
        Ok(Self { seed: Some(seed), ..Self::in_order(data, size)? })
    }

    /// Like [`shuffled`](Self::shuffled), but the rows come in order, as views of `data`.
    pub fn in_order(data: Batch, size: usize) -> Result<Self> {
        let rows = data.len()?;
        if let Some((key, tensor)) = data.iter().find(|(_, tensor)| tensor.shape()[0] != rows) {
            let expected = format!("{rows} rows, as in the shortest tensor");
            return Err(Error::invalid(format!("epochs: `{key}`"), expected, tensor.shape()[0]));
        }
        if rows == 0 || size == 0 {
            let got = format!("{rows} rows in minibatches of {size}");
            return Err(Error::invalid("epochs", "at least 1 row and a size of at least 1", got));
        }
        Ok(Self {
            data,
            rows,
            size,
            seed: None,
            tail: Tail::Keep,
            limit: None,
            index: 0,
            order: None,
        })
    }

    /// Ends the stream after this many epochs in all.
    #[must_use]
    pub fn limit(self, epochs: u64) -> Self {
        Self { limit: Some(epochs), ..self }
    }

    /// Sets what becomes of the last rows of an epoch: [`Tail::Keep`] unless set.
    #[must_use]
    pub fn tail(self, tail: Tail) -> Self {
        Self { tail, ..self }
    }

    /// The number of minibatches in one epoch.
    pub fn per_epoch(&self) -> usize {
        match self.tail {
            Tail::Keep => self.rows.div_ceil(self.size),
            Tail::Drop => self.rows / self.size,
            Tail::Merge => (self.rows / self.size).max(1),
        }
    }
}

fn shuffled_rows(rows: usize, seed: u64, epoch: u64) -> stepwell_batch::Result<Vec<usize>> {
    let mut order = Vec::new();
    order.try_reserve_exact(rows).map_err(|_| ErrorKind::TooLarge { shape: vec![rows] })?;
    order.extend(0..rows);
    Rng::for_purpose(*b"epochs\0\0", seed, epoch).shuffle(&mut order);
    Ok(order)
}

impl Stream for Epochs {
    type Item = Batch;

    fn next(&mut self) -> Result<Batch> {
        let per_epoch = self.per_epoch();
        let Some(epoch) = self.index.checked_div(per_epoch as u64) else {
            let expected =
                format!("a size of at most the {} rows, when the tail is dropped", self.rows);
            return Err(Error::invalid("epochs", expected, self.size));
        };
        if self.limit.is_some_and(|limit| epoch >= limit) {
            return Err(Error::End);
        }
        let place = (self.index % per_epoch as u64) as usize;
        let start = place * self.size;
        let takes_rest = place + 1 == per_epoch && self.tail != Tail::Drop;
        let rows = start..if takes_rest { self.rows } else { start + self.size };

        let minibatch = match self.seed {
            None => self.data.slice(0, rows)?,
            Some(seed) => {
                self.order.take_if(|(own, _)| *own != epoch);
                let (_, order) = match &mut self.order {
                    Some(order) => order,
                    none => none.insert((epoch, shuffled_rows(self.rows, seed, epoch)?)),
                };
                self.data.gather(&order[rows])?
            }
        };
        self.index = self.index.wrapping_add(1);
        Ok(minibatch)
    }

    fn save(&self) -> Result<State> {
        Ok(State::new("epochs")
            .with_setting("rows", self.rows as u64)
            .with_setting("size", self.size as u64)
            .with_setting("tail", self.tail as u64)
            .with_setting("shuffled", self.seed.is_some().into())
            .with_number("seed", self.seed.unwrap_or(0))
            .with_number("index", self.index))
    }

    fn load(&mut self, state: &State) -> Result<()> {
        state.check_fits(&self.save()?)?;
        self.seed = self.seed.and(Some(state.number("seed")?));
        self.index = state.number("index")?;
        self.order = None;
        Ok(())
    }
}
