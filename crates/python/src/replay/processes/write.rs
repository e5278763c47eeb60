//! Writers.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyString;
use stepwell::batch::DType;
use stepwell::share::{self, ErrorKind};

use super::remote::Remote;
use crate::arguments::{self, Timeout};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::replay::Object;
use crate::replay::bound::bind;
use crate::replay::open_writer::OpenWriter;
use crate::replay::rows::Rows;
use crate::replay::write::priority_of;
use crate::wait::Gil;

/// A writer of either kind, and its client. Any call may wait for the owner, so none keeps the GIL.
struct Connected<W> {
    remote: Arc<Remote>,
    writer: OpenWriter<W>,
}

impl<W: Send> Connected<W> {
    fn new(remote: &Arc<Remote>, writer: W) -> Owned<Self> {
        Owned::new(Self { remote: remote.clone(), writer: OpenWriter::new(writer) })
    }

    #[inline]
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        timeout: Timeout,
        work: impl FnMut(&mut W) -> Result<T> + Send,
    ) -> Result<T> {
        self.writer.with(py, Gil::Release, timeout, work)
    }

    fn add_many(
        &self,
        py: Python<'_>,
        rows: Rows,
        timeout: Timeout,
        add: fn(&mut W, &Rows) -> share::Result<()>,
    ) -> Result<()> {
        self.writer.add_many(py, Gil::Release, rows, timeout, |writer, rest| {
            add(writer, rest).map_err(|error| (error.added(), error.into()))
        })
    }
}

#[pyclass(frozen, module = "stepwell._native.share")]
pub(super) struct Writer(Owned<Connected<share::Writer>>);

impl Writer {
    pub(super) fn new(remote: &Arc<Remote>, writer: share::Writer) -> Self {
        Self(Connected::new(remote, writer))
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
        let connected = self.0.get()?;
        let batch = connected.remote.read(step, 0, timeout)?;
        let priority = priority_of(priority)?;
        connected.with(step.py(), timeout, |writer| {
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
        let connected = self.0.get()?;
        let rows = Rows::read(connected.remote.read(steps, 1, timeout)?, None, None, priorities)?;
        connected.add_many(steps.py(), rows, timeout, |writer, rows| match rows.priorities()? {
            None => writer.add_many(rows.steps()),
            Some(priorities) => writer.add_many_with_priorities(rows.steps(), priorities),
        })
    }

    fn bind<'py>(this: Bound<'py, Self>, keys: Vec<Py<PyString>>) -> PyResult<Object<'py>> {
        let (py, writer) = (this.py(), this.unbind());
        bind(py, keys, move |py, call| {
            writer.get().add(call.step(py)?.as_any(), call.priority, call.timeout)
        })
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

    /// As for a local writer, it is no error that the replay has gone first.
    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.writer.close(py, |writer| match writer.flush() {
            Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Disconnected) => {
                Ok(())
            }
            flushed => Ok(flushed?),
        })
    }
}

#[pyclass(frozen, module = "stepwell._native.share")]
pub(super) struct VectorWriter(Owned<Connected<share::VectorWriter>>);

impl VectorWriter {
    pub(super) fn new(remote: &Arc<Remote>, writer: share::VectorWriter) -> Self {
        Self(Connected::new(remote, writer))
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
        let connected = self.0.get()?;
        let rows = Rows::read(connected.remote.read(steps, 1, timeout)?, mask, finals, priorities)?;
        connected.with(steps.py(), timeout, |writer| Ok(writer.add(rows.remote_vector_step()?)?))
    }

    fn add_many(
        &self,
        steps: &Object<'_>,
        mask: Option<&Object<'_>>,
        finals: Option<&Object<'_>>,
        priorities: Option<&Object<'_>>,
        timeout: Timeout,
    ) -> Result<()> {
        let connected = self.0.get()?;
        let rows = Rows::read(connected.remote.read(steps, 2, timeout)?, mask, finals, priorities)?;
        rows.require_two_axes()?;
        connected.add_many(steps.py(), rows, timeout, |writer, rows| {
            writer.add_many(rows.remote_vector_step()?)
        })
    }

    fn end_episodes(&self, mask: &Object<'_>) -> Result<()> {
        let (py, mask) = (mask.py(), arguments::tensor(mask, "mask", DType::Bool)?);
        self.0.get()?.with(py, Timeout::NONE, |writer| Ok(writer.end_episodes(mask.as_slice()?)?))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.get()?.writer.close(py, |_| Ok(()))
    }
}
