//! The crates' errors as Python's usual exceptions, with their messages.

use std::io;

use pyo3::exceptions::{
    PyBlockingIOError, PyIndexError, PyInterruptedError, PyKeyError, PyMemoryError, PyOSError,
    PyRuntimeError, PyStopIteration, PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use stepwell::{batch, dreamer, replay, returns, streams};

pyo3::create_exception!(
    stepwell,
    ClosedError,
    PyRuntimeError,
    "The replay, the writer or the directory of checkpoints has been closed."
);

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure. It can be made without the GIL, and becomes an exception on its way out.
#[derive(Debug)]
pub(crate) enum Error {
    Batch(batch::Error),
    Streams(Box<streams::Error>),
    Replay(Box<replay::Error>),
    Python(Box<PyErr>),
}

impl Error {
    /// Whether a wait gave up because of the thread's `Interrupt`, having changed nothing.
    pub(crate) fn is_interrupted(&self) -> bool {
        match self {
            Self::Streams(error) => matches!(**error, streams::Error::Interrupted),
            Self::Replay(error) => matches!(**error, replay::Error::Interrupted),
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
        // `lambda` is a keyword in Python.
        let message = error.to_string().replacen("`lambda`", "`lam`", 1);
        match error {
            returns::Error::NoDevice { .. } | returns::Error::Cuda { .. } => {
                PyRuntimeError::new_err(message).into()
            }
            _ => PyValueError::new_err(message).into(),
        }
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
            Error::Streams(error) => of_streams(&error, error.to_string()),
            Error::Replay(error) => of_replay(&error, error.to_string()),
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

/// The exception for an error that was passed along. One that a Python callback raised is itself.
pub(crate) fn of_any(error: &(dyn std::error::Error + 'static), message: String) -> PyErr {
    if let Some(error) = error.downcast_ref::<PyErr>() {
        Python::attach(|py| error.clone_ref(py))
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

/// An `OSError` of the subclass that Python itself would raise, with `errno` where there is one.
pub(crate) fn of_io(error: &io::Error, message: String) -> PyErr {
    match error.raw_os_error() {
        Some(errno) if cfg!(unix) => PyOSError::new_err((errno, message)),
        _ => io::Error::new(error.kind(), message).into(),
    }
}
