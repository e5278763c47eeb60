//! `stepwell._native`: the binding under the `stepwell` package. Behaviour lives in the crates.
//!
//! Each area is a submodule, which the package's Python modules re-export.

mod arguments;
mod checkpoint;
mod checkpoints;
mod convert;
#[cfg(target_os = "linux")]
mod cuda;
mod embodied;
mod error;
mod lifetime;
mod replay;
mod returns;
#[cfg(unix)]
mod runner;
mod streams;
mod turns;
mod wait;
mod warnings;
mod wording;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    let py = module.py();
    module.add("ClosedError", py.get_type::<error::ClosedError>())?;
    module.add("DiscontinuityError", py.get_type::<error::DiscontinuityError>())?;
    module.add("UsageWarning", py.get_type::<warnings::UsageWarning>())?;
    module.add_function(wrap_pyfunction!(arguments::cast, module)?)?;
    module.add_function(wrap_pyfunction!(arguments::whole_number, module)?)?;
    module.add_function(wrap_pyfunction!(convert::members, module)?)?;
    module.add_function(wrap_pyfunction!(wait::make_thread_stoppable, module)?)?;
    module.add_function(wrap_pyfunction!(warnings::warn, module)?)?;
    warnings::listen();
    lifetime::watch(module)?;
    area(module, "checkpoint", checkpoints::register)?;
    #[cfg(target_os = "linux")]
    area(module, "cuda", cuda::register)?;
    area(module, "embodied", embodied::register)?;
    area(module, "replay", replay::register)?;
    area(module, "returns", returns::register)?;
    #[cfg(unix)]
    area(module, "compile_runner", runner::register)?;
    #[cfg(target_os = "linux")]
    area(module, "share", replay::processes::register)?;
    area(module, "streams", streams::register)
}

/// Adds the submodule `name`, which `register` fills, so that `import` finds it.
fn area(
    parent: &Bound<'_, PyModule>,
    name: &str,
    register: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let (py, path) = (parent.py(), format!("stepwell._native.{name}"));
    let module = PyModule::new(py, &path)?;
    register(&module)?;
    py.import("sys")?.getattr("modules")?.set_item(path, &module)?;
    parent.setattr(name, module)
}
