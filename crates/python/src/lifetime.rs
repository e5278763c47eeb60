//! What keeps native objects and threads safe across `fork` and the interpreter's exit.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use std::{mem, thread};

use pyo3::exceptions::{PyRuntimeError, PySystemExit};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

/// How many forks lie between this process and the one that imported the module.
static FORKS: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
/// Calls of [`callback`] that are under way.
static CALLBACKS: AtomicUsize = AtomicUsize::new(0);

/// The threads that have done a long copy, and wait to get the GIL back. Short calls make way for
/// them, or busy actors would hold a sampler up for 5 ms at each batch. A fork inherits none.
pub(crate) static RETURNING: AtomicUsize = AtomicUsize::new(0);

/// How long the exit waits for callbacks on other threads.
const PATIENCE: Duration = Duration::from_secs(2);

thread_local! {
    /// Whether this thread runs the exit, and so keeps its interpreter to the end.
    static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
    /// This thread's share of `CALLBACKS`, which is all that a fork inherits.
    static OWN_CALLBACKS: Cell<usize> = const { Cell::new(0) };
}

/// Has the interpreter report forks and its exit.
pub(crate) fn watch(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(exiting, module)?,))?;
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hooks = [("after_in_child", wrap_pyfunction!(forked, module)?)];
        register.call((), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}

#[pyfunction]
fn forked() {
    FORKS.fetch_add(1, Relaxed);
    RETURNING.store(0, Relaxed);
    CALLBACKS.store(OWN_CALLBACKS.get(), SeqCst);
}

#[pyfunction]
fn exiting(py: Python<'_>) {
    RUNS_EXIT.set(true);
    EXITING.store(true, SeqCst);
    let start = Instant::now();
    while CALLBACKS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        py.detach(|| thread::sleep(Duration::from_millis(1)));
    }
}

/// Runs Python code from native code, on any thread, with or without the GIL.
///
/// A thread that asks for the GIL while the interpreter exits is stopped for good, with its locks
/// held, and if it asks from inside such code, the process aborts. So the exit waits for these calls, and later ones fail without asking, with the
/// exception that ends a Python thread quietly.
pub(crate) fn callback<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            OWN_CALLBACKS.set(OWN_CALLBACKS.get() - 1);
            CALLBACKS.fetch_sub(1, SeqCst);
        }
    }
    OWN_CALLBACKS.set(OWN_CALLBACKS.get() + 1);
    CALLBACKS.fetch_add(1, SeqCst);
    let _running = Running;
    let result = (!EXITING.load(SeqCst) || RUNS_EXIT.get()).then(|| Python::try_attach(call));
    result.flatten().unwrap_or_else(|| Err(PySystemExit::new_err("the interpreter is exiting")))
}

/// The process that made something.
#[derive(Clone, Copy)]
pub(crate) struct Origin(u32);

impl Origin {
    #[inline]
    pub(crate) fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_here(self) -> bool {
        self.0 == Self::here().0
    }
}

/// A native object that has locks, threads or files, and so belongs to the process that made it.
///
/// A forked child has none of the threads, and any lock may be held for ever. There the object
/// refuses every use and is never dropped. At home it is dropped without the GIL, which the threads
/// that it joins may need.
pub(crate) struct Owned<T: Send> {
    /// `None` only while it is dropped.
    value: Option<T>,
    origin: Origin,
}

impl<T: Send> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), origin: Origin::here() }
    }

    #[inline]
    pub(crate) fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.origin.is_here()).ok_or_else(|| {
            PyRuntimeError::new_err(
                "this object belongs to the process that made it, and cannot be used after a fork: \
                 make a new one in the child. To use the parent's replay there, call `replay.share()` \
                 before the fork, and use what it returns",
            )
        })
    }
}

impl<T: Send> Drop for Owned<T> {
    fn drop(&mut self) {
        let mut value = self.value.take();
        let callback_is_stuck = EXITING.load(SeqCst) && CALLBACKS.load(SeqCst) > 0;
        if !self.origin.is_here() || callback_is_stuck {
            return mem::forget(value);
        }
        Python::try_attach(|py| py.detach(|| drop(value.take())));
    }
}
