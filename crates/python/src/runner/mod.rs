//! The compile runner. Its values and exceptions are classes of `stepwell.compile_runner`.

mod collect;
mod failure;
mod llvm;
mod process;
mod values;

use pyo3::prelude::*;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<collect::Pool>()?;
    module.add_class::<llvm::CallSite>()?;
    module.add_class::<llvm::Inliner>()?;
    module.add_class::<process::Context>()?;
    module.add_class::<process::Manager>()?;
    module.add_function(wrap_pyfunction!(collect::collect_data, module)?)?;
    module.add_function(wrap_pyfunction!(llvm::load_corpus, module)?)?;
    module.add_function(wrap_pyfunction!(llvm::text_size, module)?)?;
    module.add_function(wrap_pyfunction!(llvm::write_tfrecord, module)?)?;
    module.add_function(wrap_pyfunction!(process::run, module)?)
}
