//! Writers.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stepwell::batch::{Batch, DType, Tensor};
use stepwell::replay::{self, Autoreset, NEXT, VectorStep};

use super::shared::Shared;
use crate::arguments::{self, Timeout, named};
use crate::convert::{self, Declared, Reader};
use crate::error::{ClosedError, Error, Result};
use crate::lifetime::Owned;
use crate::turns::Turns;
use crate::wait::{self, Gil};

/// The most environments of one writer.
const MOST_ENVIRONMENTS: usize = 1 << 24;

/// A writer of either kind, until it is closed.
struct Open<W> {
    shared: Arc<Shared>,
    writer: Turns<Option<W>>,
}

impl<W: Send> Open<W> {
    fn new(shared: &Arc<Shared>, writer: W) -> Owned<Self> {
        Owned::new(Self { shared: shared.clone(), writer: Turns::new(Some(writer)) })
    }

    /// Runs `work`, which copies `bytes`, until it is not interrupted.
    #[inline]
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        bytes: usize,
        timeout: Timeout,
        mut work: impl FnMut(&mut W) -> Result<T> + Send,
    ) -> Result<T> {
        wait::call(py, self.shared.gil(bytes), timeout.0, || {
            let closed = || ClosedError::new_err("the writer is closed");
            work(self.writer.lock()?.as_mut().ok_or_else(closed)?)
        })
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        wait::call(py, Gil::Release, None, || {
            *self.writer.lock()? = None;
            Ok(())
        })
    }
}

fn optional(value: Option<&Bound<'_, PyAny>>, name: &str, dtype: DType) -> Result<Option<Tensor>> {
    value.map(|value| arguments::tensor(value, name, dtype)).transpose()
}

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(crate) struct Writer(Owned<Open<replay::Writer>>);

impl Writer {
    pub(super) fn new(shared: &Arc<Shared>, name: Option<&str>) -> Result<Self> {
        let replay = &shared.replay;
        let writer = name.map_or_else(|| Ok(replay.writer()), |name| replay.named_writer(name))?;
        Ok(Self(Open::new(shared, writer)))
    }
}

#[pymethods]
impl Writer {
    #[pyo3(signature = (step, priority=None, timeout=Timeout::NONE, /))]
    fn add(
        &self,
        step: &Bound<'_, PyAny>,
        priority: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let batch = open.shared.read(step, 0)?;
        let priority = priority.map(|priority| named(priority, "priority")).transpose()?;
        open.with(step.py(), convert::bytes(&batch), timeout, |writer| {
            Ok(match priority {
                None => writer.add(&batch),
                Some(priority) => writer.add_with_priority(&batch, priority),
            }?)
        })
    }

    fn add_many(
        &self,
        steps: &Bound<'_, PyAny>,
        priorities: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let (py, open) = (steps.py(), self.0.get()?);
        let (mut rest, mut done) = (open.shared.read(steps, 1)?, 0);
        let priorities = optional(priorities, "priorities", DType::F64)?;
        let priorities = priorities.as_ref().map(Tensor::as_slice::<f64>).transpose()?;
        let result = open.with(py, convert::bytes(&rest), timeout, |writer| {
            let result = match priorities {
                None => writer.add_many(&rest),
                Some(priorities) => writer.add_many_with_priorities(&rest, &priorities[done..]),
            };
            match result {
                Err(replay::Error::Partial { added, error, .. }) => {
                    (rest, done) = (rest.slice(0, added..)?, done + added);
                    Err((*error).into())
                }
                result => {
                    result?;
                    // A warning that has been made an error may still follow.
                    done += rest.len().unwrap_or(0);
                    Ok(())
                }
            }
        });
        result.map_err(|error| {
            let error = PyErr::from(error);
            // An exception that takes no attributes is still the one to raise.
            _ = error.value(py).setattr("added", done);
            Error::from(error)
        })
    }

    fn end_episode(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.with(py, 0, Timeout::NONE, |writer| {
            writer.end_episode();
            Ok(())
        })
    }

    fn in_episode(&self, py: Python<'_>) -> Result<bool> {
        self.0.get()?.with(py, 0, Timeout::NONE, |writer| Ok(writer.in_episode()))
    }

    fn number(&self, py: Python<'_>) -> Result<u64> {
        self.0.get()?.with(py, 0, Timeout::NONE, |writer| Ok(writer.number()))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.close(py)
    }
}

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(crate) struct VectorWriter(Owned<Open<replay::VectorWriter>>);

impl VectorWriter {
    pub(super) fn new(
        shared: &Arc<Shared>,
        environments: usize,
        autoreset: &str,
        name: Option<&str>,
    ) -> Result<Self> {
        let autoreset = match autoreset {
            "NextStep" => Autoreset::NextStep,
            "SameStep" => Autoreset::SameStep,
            _ => Autoreset::Disabled,
        };
        if !(1..=MOST_ENVIRONMENTS).contains(&environments) {
            let message =
                format!("`environments`: expected 1 to {MOST_ENVIRONMENTS}, got {environments}");
            return Err(PyValueError::new_err(message).into());
        }
        let writer = match name {
            None => shared.replay.try_vector_writer(environments, autoreset)?,
            Some(name) => shared.replay.named_vector_writer(name, environments, autoreset)?,
        };
        Ok(Self(Open::new(shared, writer)))
    }
}

/// The keys `k` of the final observations, each cast to the dtype of `next/k` in `steps`. Gymnasium
/// casts the observations that it batches to their space's dtype, but not the final ones.
fn read_finals(finals: &Bound<'_, PyAny>, steps: &Batch) -> Result<Batch> {
    let dtypes = steps
        .iter()
        .filter_map(|(path, leaf)| Some((path.strip_prefix(NEXT)?.to_owned(), leaf.dtype())));
    Reader::new(Declared(dtypes.collect())).read(finals, None)
}

#[pymethods]
impl VectorWriter {
    fn add(
        &self,
        steps: &Bound<'_, PyAny>,
        mask: Option<&Bound<'_, PyAny>>,
        finals: Option<&Bound<'_, PyAny>>,
        priorities: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let batch = open.shared.read(steps, 1)?;
        let finals = finals.map(|finals| read_finals(finals, &batch)).transpose()?;
        let mask = optional(mask, "mask", DType::Bool)?;
        let priorities = optional(priorities, "priorities", DType::F64)?;
        let mut step = VectorStep::new(&batch);
        if let Some(mask) = &mask {
            step = step.mask(mask.as_slice()?);
        }
        if let Some(finals) = &finals {
            step = step.final_observations(finals);
        }
        if let Some(priorities) = &priorities {
            step = step.priorities(priorities.as_slice()?);
        }
        open.with(steps.py(), convert::bytes(&batch), timeout, |writer| Ok(writer.add(step)?))
    }

    fn end_episodes(&self, mask: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mask) = (mask.py(), arguments::tensor(mask, "mask", DType::Bool)?);
        self.0.get()?.with(
            py,
            0,
            Timeout::NONE,
            |writer| Ok(writer.end_episodes(mask.as_slice()?)?),
        )
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.close(py)
    }
}
