//! Native calls that release the GIL and answer Ctrl-C.
//!
//! Python's signal handlers run only here, between attempts, when no native lock is held. So a
//! handler may itself use the replay, as one that saves on SIGTERM does.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyTimeoutError;
use pyo3::intern;
use pyo3::prelude::*;
use stepwell::streams::Interrupt;

use crate::error::Result;
use crate::lifetime::{RETURNING, callback};
use crate::warnings;

/// How often a wait looks for signals.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// Copies of up to this many bytes keep the GIL. They take a few microseconds, and to get the GIL
/// back from a busy thread takes 5 ms.
pub(crate) const SHORT_COPY: usize = 256 << 10;

/// Under this, a call fails at once where it would wait.
static NO_WAITING: LazyLock<Interrupt> = LazyLock::new(|| {
    let interrupt = Interrupt::new();
    interrupt.raise();
    interrupt
});

thread_local! {
    static IS_STOPPABLE: Cell<bool> = const { Cell::new(false) };
}

/// Has this thread's waits answer an exception that another thread sends it.
#[pyfunction]
pub(crate) fn make_thread_stoppable() {
    IS_STOPPABLE.set(true);
}

/// Whether a call's first attempt keeps the GIL. A wait never does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gil {
    /// For short work, under locks whose holders never call Python.
    Keep,
    Release,
}

impl Gil {
    /// Whether it is to be kept now. Short calls make way for threads that wait to get it back.
    #[inline]
    pub(crate) fn is_kept(self) -> bool {
        self == Self::Keep && RETURNING.load(Relaxed) == 0
    }
}

/// Runs `attempt`, which waits under the thread's `Interrupt`, until it is not interrupted.
///
/// An interrupted attempt must have changed nothing that the next does not go on from.
#[inline]
pub(crate) fn call<T: Send>(
    py: Python<'_>,
    gil: Gil,
    timeout: Option<Duration>,
    mut attempt: impl FnMut() -> Result<T> + Send,
) -> Result<T> {
    let first = match gil {
        _ if gil.is_kept() => NO_WAITING.scope(&mut attempt),
        Gil::Keep => py.detach(|| NO_WAITING.scope(&mut attempt)),
        Gil::Release => {
            let work = || (NO_WAITING.scope(&mut attempt), RETURNING.fetch_add(1, Relaxed));
            let (first, _) = py.detach(work);
            RETURNING.fetch_sub(1, Relaxed);
            first
        }
    };
    let result = match first {
        Err(error) if error.is_interrupted() => wait(py, timeout, &mut attempt),
        result => result,
    };
    warnings::issue_pending()?;
    result
}

#[cold]
fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    attempt: &mut (dyn FnMut() -> Result<T> + Send),
) -> Result<T> {
    let start = Instant::now();
    loop {
        let tick = (callback(is_main_thread)? || IS_STOPPABLE.get()).then_some(TICK);
        py.check_signals()?;
        let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        if let (Some(timeout), Some(Duration::ZERO)) = (timeout, left) {
            let message = format!("timed out after waiting for {timeout:?}");
            return Err(PyTimeoutError::new_err(message).into());
        }
        let interrupt = Interrupt::new();
        let _alarm = tick.into_iter().chain(left).min().map(|after| alarm(&interrupt, after));
        let _alarm = _alarm.transpose()?;
        match py.detach(|| interrupt.scope(&mut *attempt)) {
            Err(error) if error.is_interrupted() => {}
            result => return result,
        }
    }
}

/// Raises `interrupt` after a time, or when the result is dropped. A thread for each wait costs
/// little beside the wait, and leaves nothing to mend after a fork.
fn alarm(interrupt: &Interrupt, after: Duration) -> PyResult<mpsc::Sender<()>> {
    let (interrupt, (keep, kept)) = (interrupt.clone(), mpsc::channel());
    thread::Builder::new().name("stepwell-alarm".into()).spawn(move || {
        _ = kept.recv_timeout(after);
        interrupt.raise();
    })?;
    Ok(keep)
}

/// Only the main thread gets signals. This runs Python code, where another thread that has been sent
/// an exception raises it.
fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import(intern!(py, "threading"))?;
    let main = threading.call_method0(intern!(py, "main_thread"))?.getattr(intern!(py, "ident"))?;
    main.eq(threading.call_method0(intern!(py, "get_ident"))?)
}

/// Runs long work that cannot be taken up again, on a thread of its own.
///
/// If a signal's handler raises, the work's `Interrupt` is raised, and the exception follows once
/// the work has ended. Handlers run beside the work, so it must not hold a lock for all its length.
pub(crate) fn once<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let (interrupt, (running, ended)) = (&Interrupt::new(), mpsc::channel::<()>());
    let (result, messages) = py.detach(move || {
        thread::scope(|scope| {
            let worker = thread::Builder::new().name("stepwell-call".into());
            let worker = worker.spawn_scoped(scope, move || {
                let _running = running;
                (interrupt.scope(work), warnings::take())
            });
            let (worker, mut signals) = (worker?, Ok(()));
            while signals.is_ok()
                && ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                signals = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
            }
            interrupt.raise();
            let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            signals.map(|()| result)
        })
    })?;
    warnings::issue(messages)?;
    result
}
