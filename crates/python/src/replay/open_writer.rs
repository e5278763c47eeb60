//! What local writers and those of another process's replay have in common.

use parking_lot::MutexGuard;
use pyo3::prelude::*;

use super::rows::Rows;
use crate::arguments::Timeout;
use crate::error::{ClosedError, Error, Result};
use crate::turns::Turns;
use crate::wait::{self, Gil};

/// The error of an add of several steps, and how many of them have gone in.
pub(super) type Failure = (usize, Error);

/// A writer of any kind, until it is closed.
pub(super) struct OpenWriter<W>(Turns<Option<W>>);

impl<W: Send> OpenWriter<W> {
    pub(super) fn new(writer: W) -> Self {
        Self(Turns::new(Some(writer)))
    }

    /// The writer, unless another thread is using it. It is for work that never waits.
    #[inline]
    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, Option<W>>> {
        self.0.try_lock()
    }

    /// Runs `work` until it is not interrupted.
    #[inline]
    pub(super) fn with<T: Send>(
        &self,
        py: Python<'_>,
        gil: Gil,
        timeout: Timeout,
        mut work: impl FnMut(&mut W) -> Result<T> + Send,
    ) -> Result<T> {
        wait::call(py, gil, timeout.0, || {
            let closed = || ClosedError::new_err("the writer is closed");
            work(self.0.lock()?.as_mut().ok_or_else(closed)?)
        })
    }

    /// Runs `add` on `rows`, and after an interruption on those that have not gone in. An exception
    /// gets the number that have as `added`.
    pub(super) fn add_many(
        &self,
        py: Python<'_>,
        gil: Gil,
        mut rows: Rows,
        timeout: Timeout,
        add: impl Fn(&mut W, &Rows) -> Result<(), Failure> + Sync,
    ) -> Result<()> {
        let mut added = 0;
        let result = self.with(py, gil, timeout, |writer| {
            let Err((count, error)) = add(writer, &rows) else {
                // A warning that has been made an error may still follow.
                added += rows.steps().len().unwrap_or(0);
                return Ok(());
            };
            if count > 0 {
                (rows, added) = (rows.after(count)?, added + count);
            }
            Err(error)
        });
        result.map_err(|error| {
            let error = PyErr::from(error);
            // An exception that takes no attributes is still the one to raise.
            _ = error.value(py).setattr("added", added);
            error.into()
        })
    }

    /// Closes it after `flush`, even if that fails, but not before an interrupted one has been taken up again.
    pub(super) fn close(&self, py: Python<'_>, flush: fn(&mut W) -> Result<()>) -> Result<()> {
        wait::call(py, Gil::Release, None, || {
            let mut writer = self.0.lock()?;
            let flushed = writer.as_mut().map_or(Ok(()), flush);
            if !flushed.as_ref().is_err_and(Error::is_interrupted) {
                *writer = None;
            }
            flushed
        })
    }
}
