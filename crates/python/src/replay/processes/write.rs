//! Writers.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use stepwell::batch::DType;
use stepwell::share::{self, ErrorKind};

use super::remote::Remote;
use crate::arguments::{self, Timeout, named};
use crate::error::{ClosedError, Result};
use crate::lifetime::Owned;
use crate::replay::Object;
use crate::replay::rows::{Progress, Rows};
use crate::replay::write::step_from_members;
use crate::turns::Turns;
use crate::wait::{self, Gil};

/// A writer of either kind, until it is closed.
struct Open<W> {
    remote: Arc<Remote>,
    writer: Turns<Option<W>>,
}

impl<W: Send> Open<W> {
    fn new(remote: &Arc<Remote>, writer: W) -> Owned<Self> {
        Owned::new(Self { remote: remote.clone(), writer: Turns::new(Some(writer)) })
    }

    /// Runs `work` until it is not interrupted.
    #[inline]
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        timeout: Timeout,
        mut work: impl FnMut(&mut W) -> Result<T> + Send,
    ) -> Result<T> {
        wait::call(py, Gil::Release, timeout.0, || {
            let closed = || ClosedError::new_err("the writer is closed");
            work(self.writer.lock()?.as_mut().ok_or_else(closed)?)
        })
    }

    /// Runs `add` on `rows`, and after an interruption on those that have not gone in.
    fn add_many(
        &self,
        py: Python<'_>,
        rows: Rows,
        timeout: Timeout,
        add: impl Fn(&mut W, &Rows) -> share::Result<()> + Sync,
    ) -> Result<()> {
        let mut progress = Progress::new(rows);
        let result = self.with(py, timeout, |writer| {
            progress
                .attempt(|rest| add(writer, rest).map_err(|error| (error.added(), error.into())))
        });
        result.map_err(|error| progress.report(py, error))
    }

    /// Closes it after `flush`. As for a local writer, it is no error that the replay has gone first.
    fn close(&self, py: Python<'_>, flush: fn(&mut W) -> share::Result<()>) -> Result<()> {
        wait::call(py, Gil::Release, None, || {
            let mut writer = self.writer.lock()?;
            let flushed = writer.as_mut().map_or(Ok(()), flush);
            let kind = flushed.as_ref().err().map(share::Error::kind);
            if kind != Some(ErrorKind::Interrupted) {
                *writer = None;
            }
            match kind {
                Some(ErrorKind::Closed | ErrorKind::Disconnected) => Ok(()),
                _ => Ok(flushed?),
            }
        })
    }
}

#[pyclass(frozen, module = "stepwell._native.share")]
pub(super) struct Writer(Owned<Open<share::Writer>>);

impl Writer {
    pub(super) fn new(remote: &Arc<Remote>, writer: share::Writer) -> Self {
        Self(Open::new(remote, writer))
    }
}

#[pymethods]
impl Writer {
    #[pyo3(signature = (step, priority=None, timeout=Timeout::NONE, /))]
    fn add(
        &self,
        step: &Object<'_>,
        priority: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let batch = open.remote.read(step, 0, timeout)?;
        let priority = priority.map(|priority| named(priority, "priority")).transpose()?;
        open.with(step.py(), timeout, |writer| {
            Ok(match priority {
                None => writer.add(&batch),
                Some(priority) => writer.add_with_priority(&batch, priority),
            }?)
        })
    }

    fn add_many(
        &self,
        steps: &Object<'_>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let rows = Rows::read(open.remote.read(steps, 1, timeout)?, None, None, priorities)?;
        open.add_many(steps.py(), rows, timeout, |writer, rows| match rows.priorities()? {
            None => writer.add_many(rows.steps()),
            Some(priorities) => writer.add_many_with_priorities(rows.steps(), priorities),
        })
    }

    fn bind(this: Bound<'_, Self>, keys: Vec<Py<PyString>>) -> BoundAdd {
        BoundAdd { writer: this.unbind(), keys }
    }

    fn flush(&self, py: Python<'_>, timeout: Timeout) -> Result<()> {
        self.0.get()?.with(py, timeout, |writer| Ok(writer.flush()?))
    }

    fn end_episode(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.with(py, Timeout::NONE, |writer| Ok(writer.end_episode()?))
    }

    fn in_episode(&self, py: Python<'_>) -> Result<bool> {
        self.0.get()?.with(py, Timeout::NONE, |writer| Ok(writer.in_episode()?))
    }

    fn number(&self, py: Python<'_>) -> Result<u64> {
        self.0.get()?.with(py, Timeout::NONE, |writer| Ok(writer.number()))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.close(py, share::Writer::flush)
    }
}

/// `Writer.add` for values that come by position.
#[pyclass(frozen, module = "stepwell._native.share")]
struct BoundAdd {
    writer: Py<Writer>,
    keys: Vec<Py<PyString>>,
}

#[pymethods]
impl BoundAdd {
    #[pyo3(signature = (*members, priority=None, timeout=Timeout::NONE))]
    fn __call__(
        &self,
        members: &Bound<'_, PyTuple>,
        priority: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        self.writer.get().add(step_from_members(&self.keys, members)?.as_any(), priority, timeout)
    }
}

#[pyclass(frozen, module = "stepwell._native.share")]
pub(super) struct VectorWriter(Owned<Open<share::VectorWriter>>);

impl VectorWriter {
    pub(super) fn new(remote: &Arc<Remote>, writer: share::VectorWriter) -> Self {
        Self(Open::new(remote, writer))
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
        let open = self.0.get()?;
        let rows = Rows::read(open.remote.read(steps, 1, timeout)?, mask, finals, priorities)?;
        open.with(steps.py(), timeout, |writer| Ok(writer.add(rows.remote_vector_step()?)?))
    }

    fn add_many(
        &self,
        steps: &Object<'_>,
        mask: Option<&Object<'_>>,
        finals: Option<&Object<'_>>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let open = self.0.get()?;
        let rows = Rows::read(open.remote.read(steps, 2, timeout)?, mask, finals, priorities)?;
        rows.require_two_axes()?;
        open.add_many(steps.py(), rows, timeout, |writer, rows| {
            writer.add_many(rows.remote_vector_step()?)
        })
    }

    fn end_episodes(&self, mask: &Object<'_>) -> Result<()> {
        let (py, mask) = (mask.py(), arguments::tensor(mask, "mask", DType::Bool)?);
        self.0.get()?.with(py, Timeout::NONE, |writer| Ok(writer.end_episodes(mask.as_slice()?)?))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.close(py, |_| Ok(()))
    }
}
