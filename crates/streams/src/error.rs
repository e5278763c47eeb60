//! The crate's one error type.

use std::any::Any;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use stepwell_batch::ErrorKind;

/// The result of this crate's fallible functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of any type, as closures and parts give them.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a stream gave no item, or a checkpoint could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The stream has no more items.
    #[error("the stream has ended")]
    End,

    /// A wait was cut short by an [`Interrupt`](crate::Interrupt). The stream can be used again.
    #[error("the wait for an item was interrupted")]
    Interrupted,

    /// A wait ran out of time: a sampler's own, or that of [`with_timeout`](crate::with_timeout).
    /// The stream can be used again.
    #[error(transparent)]
    Timeout(BoxError),

    /// A source, a closure or a part failed with an error of its own, which is kept whole.
    #[error(transparent)]
    Other(BoxError),

    /// Code that ran on a background thread panicked.
    #[error("a background thread panicked: {message}")]
    #[non_exhaustive]
    Panic {
        /// What the panic said.
        message: String,
    },

    /// A setting, a name or an item cannot be used.
    #[error("{name}: expected {expected}, got {got}")]
    #[non_exhaustive]
    Invalid {
        /// The stage and the setting or key.
        name: String,
        /// What would have been valid.
        expected: String,
        /// What came.
        got: String,
    },

    /// A state was saved by a pipeline of another shape.
    #[error("the state does not fit the stream at `{at}`: expected {expected}, got {got}")]
    #[non_exhaustive]
    State {
        /// The way from the outermost stage to the difference.
        at: String,
        /// What the stream has there.
        expected: String,
        /// What the state has there.
        got: String,
    },

    /// An operation on a batch failed.
    #[error(transparent)]
    Batch(#[from] stepwell_batch::Error),

    /// The file system refused an operation.
    #[error("cannot {action} `{}`: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's answer.
        error: io::Error,
    },

    /// A file of a checkpoint is missing, truncated or altered.
    #[error("`{}` is damaged: {reason}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A checkpoint was written by a later version of stepwell.
    #[error(
        "`{}` has checkpoint format version {found}, and this stepwell reads up to version {supported}",
        path.display()
    )]
    #[non_exhaustive]
    Version {
        /// The manifest, or a part's own file.
        path: PathBuf,
        /// The version that it declares.
        found: u32,
        /// The latest version that this build reads.
        supported: u32,
    },

    /// Another [`Checkpoints`](crate::Checkpoints), in this process or another, has the directory.
    #[error(
        "`{}` is locked by another writer of checkpoints{}",
        path.display(),
        owner.as_ref().map_or(String::new(), |owner| format!(" ({owner})"))
    )]
    #[non_exhaustive]
    Locked {
        /// The directory.
        path: PathBuf,
        /// The other writer's process and host, if they are known.
        owner: Option<String>,
    },

    /// A value could not be serialized, or not be read back as the type asked for.
    #[error("`{name}`: {reason}")]
    #[non_exhaustive]
    Serde {
        /// The value's name.
        name: String,
        /// The serializer's message.
        reason: String,
    },

    /// A save failed after its [`Saving`](crate::Saving) had been dropped, so nobody has been told.
    #[error("the earlier save of step {step} failed: {error}")]
    #[non_exhaustive]
    EarlierSave {
        /// The step that it was to save.
        step: u64,
        /// Why it failed.
        error: Box<Error>,
    },
}

impl Error {
    /// Wraps another error as [`Error::Other`]. One of this crate's own passes through as it is.
    pub fn other(error: impl Into<BoxError>) -> Self {
        error.into().downcast().map_or_else(Self::Other, |own| *own)
    }

    /// The error inside an [`Error::Other`] or an [`Error::Timeout`], if it has the type `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Other(error) | Self::Timeout(error) => error.downcast_ref(),
            _ => None,
        }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Batch(error) if matches!(error.kind(), ErrorKind::TooLarge { .. }))
    }

    pub(crate) fn invalid(
        name: impl ToString,
        expected: impl ToString,
        got: impl ToString,
    ) -> Self {
        Self::Invalid {
            name: name.to_string(),
            expected: expected.to_string(),
            got: got.to_string(),
        }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, path: path.to_owned(), error }
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn locked(path: &Path, owner: Option<String>) -> Self {
        Self::Locked { path: path.to_owned(), owner }
    }

    pub(crate) fn serde(name: &str, reason: impl ToString) -> Self {
        Self::Serde { name: name.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn panic(payload: Box<dyn Any + Send>) -> Self {
        let message = match payload.downcast::<String>() {
            Ok(message) => *message,
            Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string(),
        };
        Self::Panic { message }
    }
}

/// Runs `work` and turns a panic into an error, so that it can cross to another thread.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::panic(payload)))
}
