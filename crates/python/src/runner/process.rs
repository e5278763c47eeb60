//! Supervised processes.

use std::path::PathBuf;
use std::process::Command;

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stepwell::compile_runner::process::{CancellationManager, Output, Supervisor};
use stepwell::compile_runner::reward;

use super::failure::supervised;
use super::values::{Object, class, exception, read_limit, read_module};
use crate::error::ClosedError;
use crate::lifetime::Owned;

#[pyclass(frozen, module = "stepwell._native.compile_runner")]
pub(super) struct Manager(Owned<CancellationManager>);

#[pymethods]
impl Manager {
    #[new]
    fn new() -> Self {
        Self(Owned::new(CancellationManager::new()))
    }

    fn set_cancelled(&self, py: Python<'_>, cancelled: bool) -> PyResult<()> {
        let manager = self.0.get()?;
        py.detach(|| if cancelled { manager.cancel_all() } else { manager.enable() });
        Ok(())
    }

    fn set_paused(&self, py: Python<'_>, paused: bool) -> PyResult<()> {
        let manager = self.0.get()?;
        py.detach(|| if paused { manager.pause() } else { manager.resume() });
        Ok(())
    }

    fn is_cancelled(&self) -> PyResult<bool> {
        Ok(self.0.get()?.is_cancelled())
    }

    fn is_paused(&self) -> PyResult<bool> {
        Ok(self.0.get()?.is_paused())
    }
}

/// Python's `Supervisor`.
pub(super) fn supervisor(settings: &Object<'_>) -> PyResult<Supervisor> {
    let supervisor = Supervisor::new()
        .timeout(read_limit(settings.getattr("timeout")?.extract()?)?)
        .output_limit(settings.getattr("output_limit")?.extract()?);
    Ok(match settings.getattr("cancellation")?.getattr_opt("_native")? {
        Some(manager) => supervisor.cancellation(manager.cast::<Manager>()?.get().0.get()?),
        None => supervisor,
    })
}

/// The command of a `Module` whose first argument is the program.
fn command(words: &Object<'_>) -> PyResult<Command> {
    let words = read_module(words)?;
    let empty = || PyValueError::new_err("`args`: expected a program, got an empty list");
    let (program, args) = words.args().split_first().ok_or_else(empty)?;
    let mut command = Command::new(program);
    command.args(args).envs(words.env().iter().cloned());
    words.directory().map(|directory| command.current_dir(directory));
    Ok(command)
}

fn output(py: Python<'_>, output: Output) -> PyResult<Object<'_>> {
    class(py, "Output")?.call1((
        output.stdout,
        output.stderr,
        output.stdout_dropped,
        output.stderr_dropped,
    ))
}

#[pyfunction]
pub(super) fn run<'py>(settings: &Object<'py>, words: &Object<'py>) -> PyResult<Object<'py>> {
    let (py, supervisor, mut command) = (words.py(), supervisor(settings)?, command(words)?);
    output(py, supervised(py, || supervisor.run(&mut command))?)
}

#[pyclass(frozen, module = "stepwell._native.compile_runner")]
pub(super) struct Context(Owned<Mutex<Option<reward::Context>>>);

impl Context {
    pub(super) fn of(context: reward::Context) -> Self {
        Self(Owned::new(Mutex::new(Some(context))))
    }

    pub(super) fn inner(&self) -> PyResult<reward::Context> {
        self.0.get()?.lock().clone().ok_or_else(|| ClosedError::new_err("the compile has ended"))
    }
}

#[pymethods]
impl Context {
    #[new]
    fn new(settings: &Object<'_>, reward_only: bool) -> PyResult<Self> {
        let context = reward::Context::new(&supervisor(settings)?);
        Ok(Self::of(
            context
                .map_err(|error| exception(settings.py(), &error))?
                .with_reward_only(reward_only),
        ))
    }

    fn workdir(&self) -> PyResult<PathBuf> {
        Ok(self.inner()?.workdir().to_owned())
    }

    fn reward_only(&self) -> PyResult<bool> {
        Ok(self.inner()?.reward_only())
    }

    fn is_cancelled(&self) -> PyResult<bool> {
        Ok(self.inner()?.is_cancelled())
    }

    fn is_paused(&self) -> PyResult<bool> {
        Ok(self.inner()?.is_paused())
    }

    fn run<'py>(&self, words: &Object<'py>) -> PyResult<Object<'py>> {
        let (py, context, mut command) = (words.py(), self.inner()?, command(words)?);
        output(py, supervised(py, || context.run(&mut command))?)
    }

    /// Lets the directory go, though a traceback may still hold this.
    pub(super) fn close(&self, py: Python<'_>) -> PyResult<()> {
        let context = self.0.get()?.lock().take();
        py.detach(|| drop(context));
        Ok(())
    }
}
