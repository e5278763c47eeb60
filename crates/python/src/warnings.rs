//! The crates' advice, which they give as `tracing` events, as Python's warnings.
//!
//! An event may come while the GIL is released, so its message waits on its thread until the native
//! call is over. A call with no event pays one look at an empty list. A thread that serves another
//! process never returns to Python, so its messages go to the next call on any thread.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use crate::lifetime::callback;
use crate::wording::in_python;

pyo3::create_exception!(
    stepwell,
    UsageWarning,
    PyUserWarning,
    "The program may be right, but probably does not get what it wants. The message has the fix."
);

thread_local! {
    static PENDING: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Never waited for by a Python thread: in a forked child, the holder may be gone.
static FOR_ANY_THREAD: Mutex<Vec<String>> = Mutex::new(Vec::new());
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Starts to listen. The wheel has a copy of `tracing` to itself.
pub(crate) fn listen() {
    // It fails only if the module has been initialized before.
    _ = tracing::subscriber::set_global_default(Listener);
}

/// The messages that wait on this thread.
#[inline]
pub(crate) fn take() -> Vec<String> {
    let mut messages = PENDING.take();
    if HAS_ANY.load(Relaxed)
        && let Some(mut others) = FOR_ANY_THREAD.try_lock()
    {
        HAS_ANY.store(false, Relaxed);
        messages.append(&mut others);
    }
    messages
}

/// [`issue`]s the messages that wait on this thread.
#[inline]
pub(crate) fn issue_pending() -> PyResult<()> {
    let has_any = HAS_ANY.load(Relaxed) || PENDING.with_borrow(|pending| !pending.is_empty());
    if has_any { issue(take()) } else { Ok(()) }
}

/// Makes a warning of each message. It fails if the program has made warnings errors.
#[inline]
pub(crate) fn issue(messages: Vec<String>) -> PyResult<()> {
    messages.iter().try_for_each(|message| callback(|py| warn(py, &in_python(message))))
}

/// Gives a `UsageWarning` at the line that called into the package.
#[cold]
#[pyfunction]
pub(crate) fn warn(py: Python<'_>, message: &str) -> PyResult<()> {
    let (mut frame, mut level) = (py.import("sys")?.call_method0("_getframe")?, 1);
    while !frame.is_none() && is_in_package(&frame)? {
        (frame, level) = (frame.getattr("f_back")?, level + 1);
    }
    py.import("warnings")?.call_method1("warn", (message, py.get_type::<UsageWarning>(), level))?;
    Ok(())
}

fn is_in_package(frame: &Bound<'_, PyAny>) -> PyResult<bool> {
    let module = frame.getattr("f_globals")?.call_method1("get", ("__name__",))?;
    Ok(module.to_string().starts_with("stepwell."))
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "stepwell::usage"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() != "message" {
                return;
            }
            if std::thread::current().name() == Some("stepwell-client") {
                let mut others = FOR_ANY_THREAD.lock();
                others.push(format!("{value:?}"));
                HAS_ANY.store(true, Relaxed);
            } else {
                PENDING.with_borrow_mut(|pending| pending.push(format!("{value:?}")));
            }
        });
    }

    // No span is enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
