//! The inliner, its corpora and its export.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stepwell::compile_runner::corpus::{Corpus, FlagRules};
use stepwell::compile_runner::export::TraceWriter;
use stepwell::compile_runner::llvm::{self, Decision, Policy};
use stepwell::compile_runner::reward::Compiler;

use super::failure::{Failure, supervised};
use super::process::Context;
use super::values::{Object, exception, read_module, write_compiled, write_module};
use crate::convert::Reader;

/// One question of the inliner. `call[name]` is a feature's value.
#[pyclass(frozen, module = "stepwell.compile_runner")]
pub(super) struct CallSite {
    names: Arc<[String]>,
    /// Every feature, in the order of `Inliner.features`.
    #[pyo3(get)]
    values: Vec<i64>,
    /// What LLVM's own heuristic would answer.
    #[pyo3(get)]
    default_decision: bool,
    /// How many questions came before it in this compile.
    #[pyo3(get)]
    index: usize,
}

#[pymethods]
impl CallSite {
    fn __getitem__(&self, name: &str) -> PyResult<i64> {
        let value =
            self.names.iter().position(|own| own == name).and_then(|at| self.values.get(at));
        let message =
            || format!("no feature is named `{name}`; there are: {}", self.names.join(", "));
        value.copied().ok_or_else(|| PyKeyError::new_err(message()))
    }
}

fn decision(answer: &Object<'_>) -> PyResult<Decision> {
    if !answer.is_instance_of::<PyTuple>() {
        return answer.is_truthy().map(Decision::from);
    }
    let (inline, logits): (Object<'_>, [f32; 2]) = answer.extract()?;
    Ok(Decision::with_logits(inline.is_truthy()?, logits))
}

#[pyclass(frozen, module = "stepwell._native.compile_runner")]
pub(super) struct Inliner(llvm::Inliner);

#[pymethods]
impl Inliner {
    #[new]
    fn new(
        py: Python<'_>,
        clang: bool,
        program: Option<PathBuf>,
        keep_objects: bool,
    ) -> PyResult<Self> {
        let inliner = supervised(py, || match (clang, program) {
            (true, None) => llvm::Inliner::clang(),
            (true, Some(program)) => llvm::Inliner::clang_at(program),
            (false, None) => llvm::Inliner::rustc(),
            (false, Some(program)) => llvm::Inliner::rustc_at(program),
        });
        Ok(Self(inliner?.keep_objects(keep_objects)))
    }

    #[getter]
    fn program(&self) -> OsString {
        self.0.program().into()
    }

    #[getter]
    fn version(&self) -> &str {
        self.0.version()
    }

    #[getter]
    fn features(&self) -> Vec<String> {
        self.0.features().to_vec()
    }

    fn command(&self, module: &Object<'_>) -> PyResult<Vec<OsString>> {
        Ok(self.0.command(&read_module(module)?))
    }

    #[pyo3(signature = (module, context, *, decide=None, actions=None))]
    fn compile<'py>(
        &self,
        module: &Object<'py>,
        context: &Context,
        decide: Option<Py<PyAny>>,
        actions: Option<Vec<bool>>,
    ) -> PyResult<Object<'py>> {
        let (py, module, context, failure) =
            (module.py(), read_module(module)?, context.inner()?, Failure::default());
        let live = decide.map(|decide| {
            let (names, failure) = (Arc::<[String]>::from(self.0.features()), failure.clone());
            Policy::new(move |call| {
                let (default_decision, index) = (call.default_decision(), call.index());
                let call = CallSite {
                    names: names.clone(),
                    values: call.values().to_vec(),
                    default_decision,
                    index,
                };
                // After a failure the compile is cancelled, and answers no longer matter.
                failure
                    .call(|py| decision(&decide.bind(py).call1((call,))?))
                    .unwrap_or(false.into())
            })
        });
        let policy = live.or(actions.map(Policy::replay));
        write_compiled(
            py,
            failure.watch(py, || false, || self.0.compile(&module, policy.as_ref(), &context))?,
        )
    }
}

/// Words to append, flags to delete, and flags to replace with their values.
type Rules = (Vec<String>, Vec<String>, Vec<(String, String)>);
/// The modules, and the name and the reason of what was skipped.
type Loaded<'py> = (Vec<Object<'py>>, Vec<(String, String)>);

/// MLGO's directory if there are `rules`, and otherwise a `compile_commands.json`.
#[pyfunction]
pub(super) fn load_corpus(
    py: Python<'_>,
    path: PathBuf,
    rules: Option<Rules>,
) -> PyResult<Loaded<'_>> {
    let corpus = supervised(py, || {
        let Some((append, delete, replace)) = rules else {
            return Corpus::from_compile_commands(path);
        };
        let rules = append.into_iter().fold(FlagRules::new(), FlagRules::append);
        let rules = delete.into_iter().fold(rules, FlagRules::delete);
        Corpus::open_with(
            path,
            &replace.into_iter().fold(rules, |rules, (flag, value)| rules.replace(flag, value)),
        )
    })?;
    let modules = corpus.modules().iter().map(|module| write_module(py, module));
    let skipped = corpus.skipped().iter().map(|own| (own.name.clone(), own.reason.clone()));
    Ok((modules.collect::<PyResult<_>>()?, skipped.collect()))
}

#[pyfunction]
pub(super) fn text_size(py: Python<'_>, object: &[u8]) -> PyResult<u64> {
    llvm::text_size(object).map_err(|error| exception(py, &error))
}

#[pyfunction]
pub(super) fn write_tfrecord(path: PathBuf, traces: &Object<'_>) -> PyResult<()> {
    let (py, reader) = (traces.py(), Reader::default());
    let mut writer = supervised(py, || TraceWriter::create(path))?;
    for trace in traces.try_iter()? {
        let trace = reader.read(&trace?, None)?;
        supervised(py, || writer.write(&trace))?;
    }
    supervised(py, || writer.finish()).map(drop)
}
