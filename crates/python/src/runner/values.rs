//! Between the crate's values and errors, and Python's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pyo3::exceptions::{PyFileNotFoundError, PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use stepwell::batch::Batch;
use stepwell::compile_runner::reward::{Baseline, Collected, Compiled, Finished, RewardStat};
use stepwell::compile_runner::{Error, Module};

use crate::arguments::seconds;
use crate::convert::{Reader, to_dict};
use crate::error::{of_any, of_io};

pub(super) type Object<'py> = Bound<'py, PyAny>;
pub(super) type Dict<'py> = Bound<'py, PyDict>;

pub(super) fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
    py.import("stepwell.compile_runner")?.getattr(name)
}

fn require(value: &Object<'_>, name: &str) -> PyResult<()> {
    match value.is_instance(&class(value.py(), name)?)? {
        true => Ok(()),
        false => Err(PyTypeError::new_err(format!("expected a {name}, got {value:?}"))),
    }
}

/// A time limit, where the crate takes the longest duration for none.
pub(super) fn read_limit(limit: Option<f64>) -> PyResult<Duration> {
    Ok(seconds(limit)?.unwrap_or(Duration::MAX))
}

pub(super) fn read_module(module: &Object<'_>) -> PyResult<Module> {
    #[derive(FromPyObject)]
    struct Fields<'py> {
        name: String,
        args: Vec<OsString>,
        directory: Option<PathBuf>,
        env: Dict<'py>,
        inputs: Vec<PathBuf>,
        size: u64,
    }
    require(module, "Module")?;
    let Fields { name, args, directory, env, inputs, size } = module.extract()?;
    let module = Module::new(name, args).with_inputs(inputs).with_size(size);
    let module = directory.into_iter().fold(module, Module::with_directory);
    env.iter().try_fold(module, |module, (key, value)| {
        Ok(module.with_env(key.extract::<OsString>()?, value.extract::<OsString>()?))
    })
}

pub(super) fn write_module<'py>(py: Python<'py>, module: &Module) -> PyResult<Object<'py>> {
    let options = PyDict::new(py);
    options.set_item("directory", module.directory().map(Path::as_os_str))?;
    options.set_item("env", module.env().into_py_dict(py)?)?;
    let inputs: Vec<&OsStr> = module.inputs().iter().map(|path| path.as_os_str()).collect();
    options.set_item("inputs", inputs)?;
    options.set_item("size", module.size())?;
    class(py, "Module")?.call((module.name(), module.args()), Some(&options))
}

/// `stats` has each key's default cost and moving average.
pub(super) fn read_baseline(stats: &Dict<'_>) -> PyResult<Baseline> {
    let mut baseline = Baseline::new();
    for (key, stat) in stats {
        let (default_cost, moving_average) = stat.extract()?;
        baseline.insert(key.extract()?, RewardStat::new(default_cost, moving_average));
    }
    Ok(baseline)
}

pub(super) fn write_baseline<'py>(py: Python<'py>, baseline: &Baseline) -> PyResult<Dict<'py>> {
    let (class, dict) = (class(py, "RewardStat")?, PyDict::new(py));
    for (key, stat) in baseline {
        dict.set_item(key, class.call1((stat.default_cost, stat.moving_average))?)?;
    }
    Ok(dict)
}

fn write_trace(py: Python<'_>, trace: Option<Batch>) -> PyResult<Option<Dict<'_>>> {
    Ok(trace.map(|trace| to_dict(py, trace)).transpose()?)
}

pub(super) fn read_compiled(result: &Object<'_>) -> PyResult<Compiled> {
    require(result, "Compiled")?;
    let mut compiled = Compiled::new();
    for (key, outcome) in result.getattr("outcomes")?.cast_into::<PyDict>()? {
        let trace = outcome.getattr("trace")?.extract::<Option<Object<'_>>>()?;
        // The compiler may go on to reuse its arrays.
        let copy = |trace| {
            Ok::<_, crate::error::Error>(Reader::default().read(&trace, None)?.deep_copy()?)
        };
        compiled = compiled.with_outcome(
            key.extract::<String>()?,
            outcome.getattr("cost")?.extract()?,
            trace.map(copy).transpose()?,
        );
    }
    compiled.artifact = result.getattr("artifact")?.extract()?;
    Ok(compiled)
}

pub(super) fn write_compiled(py: Python<'_>, compiled: Compiled) -> PyResult<Object<'_>> {
    let outcomes = PyDict::new(py);
    for (key, own) in compiled.outcomes {
        outcomes
            .set_item(key, class(py, "Outcome")?.call1((own.cost, write_trace(py, own.trace)?))?)?;
    }
    class(py, "Compiled")?
        .call((outcomes,), Some(&[("artifact", compiled.artifact)].into_py_dict(py)?))
}

pub(super) fn write_collected<'py>(
    py: Python<'py>,
    collected: &Collected,
) -> PyResult<Object<'py>> {
    let episodes = collected.episodes.iter().map(|own| {
        let trace = write_trace(py, own.trace.clone())?;
        class(py, "Episode")?.call1((
            &own.key,
            own.cost,
            own.default_cost,
            own.reward,
            own.steps(),
            trace,
        ))
    });
    let (episodes, baseline) =
        (episodes.collect::<PyResult<Vec<_>>>()?, write_baseline(py, &collected.baseline)?);
    let Collected { module, model_id, artifact, .. } = collected;
    class(py, "Collected")?.call1((module, episodes, baseline, model_id, artifact))
}

pub(super) fn write_finished<'py>(py: Python<'py>, finished: &Finished) -> PyResult<Object<'py>> {
    let outcome = match &finished.result {
        Ok(collected) => write_collected(py, collected)?,
        Err(error) => exception(py, error).into_value(py).into_bound(py).into_any(),
    };
    class(py, "Finished")?.call1((
        u64::from(finished.id),
        write_module(py, &finished.module)?,
        outcome,
    ))
}

/// The error for an exception of a user's compiler.
pub(super) fn error(py: Python<'_>, exception: PyErr) -> Error {
    match class(py, "CancelledError") {
        Ok(cancelled) if exception.is_instance(py, &cancelled) => Error::Cancelled,
        _ => Error::other(exception),
    }
}

pub(super) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let (message, fields) = (error.to_string(), PyDict::new(py));
    let process = |command: &str, stderr: &str| {
        fields.set_item("cmd", command)?;
        fields.set_item("stderr", stderr)
    };
    let make = || {
        let name = match error {
            Error::Exit { command, status, stderr, .. } => process(command, stderr)
                .and(fields.set_item("returncode", status))
                .map(|()| "ExitError")?,
            Error::Signal { command, signal, stderr, .. } => process(command, stderr)
                .and(fields.set_item("returncode", -signal))
                .map(|()| "SignalError")?,
            Error::Timeout { command, timeout, stderr, .. } => {
                process(command, stderr)?;
                fields.set_item("timeout", timeout.as_secs_f64()).map(|()| "TimedOutError")?
            }
            Error::AllFailed { failures, unfinished, .. } => {
                let failures =
                    failures.iter().map(|(name, own)| (name, exception(py, own).into_value(py)));
                fields.set_item("failures", Vec::from_iter(failures))?;
                fields.set_item("unfinished", unfinished).map(|()| "AllFailedError")?
            }
            Error::Cancelled => "CancelledError",
            Error::MissingOutput { .. } => "MissingOutputError",
            Error::Toolchain { .. } => "ToolchainError",
            Error::Protocol { .. } => "ProtocolError",
            Error::Episode { .. } => "EpisodeError",
            Error::MissingProgram { .. } => return Err(PyFileNotFoundError::new_err(message)),
            Error::UnknownFeature { .. } => return Err(PyKeyError::new_err(message)),
            Error::Io { error, .. } => return Err(of_io(error, message)),
            Error::Batch(error) => return Err(of_any(error, message)),
            Error::Other(error) => return Err(of_any(&**error, message)),
            _ => return Err(PyValueError::new_err(message)),
        };
        let exception = class(py, name)?.call1((message,))?;
        exception.getattr("__dict__")?.call_method1("update", (&fields,))?;
        Ok(PyErr::from_value(exception))
    };
    make().unwrap_or_else(|error| error)
}
