//! Exceptions that cancel a call of the runner.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use stepwell::compile_runner::process::cancel_when;
use stepwell::compile_runner::{self as runner};

use super::values;
use crate::lifetime::callback;

/// The first exception of a signal's handler or of a callback, which cancels the call that it came in.
#[derive(Clone, Default)]
pub(super) struct Failure(Arc<Mutex<Option<PyErr>>>);

impl Failure {
    /// Runs Python code, unless some has failed already.
    pub(super) fn call<T>(&self, call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Option<T> {
        if self.0.lock().is_some() {
            return None;
        }
        callback(call).map_err(|error| *self.0.lock() = Some(error)).ok()
    }

    /// Runs `work` without the GIL, and kills its processes on a failure or when `gives_up`.
    pub(super) fn watch<T: Send>(
        &self,
        py: Python<'_>,
        gives_up: impl Fn() -> bool + Send + 'static,
        work: impl FnOnce() -> runner::Result<T> + Send,
    ) -> PyResult<T> {
        let failure = self.clone();
        let check = move || gives_up() || failure.call(|py| py.check_signals()).is_none();
        let result = py.detach(|| cancel_when(check, work));
        let failure = self.0.lock().take();
        failure.map_or_else(|| result.map_err(|error| values::exception(py, &error)), Err)
    }
}

/// Runs `work` without the GIL. Ctrl-C kills its processes.
pub(super) fn supervised<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> runner::Result<T> + Send,
) -> PyResult<T> {
    Failure::default().watch(py, || false, work)
}
