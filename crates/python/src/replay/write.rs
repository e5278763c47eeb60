//! Writers.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString, PyTuple};
use stepwell::batch::DType;
use stepwell::replay::{self, Autoreset};

use super::rows::{Progress, Rows};
use super::shared::Shared;
use crate::arguments::{self, Timeout, named};
use crate::convert::{self, Plan, Values};
use crate::error::{ClosedError, Result};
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

    /// Runs `add` on `rows`, and after an interruption on those that have not gone in. An exception
    /// gets the number that have as `added`.
    fn add_many(
        &self,
        py: Python<'_>,
        rows: Rows,
        timeout: Timeout,
        add: impl Fn(&mut W, &Rows) -> replay::Result<()> + Sync,
    ) -> Result<()> {
        let (bytes, mut progress) = (convert::bytes(rows.steps()), Progress::new(rows));
        let result = self.with(py, bytes, timeout, |writer| {
            progress.attempt(|rest| {
                add(writer, rest).map_err(|error| match error {
                    replay::Error::Partial { added, error, .. } => (added, (*error).into()),
                    error => (0, error.into()),
                })
            })
        });
        result.map_err(|error| progress.report(py, error))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        wait::call(py, Gil::Release, None, || {
            *self.writer.lock()? = None;
            Ok(())
        })
    }
}

impl Open<replay::Writer> {
    /// Adds one step, which has been taken apart.
    #[inline]
    fn add(
        &self,
        py: Python<'_>,
        plan: &Plan,
        values: &Values<'_>,
        priority: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let priority = priority.map(|priority| named(priority, "priority")).transpose()?;
        let added = plan.with_bytes(values, |bytes| {
            let len = bytes.iter().map(|own| own.len()).sum();
            self.with(py, len, timeout, |writer| Ok(writer.add_bytes(bytes, priority)?))
        });
        added.unwrap_or_else(|| {
            let batch = self.shared.batch(plan, values, 0)?;
            self.with(py, convert::bytes(&batch), timeout, |writer| {
                Ok(match priority {
                    None => writer.add(&batch),
                    Some(priority) => writer.add_with_priority(&batch, priority),
                }?)
            })
        })
    }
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
        let (open, mut values) = (self.0.get()?, Values::new());
        let plan = open.shared.leaves(step, &mut values)?;
        open.add(step.py(), &plan, &values, priority, timeout)
    }

    fn bind(this: Bound<'_, Self>, keys: Vec<Py<PyString>>) -> BoundAdd {
        BoundAdd { writer: this.unbind(), keys, plan: OnceLock::new() }
    }

    fn add_many(
        &self,
        steps: &Bound<'_, PyAny>,
        priorities: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let rows = Rows::read(open.shared.read(steps, 1)?, None, None, priorities)?;
        open.add_many(steps.py(), rows, timeout, |writer, rows| match rows.priorities()? {
            None => writer.add_many(rows.steps()),
            Some(priorities) => writer.add_many_with_priorities(rows.steps(), priorities),
        })
    }

    /// Its steps are always in the replay, so this only fails if it is closed.
    fn flush(&self, py: Python<'_>, timeout: Timeout) -> Result<()> {
        self.0.get()?.with(py, 0, timeout, |_| Ok(()))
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

/// `Writer.add` for values that come by position.
#[pyclass(frozen, module = "stepwell._native.replay")]
struct BoundAdd {
    writer: Py<Writer>,
    keys: Vec<Py<PyString>>,
    /// That of the first step that the replay took once it knew its keys.
    plan: OnceLock<Arc<Plan>>,
}

#[pymethods]
impl BoundAdd {
    #[pyo3(signature = (*members, priority=None, timeout=Timeout::NONE))]
    fn __call__(
        &self,
        members: &Bound<'_, PyTuple>,
        priority: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let (py, open, mut values) = (members.py(), self.writer.get().0.get()?, Values::new());
        if let Some(plan) = self.plan.get()
            && plan.follow_members(members, &mut values)?
        {
            return open.add(py, plan, &values, priority, timeout);
        }
        values.clear();
        let plan =
            open.shared.leaves(step_from_members(&self.keys, members)?.as_any(), &mut values)?;
        open.add(py, &plan, &values, priority, timeout)?;
        if plan.has_spec() {
            _ = self.plan.set(plan);
        }
        Ok(())
    }
}

/// The dict that the arguments of a bound add stand for.
pub(super) fn step_from_members<'py>(
    keys: &[Py<PyString>],
    members: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyDict>> {
    if members.len() != keys.len() {
        let (keys, got) = (PyList::new(members.py(), keys)?, members.len());
        let message = format!("expected a value for each of {keys}, got {got} values");
        return Err(PyTypeError::new_err(message));
    }
    keys.iter().zip(members).into_py_dict(members.py())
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
        let autoreset = autoreset_named(autoreset);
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

pub(super) fn autoreset_named(name: &str) -> Autoreset {
    match name {
        "NextStep" => Autoreset::NextStep,
        "SameStep" => Autoreset::SameStep,
        _ => Autoreset::Disabled,
    }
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
        let rows = Rows::read(open.shared.read(steps, 1)?, mask, finals, priorities)?;
        let (step, bytes) = (rows.vector_step()?, convert::bytes(rows.steps()));
        open.with(steps.py(), bytes, timeout, |writer| Ok(writer.add(step)?))
    }

    fn add_many(
        &self,
        steps: &Bound<'_, PyAny>,
        mask: Option<&Bound<'_, PyAny>>,
        finals: Option<&Bound<'_, PyAny>>,
        priorities: Option<&Bound<'_, PyAny>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let rows = Rows::read(open.shared.read(steps, 2)?, mask, finals, priorities)?;
        rows.require_two_axes()?;
        open.add_many(steps.py(), rows, timeout, |writer, rows| {
            writer.add_many(rows.vector_step()?)
        })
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
