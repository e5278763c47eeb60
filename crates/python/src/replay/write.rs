//! Writers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use stepwell::batch::DType;
use stepwell::replay::{self, Autoreset};

use super::Object;
use super::bound::{Call, bind};
use super::open_writer::{Failure, OpenWriter};
use super::rows::Rows;
use super::shared::Shared;
use crate::arguments::{self, Timeout, named};
use crate::convert::{self, Plan, Values};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::warnings;

/// The most environments of one writer.
const MOST_ENVIRONMENTS: usize = 1 << 24;

/// A writer of either kind, and its replay.
struct Local<W> {
    shared: Arc<Shared>,
    writer: OpenWriter<W>,
}

impl<W: Send> Local<W> {
    fn new(shared: &Arc<Shared>, writer: W) -> Owned<Self> {
        Owned::new(Self { shared: shared.clone(), writer: OpenWriter::new(writer) })
    }

    /// Runs `work`, which copies `bytes`, until it is not interrupted.
    #[inline]
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        bytes: usize,
        timeout: Timeout,
        work: impl FnMut(&mut W) -> Result<T> + Send,
    ) -> Result<T> {
        self.writer.with(py, self.shared.gil(bytes), timeout, work)
    }

    fn add_many(
        &self,
        py: Python<'_>,
        rows: Rows,
        timeout: Timeout,
        add: fn(&mut W, &Rows) -> replay::Result<()>,
    ) -> Result<()> {
        let gil = self.shared.gil(convert::bytes(rows.steps()));
        self.writer
            .add_many(py, gil, rows, timeout, |writer, rest| add(writer, rest).map_err(failure))
    }
}

fn failure(error: replay::Error) -> Failure {
    match error {
        replay::Error::Partial { added, error, .. } => (added, (*error).into()),
        error => (0, error.into()),
    }
}

impl Local<replay::Writer> {
    /// Adds one step, which has been taken apart into its `leaves`.
    fn add(
        &self,
        py: Python<'_>,
        plan: &Plan,
        leaves: &[Object<'_>],
        priority: Option<f64>,
        timeout: Timeout,
    ) -> Result<()> {
        let add_bytes = |values: &[&[u8]], len| self.add_bytes(py, values, len, priority, timeout);
        plan.with_bytes(leaves, add_bytes).unwrap_or_else(|| {
            let batch = self.shared.batch(plan, leaves, 0)?;
            self.with(py, convert::bytes(&batch), timeout, |writer| {
                Ok(match priority {
                    None => writer.add(&batch),
                    Some(priority) => writer.add_with_priority(&batch, priority),
                }?)
            })
        })
    }

    /// To make a call interruptible takes a third as long as to add a tiny step. So that is first tried with a
    /// timeout of zero.
    #[inline]
    fn add_bytes(
        &self,
        py: Python<'_>,
        values: &[&[u8]],
        len: usize,
        priority: Option<f64>,
        timeout: Timeout,
    ) -> Result<()> {
        if self.shared.gil(len).is_kept()
            && let Some(mut guard) = self.writer.try_lock()
            && let Some(writer) = &mut *guard
        {
            writer.set_timeout(Some(Duration::ZERO));
            let added = writer.add_bytes(values, priority);
            writer.set_timeout(None);
            drop(guard);
            if !matches!(added, Err(replay::Error::Timeout { .. })) {
                warnings::issue_pending()?;
                return Ok(added?);
            }
        }
        self.with(py, len, timeout, |writer| Ok(writer.add_bytes(values, priority)?))
    }
}

/// The plan of the first step that a replay took once it knew its keys. Later steps are mostly alike.
#[derive(Default)]
struct UsualPlan(OnceLock<Arc<Plan>>);

impl UsualPlan {
    /// Adds a step that the usual plan, if there is one yet, does not fit.
    fn add_other(
        &self,
        local: &Local<replay::Writer>,
        step: &Object<'_>,
        priority: Option<f64>,
        timeout: Timeout,
    ) -> Result<()> {
        let mut leaves = Values::new();
        let plan = local.shared.leaves(step, &mut leaves)?;
        local.add(step.py(), &plan, &leaves, priority, timeout)?;
        if plan.has_spec() {
            _ = self.0.set(plan);
        }
        Ok(())
    }
}

#[inline]
pub(super) fn priority_of(value: Option<&Object<'_>>) -> Result<Option<f64>> {
    value.map(|priority| named(priority, "priority")).transpose()
}

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(crate) struct Writer(Owned<Local<replay::Writer>>, UsualPlan);

impl Writer {
    pub(super) fn new(shared: &Arc<Shared>, name: Option<&str>) -> Result<Self> {
        let replay = &shared.replay;
        let writer = name.map_or_else(|| Ok(replay.writer()), |name| replay.named_writer(name))?;
        Ok(Self(Local::new(shared, writer), UsualPlan::default()))
    }

    #[inline]
    fn add_members<'py>(
        &self,
        py: Python<'py>,
        usual: &UsualPlan,
        call: &Call<'_, 'py>,
    ) -> Result<()> {
        let (local, priority, timeout) = (self.0.get()?, priority_of(call.priority)?, call.timeout);
        if let Some(plan) = usual.0.get() {
            let add_bytes =
                |values: &[&[u8]], len| local.add_bytes(py, values, len, priority, timeout);
            if plan.is_flat()
                && let Some(added) = plan.with_bytes(call.members, add_bytes)
            {
                return added;
            }
            let mut leaves = Values::new();
            if plan.follow_members(call.members, &mut leaves)? {
                return local.add(py, plan, &leaves, priority, timeout);
            }
        }
        usual.add_other(local, call.step(py)?.as_any(), priority, timeout)
    }
}

#[pymethods]
impl Writer {
    #[pyo3(signature = (step, *, priority=None, timeout=Timeout::NONE))]
    fn add(
        &self,
        step: &Object<'_>,
        priority: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let (local, priority, mut leaves) = (self.0.get()?, priority_of(priority)?, Values::new());
        match self.1.0.get() {
            Some(plan) if plan.follow(step, &mut leaves)? => {
                local.add(step.py(), plan, &leaves, priority, timeout)
            }
            _ => self.1.add_other(local, step, priority, timeout),
        }
    }

    fn bind<'py>(this: Bound<'py, Self>, keys: Vec<Py<PyString>>) -> PyResult<Object<'py>> {
        let (py, writer, usual) = (this.py(), this.unbind(), UsualPlan::default());
        bind(py, keys, move |py, call| writer.get().add_members(py, &usual, call))
    }

    fn add_many(
        &self,
        steps: &Object<'_>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let local = self.0.get()?;
        let rows = Rows::read(local.shared.read(steps, 1)?, None, None, priorities)?;
        local.add_many(steps.py(), rows, timeout, |writer, rows| match rows.priorities()? {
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
        self.0.get()?.writer.close(py, |_| Ok(()))
    }
}

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(crate) struct VectorWriter(Owned<Local<replay::VectorWriter>>);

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
        Ok(Self(Local::new(shared, writer)))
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
        steps: &Object<'_>,
        mask: Option<&Object<'_>>,
        finals: Option<&Object<'_>>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let local = self.0.get()?;
        let rows = Rows::read(local.shared.read(steps, 1)?, mask, finals, priorities)?;
        let (step, bytes) = (rows.vector_step()?, convert::bytes(rows.steps()));
        local.with(steps.py(), bytes, timeout, |writer| Ok(writer.add(step)?))
    }

    fn add_many(
        &self,
        steps: &Object<'_>,
        mask: Option<&Object<'_>>,
        finals: Option<&Object<'_>>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let local = self.0.get()?;
        let rows = Rows::read(local.shared.read(steps, 2)?, mask, finals, priorities)?;
        rows.require_two_axes()?;
        local.add_many(steps.py(), rows, timeout, |writer, rows| {
            writer.add_many(rows.vector_step()?)
        })
    }

    fn end_episodes(&self, mask: &Object<'_>) -> Result<()> {
        let (py, mask) = (mask.py(), arguments::tensor(mask, "mask", DType::Bool)?);
        self.0.get()?.with(
            py,
            0,
            Timeout::NONE,
            |writer| Ok(writer.end_episodes(mask.as_slice()?)?),
        )
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.writer.close(py, |_| Ok(()))
    }
}
