//! Reading one checkpoint.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use stepwell::streams::{self, Stream as _};

use crate::error::Result;
use crate::lifetime::Owned;
use crate::streams::Stream;
use crate::wait::{self, Gil};

#[pyclass(frozen, module = "stepwell._native.checkpoint")]
pub(crate) struct Checkpoint(Owned<streams::Checkpoint>);

impl Checkpoint {
    pub(crate) fn new(checkpoint: streams::Checkpoint) -> Self {
        Self(Owned::new(checkpoint))
    }

    pub(crate) fn inner(&self) -> PyResult<&streams::Checkpoint> {
        self.0.get()
    }
}

#[pymethods]
impl Checkpoint {
    /// Those whose manifests can be read.
    #[staticmethod]
    fn list(py: Python<'_>, directory: PathBuf) -> Result<Vec<Self>> {
        py.detach(|| Ok(streams::Checkpoint::list(directory)?.flatten().map(Self::new).collect()))
    }

    /// What is wrong with each of the others.
    #[staticmethod]
    fn problems(py: Python<'_>, directory: PathBuf) -> Result<Vec<String>> {
        let listed = py.detach(|| streams::Checkpoint::list(directory).map(Vec::from_iter))?;
        Ok(listed.iter().filter_map(|own| Some(own.as_ref().err()?.to_string())).collect())
    }

    /// Whether `name` is a large part, such as a replay, and not a stream or a pickle.
    fn is_part(&self, py: Python<'_>, name: &str) -> Result<bool> {
        let checkpoint = self.inner()?;
        match py.detach(|| checkpoint.part(name)) {
            Err(streams::Error::Invalid { .. }) => Ok(false),
            part => Ok(part.map(|_| true)?),
        }
    }

    fn step(&self) -> PyResult<u64> {
        Ok(self.inner()?.step())
    }

    fn path(&self) -> PyResult<PathBuf> {
        Ok(self.inner()?.path())
    }

    fn names(&self) -> PyResult<Vec<&str>> {
        Ok(self.inner()?.names().collect())
    }

    fn bytes<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyBytes>> {
        let checkpoint = self.inner()?;
        let bytes = py.detach(|| checkpoint.bytes(name))?;
        // Unlike `PyBytes::new`, this reports a lack of memory.
        Ok(PyBytes::new_with(py, bytes.len(), |copy| {
            copy.copy_from_slice(&bytes);
            Ok(())
        })?)
    }

    fn load_stream(&self, py: Python<'_>, name: &str, stream: &Stream) -> Result<()> {
        let (checkpoint, mut stream) = (self.inner()?, stream.source()?);
        let state = py.detach(|| checkpoint.state(name))?;
        wait::call(py, Gil::Release, None, || Ok(stream.load(&state)?))
    }

    fn verify(&self, py: Python<'_>) -> Result<()> {
        let checkpoint = self.inner()?;
        wait::once(py, || Ok(checkpoint.verify()?))
    }
}
