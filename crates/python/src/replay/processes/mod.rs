//! `stepwell._native.share`: a replay in another process. The classes have the methods of the local ones.

mod client;
mod remote;
mod write;

use std::path::PathBuf;

use pyo3::prelude::*;

use super::Replay;
use crate::error::Result;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(start, module)?)?;
    module.add_function(wrap_pyfunction!(stop, module)?)?;
    module.add_class::<client::Client>()?;
    module.add_class::<write::Writer>()?;
    module.add_class::<write::VectorWriter>()
}

/// Shares `replay` if it is not shared yet, and returns the path for clients.
#[pyfunction]
fn start(
    py: Python<'_>,
    replay: &Replay,
    directory: Option<PathBuf>,
) -> Result<std::ffi::OsString> {
    let (shared, directory) = (replay.shared()?, directory.unwrap_or_else(std::env::temp_dir));
    Ok(py.detach(|| shared.sharing.start(&shared.replay, directory))?.into())
}

#[pyfunction]
fn stop(py: Python<'_>, replay: &Replay, path: PathBuf) -> PyResult<()> {
    replay.shared()?.sharing.stop(py, path);
    Ok(())
}
