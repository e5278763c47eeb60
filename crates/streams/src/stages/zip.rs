//! Batches of several sources joined into one.

use std::sync::Arc;

use stepwell_batch::{Batch, Tensor};

use super::inputs::Inputs;
use super::join::join;
use crate::state::misfit;
use crate::{Error, Result, State, Stream};

/// The key that says which source each row came from.
const SOURCE: &str = "source";

/// One batch of each source, concatenated along axis 0 in the sources' order.
///
/// The batches must have the same keys, dtypes and shapes, but for what replays add:
///
/// - If some have importance weights under `weight`, the rows of the others get a weight of 1.
/// - If some have a `mask`, as episodes do, shorter sequences are padded with zeros to the longest.
///   The mask is `true` on real steps, also for windows that came without one.
///
/// It ends when any source does. If a source fails, the batches already taken from those before it
/// are kept for the next call, so the sources stay in step.
///
/// ```
/// use stepwell_streams::stepwell_batch::batch;
/// use stepwell_streams::{Stream, Zip, generate};
///
/// let online = generate(|index| batch! { "x" => [index] });
/// let demonstrations = generate(|index| batch! { "x" => [100 + index, 200 + index] });
/// let mut both = Zip::new([online.boxed(), demonstrations.boxed()])?;
/// assert_eq!(both.next()?, batch! { "x" => [0u64, 100, 200] });
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
#[derive(Debug)]
pub struct Zip<S> {
    sources: Inputs<S>,
    /// The batches of the first few sources, while a later one has yet to give its own.
    taken: Vec<Batch>,
    is_labelled: bool,
}

impl<S: Stream<Item = Batch>> Zip<S> {
    /// Joins `sources`, of which there must be at least one.
    pub fn new(sources: impl IntoIterator<Item = S>) -> Result<Self> {
        let sources = Inputs::new(sources.into_iter().enumerate());
        if sources.len() == 0 {
            return Err(Error::invalid("zip", "at least one source", "none"));
        }
        Ok(Self { sources, taken: Vec::new(), is_labelled: false })
    }

    /// Whether each batch gains the key `source`: `i32`, with the number of each row's source, from 0.
    /// Off unless set. [`rows_from_source`] takes the batch apart again.
    #[must_use]
    pub fn label(self, label: bool) -> Self {
        Self { is_labelled: label, ..self }
    }

    fn join_taken(&self) -> Result<Batch> {
        let mut joined = join(&self.taken)?;
        if self.is_labelled {
            if joined.contains(SOURCE) {
                let expected = "batches without this key, to label their rows";
                return Err(Error::invalid(format!("zip: `{SOURCE}`"), expected, "one with it"));
            }
            let labels = (0i32..).zip(&self.taken);
            let labels =
                labels.map(|(number, part)| Tensor::from(number).broadcast(&[part.len()?]));
            joined.insert(SOURCE, Tensor::cat(&labels.collect::<Result<Vec<_>, _>>()?)?)?;
        }
        Ok(joined)
    }
}

/// The rows of `batch` that came from source number `source` of a [labelled](Zip::label) zip.
///
/// Use it to send each replay its own priorities. Rows that are still side by side are not copied.
///
/// ```
/// use stepwell_streams::stepwell_batch::batch;
/// use stepwell_streams::{Stream, Zip, from_iter, rows_from_source};
///
/// let demonstrations = from_iter([batch! { "x" => [1, 2] }]);
/// let live = from_iter([batch! { "x" => [7], "weight" => [0.5f32] }]);
/// let mut batch = Zip::new([demonstrations, live])?.label(true).next()?;
/// assert_eq!(batch.as_slice::<i32>("source")?, [0, 0, 1]);
/// assert_eq!(batch.as_slice::<f32>("weight")?, [1.0, 1.0, 0.5]);
///
/// batch.insert("priority", [0.1f32, 0.2, 0.3])?;
/// assert_eq!(rows_from_source(&batch, 1)?.as_slice::<f32>("priority")?, [0.3]);
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
pub fn rows_from_source(batch: &Batch, source: usize) -> Result<Batch> {
    let Ok(labels) = batch.get(SOURCE) else {
        return Err(Error::invalid(
            format!("`{SOURCE}`"),
            "the key that a `Zip` with `label` adds",
            "none",
        ));
    };
    let labels = labels.to_vec::<i32>().map_err(|error| error.at(SOURCE))?;
    let rows = labels.len();
    if let Some((key, tensor)) = batch.iter().find(|(_, own)| own.shape().first() != Some(&rows)) {
        return Err(Error::invalid(
            format!("`{key}`"),
            format!("{rows} rows, as in `{SOURCE}`"),
            tensor,
        ));
    }
    let own = Vec::from_iter((0..rows).filter(|row| usize::try_from(labels[*row]) == Ok(source)));
    Ok(match (own.first(), own.last()) {
        (Some(first), Some(last)) if last - first < own.len() => batch.slice(0, *first..=*last)?,
        _ => batch.gather(&own)?,
    })
}

impl<S: Stream<Item = Batch>> Stream for Zip<S> {
    type Item = Batch;

    fn next(&mut self) -> Result<Batch> {
        while self.taken.len() < self.sources.len() {
            self.taken.push(self.sources.next(self.taken.len())?);
        }
        let joined = self.join_taken();
        // A lack of memory may pass, and batches that do not fit together never will.
        if !joined.as_ref().is_err_and(Error::is_out_of_memory) {
            self.taken.clear();
        }
        joined
    }

    fn save(&self) -> Result<State> {
        let taken = self.taken.iter().map(|batch| Arc::new(batch.clone()) as _);
        self.sources.add_to(State::new("zip").with_batches("taken", taken))
    }

    fn load(&mut self, state: &State) -> Result<()> {
        let before = self.save()?;
        state.check_fits(&before)?;
        let taken = state.batches("taken")?;
        if taken.len() > self.sources.len() {
            return Err(misfit("zip.taken", "at most one batch of each source", taken.len()));
        }
        self.sources.load(state, &before)?;
        self.taken = taken;
        Ok(())
    }
}
