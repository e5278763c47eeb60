//! The crates' errors as Python's usual exceptions, with their messages.

use std::collections::TryReserveError;
use std::io;

use pyo3::exceptions::{
    PyBlockingIOError, PyIndexError, PyInterruptedError, PyKeyError, PyMemoryError, PyOSError,
    PyOverflowError, PyRuntimeError, PyStopIteration, PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
#[cfg(target_os = "linux")]
use stepwell::share;
use stepwell::{batch, dreamer, replay, returns, streams};

use crate::wording::in_python;

pyo3::create_exception!(
    stepwell,
    ClosedError,
    PyRuntimeError,
    "The replay, the writer or the directory of checkpoints has been closed."
);

pyo3::create_exception!(
    stepwell,
    DiscontinuityError,
    PyValueError,
    "Inside an episode, a step's observation is not the one that the step before led to."
);

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure. It can be made without the GIL, and becomes an exception on its way out.
#[derive(Debug)]
pub(crate) enum Error {
    Batch(batch::Error),
    Streams(Box<streams::Error>),
    Replay(Box<replay::Error>),
    #[cfg(target_os = "linux")]
    Share(Box<share::Error>),
    Python(Box<PyErr>),
}

impl Error {
    /// Whether a wait gave up because of the thread's `Interrupt`, having changed nothing.
    pub(crate) fn is_interrupted(&self) -> bool {
        match self {
            Self::Streams(error) => matches!(**error, streams::Error::Interrupted),
            Self::Replay(error) => matches!(**error, replay::Error::Interrupted),
            #[cfg(target_os = "linux")]
            Self::Share(error) => error.kind() == share::ErrorKind::Interrupted,
            _ => false,
        }
    }
}

impl From<batch::Error> for Error {
    fn from(error: batch::Error) -> Self {
        Self::Batch(error)
    }
}

impl From<streams::Error> for Error {
    fn from(error: streams::Error) -> Self {
        Self::Streams(error.into())
    }
}

impl From<replay::Error> for Error {
    fn from(error: replay::Error) -> Self {
        Self::Replay(error.into())
    }
}

#[cfg(target_os = "linux")]
impl From<share::Error> for Error {
    fn from(error: share::Error) -> Self {
        Self::Share(error.into())
    }
}

impl From<dreamer::Error> for Error {
    fn from(error: dreamer::Error) -> Self {
        let message = error.to_string();
        match error {
            dreamer::Error::Batch(error) => error.into(),
            dreamer::Error::Replay(error) => error.into(),
            dreamer::Error::Io { error, .. } => of_io(&error, message).into(),
            _ => PyValueError::new_err(message).into(),
        }
    }
}

impl From<returns::Error> for Error {
    fn from(error: returns::Error) -> Self {
        let message = in_python(&error.to_string());
        match error {
            returns::Error::NoDevice { .. } | returns::Error::Cuda { .. } => {
                PyRuntimeError::new_err(message).into()
            }
            returns::Error::OutOfMemory { .. } => PyMemoryError::new_err(message).into(),
            _ => PyValueError::new_err(message).into(),
        }
    }
}

impl From<TryReserveError> for Error {
    fn from(error: TryReserveError) -> Self {
        PyMemoryError::new_err(error.to_string()).into()
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error.into())
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Batch(error) => of_batch(&error, error.to_string()),
            Error::Streams(error) => of_streams(&error, in_python(&error.to_string())),
            Error::Replay(error) => of_replay(&error, in_python(&error.to_string())),
            #[cfg(target_os = "linux")]
            Error::Share(error) => of_share(&error, in_python(&error.to_string())),
            Error::Python(error) => *error,
        }
    }
}

fn of_batch(error: &batch::Error, message: String) -> PyErr {
    use batch::ErrorKind::*;
    match error.kind() {
        MissingKey | UnexpectedKey => PyKeyError::new_err(message),
        DType { .. } | Unsupported(_) => PyTypeError::new_err(message),
        OutOfRange { .. } => PyIndexError::new_err(message),
        TooLarge { .. } => PyMemoryError::new_err(message),
        Io(error) => of_io(error, message),
        _ => PyValueError::new_err(message),
    }
}

fn of_streams(error: &streams::Error, message: String) -> PyErr {
    use streams::Error::*;
    match error {
        End => PyStopIteration::new_err(message),
        Interrupted => PyInterruptedError::new_err(message),
        Timeout(_) => PyTimeoutError::new_err(message),
        Other(error) => of_any(&**error, message),
        Panic { .. } => PyRuntimeError::new_err(message),
        Batch(error) => of_batch(error, message),
        Io { error, .. } => of_io(error, message),
        Damaged { .. } => PyOSError::new_err(message),
        Locked { .. } => PyBlockingIOError::new_err(message),
        EarlierSave { error, .. } => of_streams(error, message),
        _ => PyValueError::new_err(message),
    }
}

fn of_replay(error: &replay::Error, message: String) -> PyErr {
    use replay::Error::*;
    match error {
        Batch(error) => of_batch(error, message),
        Timeout { .. } => PyTimeoutError::new_err(message),
        Invalid { name, .. } if name == "position" => PyIndexError::new_err(message),
        Discontinuous { .. } => DiscontinuityError::new_err(message),
        Closed => ClosedError::new_err(message),
        Interrupted => PyInterruptedError::new_err(message),
        OutOfMemory { .. } => PyMemoryError::new_err(message),
        Io { error, .. } => of_io(error, message),
        Partial { error, .. } => of_replay(error, message),
        Checkpoint(error) => of_streams(error, message),
        Damaged { .. } => PyOSError::new_err(message),
        Callback { error, .. } => of_any(&**error, message),
        _ => PyValueError::new_err(message),
    }
}

#[cfg(target_os = "linux")]
fn of_share(error: &share::Error, message: String) -> PyErr {
    use share::ErrorKind::*;
    match error.kind() {
        Key => PyKeyError::new_err(message),
        DType => PyTypeError::new_err(message),
        Discontinuous => DiscontinuityError::new_err(message),
        Timeout => PyTimeoutError::new_err(message),
        Interrupted => PyInterruptedError::new_err(message),
        Closed | Disconnected => ClosedError::new_err(message),
        PermissionDenied => pyo3::exceptions::PyPermissionError::new_err(message),
        OutOfMemory => PyMemoryError::new_err(message),
        Io => PyOSError::new_err(message),
        Callback | Protocol => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The exception for an error that was passed along. One that a Python callback raised is itself.
pub(crate) fn of_any(error: &(dyn std::error::Error + 'static), message: String) -> PyErr {
    #[cfg(target_os = "linux")]
    if let Some(error) = error.downcast_ref() {
        return of_share(error, message);
    }
    if let Some(error) = error.downcast_ref::<PyErr>() {
        Python::attach(|py| passed_on(py, error.clone_ref(py)))
    } else if let Some(error) = error.downcast_ref() {
        of_replay(error, message)
    } else if let Some(error) = error.downcast_ref() {
        of_streams(error, message)
    } else if let Some(error) = error.downcast_ref() {
        of_batch(error, message)
    } else if let Some(error) = error.downcast_ref() {
        of_io(error, message)
    } else {
        PyValueError::new_err(message)
    }
}

/// A callback's exception. As out of a generator, `StopIteration` must not look like the data's end.
fn passed_on(py: Python<'_>, error: PyErr) -> PyErr {
    if !error.is_instance_of::<PyStopIteration>(py) {
        return error;
    }
    let wrapped = PyRuntimeError::new_err("a function that you gave raised StopIteration");
    wrapped.set_cause(py, Some(error));
    wrapped
}

/// An `OSError` of the subclass that Python itself would raise, with `errno` where there is one.
pub(crate) fn of_io(error: &io::Error, message: String) -> PyErr {
    match error.raw_os_error() {
        Some(errno) if cfg!(unix) => PyOSError::new_err((errno, message)),
        _ => io::Error::new(error.kind(), message).into(),
    }
}

/// Puts `key` before the message of an error about a value.
#[cold]
pub(crate) fn with_key(py: Python<'_>, key: &str, error: Error) -> Error {
    let error = PyErr::from(error);
    let message = format!("`{key}`: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message).into()
    } else if error.is_instance_of::<PyValueError>(py)
        || error.is_instance_of::<PyOverflowError>(py)
    {
        PyValueError::new_err(message).into()
    } else {
        error.into()
    }
}
