//! The collector and the pool, over a compiler that is a Python object.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::compile_runner::reward::{
    self, Baselines, Collector, Compiled, Compiler, Job, Round,
};
use stepwell::compile_runner::{self as runner, Module};

use super::failure::{Failure, supervised};
use super::process::{Context, supervisor};
use super::values::{self, Dict, Object, class, exception, read_limit, read_module};
use crate::error::{ClosedError, Result};
use crate::lifetime::{Owned, callback};
use crate::turns::Turns;
use crate::wait::{self, Gil, TICK};

thread_local! {
    /// Whether this thread has run a compiler, and so may be a pool's.
    static COMPILES: Cell<bool> = const { Cell::new(false) };
}

struct Foreign(Py<PyAny>);

impl Compiler for Foreign {
    type Policy = Py<PyAny>;

    fn compile(
        &self,
        module: &Module,
        policy: Option<&Py<PyAny>>,
        context: &reward::Context,
    ) -> runner::Result<Compiled> {
        let compile = |py: Python<'_>| {
            let native = Bound::new(py, Context::of(context.clone()))?;
            let context = class(py, "Context")?.call_method1("_of", (&native,))?;
            let result = self
                .0
                .bind(py)
                .call_method1("compile", (values::write_module(py, module)?, policy, context));
            native.get().close(py)?;
            values::read_compiled(&result?)
        };
        let before = COMPILES.replace(true);
        let result = callback(|py| Ok(compile(py).map_err(|error| values::error(py, error))));
        COMPILES.set(before);
        result.map_err(runner::Error::other)?
    }
}

/// Python's `Collector`, with `compiler` as its own.
fn collector(settings: &Object<'_>, compiler: Py<PyAny>) -> PyResult<Collector<Foreign>> {
    let collector =
        Collector::new(Foreign(compiler)).supervisor(supervisor(&settings.getattr("supervisor")?)?);
    collector
        .decay(settings.getattr("decay")?.extract()?)
        .map_err(|error| exception(settings.py(), &error))
}

#[pyfunction]
pub(super) fn collect_data<'py>(
    settings: &Object<'py>,
    module: &Object<'py>,
    policy: Option<Py<PyAny>>,
    baseline: Option<&Dict<'_>>,
    model_id: Option<u64>,
) -> PyResult<Object<'py>> {
    let (py, collector) =
        (module.py(), collector(settings, settings.getattr("compiler")?.unbind())?);
    let (module, baseline) =
        (read_module(module)?, baseline.map(values::read_baseline).transpose()?);
    let collect = || collector.collect_data(&module, policy.as_ref(), baseline.as_ref(), model_id);
    values::write_collected(py, &supervised(py, collect)?)
}

/// A pool, until it is closed.
struct Workers(Option<reward::Pool<Foreign>>);

impl Drop for Workers {
    fn drop(&mut self) {
        // Python may collect a pool on one of that pool's threads, which cannot join itself.
        if let Some(pool) = self.0.take_if(|_| COMPILES.get()) {
            thread::spawn(|| drop(pool));
        }
    }
}

#[pyclass(frozen, module = "stepwell._native.compile_runner")]
pub(super) struct Pool {
    workers: Owned<Turns<Workers>>,
    in_round: AtomicBool,
    closing: Arc<AtomicBool>,
}

impl Pool {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        mut work: impl FnMut(&mut reward::Pool<Foreign>) -> T + Send,
    ) -> Result<T> {
        let workers = self.workers.get()?;
        wait::call(py, Gil::Release, None, || {
            if self.in_round.load(SeqCst) {
                return Err(in_round().into());
            }
            Ok(work(workers.lock()?.0.as_mut().ok_or_else(closed)?))
        })
    }
}

fn in_round() -> PyErr {
    PyRuntimeError::new_err("the pool is in the middle of a round")
}

fn closed() -> PyErr {
    ClosedError::new_err("the pool is closed")
}

#[pymethods]
impl Pool {
    #[new]
    fn new(settings: &Object<'_>, compiler: Py<PyAny>, workers: usize) -> PyResult<Self> {
        let pool = reward::Pool::new(collector(settings, compiler)?, workers);
        let pool = pool.map_err(|error| exception(settings.py(), &error))?;
        let (in_round, closing) = Default::default();
        Ok(Self { workers: Owned::new(Turns::new(Workers(Some(pool)))), in_round, closing })
    }

    /// Shows each module's `Progress` to `ended`.
    fn round(
        &self,
        modules: Vec<Object<'_>>,
        policy: Option<Py<PyAny>>,
        model_id: Option<u64>,
        deadline: Option<f64>,
        early_exits: Vec<(f64, f64)>,
        ended: &Object<'_>,
    ) -> PyResult<()> {
        let modules = modules.iter().map(read_module).collect::<PyResult<Vec<_>>>()?;
        let mut round =
            policy.into_iter().fold(Round::new(), Round::policy).deadline(read_limit(deadline)?);
        round = model_id.into_iter().fold(round, Round::model_id);
        for (share, after) in early_exits {
            round = round.early_exit(share, read_limit(Some(after))?);
        }
        let (workers, closing, failure) =
            (self.workers.get()?, self.closing.clone(), Failure::default());
        let (py, ended) = (ended.py(), ended.as_unbound());
        let progress = |step: reward::Progress<'_>| {
            failure.call(|py| {
                let finished = values::write_finished(py, step.finished)?;
                ended.call1(py, (class(py, "Progress")?.call1((step.done, step.total, finished))?,))
            });
        };
        if self.in_round.swap(true, SeqCst) {
            return Err(in_round());
        }
        let result = failure.watch(
            py,
            move || closing.load(SeqCst),
            || {
                let mut workers = workers.lock().map_err(runner::Error::other)?;
                let pool = workers.0.as_mut().ok_or_else(|| runner::Error::other(closed()))?;
                let result = pool.round(&modules, &round, progress);
                if self.closing.load(SeqCst) {
                    *workers = Workers(None);
                }
                result
            },
        );
        self.in_round.store(false, SeqCst);
        result.map(drop)
    }

    fn submit(
        &self,
        module: &Object<'_>,
        policy: Option<Py<PyAny>>,
        model_id: Option<u64>,
    ) -> Result<u64> {
        let job = policy.into_iter().fold(Job::new(&read_module(module)?), Job::policy);
        let mut job = Some(model_id.into_iter().fold(job, Job::model_id));
        self.with(module.py(), |pool| pool.submit(job.take().expect("work runs once")).into())
    }

    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> Result<Option<Object<'py>>> {
        let (start, timeout) = (Instant::now(), read_limit(timeout)?);
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            match self.with(py, |pool| (pool.recv_timeout(left.min(TICK)), pool.pending()))? {
                (Some(finished), _) => return Ok(Some(values::write_finished(py, &finished)?)),
                (None, pending) if pending == 0 || left <= TICK => return Ok(None),
                _ => py.check_signals()?,
            }
        }
    }

    fn cancel_pending(&self, py: Python<'_>) -> Result<()> {
        self.with(py, reward::Pool::cancel_pending)
    }

    fn pending(&self, py: Python<'_>) -> Result<usize> {
        self.with(py, |pool| pool.pending())
    }

    fn baselines<'py>(&self, py: Python<'py>) -> Result<Dict<'py>> {
        let dict = PyDict::new(py);
        for (module, baseline) in self.with(py, |pool| pool.baselines())? {
            dict.set_item(module, values::write_baseline(py, &baseline)?)?;
        }
        Ok(dict)
    }

    fn set_baselines(&self, py: Python<'_>, stats: &Dict<'_>) -> Result<()> {
        let mut baselines = Baselines::new();
        for (module, own) in stats {
            let own = own.cast_into().map_err(PyErr::from)?;
            baselines.insert(module.extract()?, values::read_baseline(&own)?);
        }
        self.with(py, |pool| pool.set_baselines(std::mem::take(&mut baselines)))
    }

    /// A round in progress is cancelled, and closes the pool as it ends.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let workers = self.workers.get()?;
        self.closing.store(true, SeqCst);
        wait::call(py, Gil::Release, None, || {
            if !self.in_round.load(SeqCst) {
                *workers.lock()? = Workers(None);
            }
            Ok(())
        })
    }
}
