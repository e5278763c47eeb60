//! What can go wrong.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A failed call changes nothing, with these exceptions. A sample that fails after its items were
/// chosen, on a spilled file or in a reward function, counts as taken; if that removed the items, or if it
/// was interrupted, the same call made again gives that batch. Under a capacity in bytes, an
/// add may have evicted to make room before it failed. And see [`Io`](Self::Io) and [`Partial`](Self::Partial).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key is missing or unexpected, or has another dtype or shape than the replay's.
    #[error(transparent)]
    Batch(Arc<stepwell_batch::Error>),

    /// A setting, an argument or a key does not suit the replay.
    #[error("`{name}`: expected {expected}, got {got}")]
    #[non_exhaustive]
    Invalid {
        /// The setting, argument or key.
        name: String,
        /// What would have been right.
        expected: String,
        /// What came.
        got: String,
    },

    /// Inside an episode, a step's observation is not the one that the step before led to.
    #[error("`{key}` is not the step before's `next/{key}`: {advice}")]
    #[non_exhaustive]
    Discontinuous {
        /// The observation's key.
        key: String,
        /// What to do about it.
        advice: String,
    },

    /// A step id is from another replay.
    #[error("expected a step id of replay {expected:#010x}, got one of replay {got:#010x}")]
    #[non_exhaustive]
    ForeignId {
        /// This replay's identity.
        expected: u32,
        /// The identity in the id.
        got: u32,
    },

    /// The call's time ran out while it waited.
    #[error("timed out while waiting for {waiting_for}")]
    #[non_exhaustive]
    Timeout {
        /// What did not come.
        waiting_for: &'static str,
    },

    /// The replay has been [closed](crate::Replay::close).
    #[error("the replay is closed")]
    Closed,

    /// The thread's [`Interrupt`](stepwell_streams::Interrupt) was raised while the call waited, or
    /// during a restore or an `append`.
    #[error("the wait was interrupted")]
    Interrupted,

    /// The byte budget cannot hold one item, or an open chunk for each writer.
    #[error("a budget of {budget} bytes is too small: at least {needed} are needed")]
    #[non_exhaustive]
    Budget {
        /// The budget that was set.
        budget: usize,
        /// The least that would do.
        needed: usize,
    },

    /// The system refused memory.
    #[error("cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },

    /// A spilled file could not be written or read. An `update` that fails so may be partly applied.
    #[error("cannot {action} `{}`: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        error: Arc<io::Error>,
    },

    /// An add of many steps stopped part of the way. The first `added` steps are in the replay.
    #[error("added {added} steps, then failed: {error}")]
    #[non_exhaustive]
    Partial {
        /// How many went in.
        added: usize,
        /// Why the next did not.
        error: Box<Error>,
    },

    /// A checkpoint could not be read.
    #[error(transparent)]
    Checkpoint(Arc<stepwell_streams::Error>),

    /// Stored data is not what was written.
    #[error("the stored data is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// What is wrong with it.
        reason: String,
    },

    /// A selector or a reward function failed.
    #[error("{what}: {error}")]
    #[non_exhaustive]
    Callback {
        /// Which of them.
        what: &'static str,
        /// Its error.
        error: Arc<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    #[cold]
    pub(crate) fn invalid(name: impl Display, expected: impl Display, got: impl Display) -> Self {
        Self::Invalid {
            name: name.to_string(),
            expected: expected.to_string(),
            got: got.to_string(),
        }
    }

    /// What to say of the user's code that ended with `panic`.
    pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied());
        format!("it panicked: {}", message.unwrap_or("no message"))
    }

    pub(crate) fn damaged(reason: impl Display) -> Self {
        Self::Damaged { reason: reason.to_string() }
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, path: path.to_owned(), error: Arc::new(error) }
    }

    pub(crate) fn callback(
        what: &'static str,
        error: impl Into<stepwell_streams::BoxError>,
    ) -> Self {
        Self::Callback { what, error: error.into().into() }
    }
}

impl From<stepwell_batch::Error> for Error {
    fn from(error: stepwell_batch::Error) -> Self {
        Self::Batch(Arc::new(error))
    }
}

/// A timeout and an interrupt keep their kind, and a replay's own error comes back as it was.
impl From<stepwell_streams::Error> for Error {
    fn from(error: stepwell_streams::Error) -> Self {
        match (error.downcast_ref::<Self>(), &error) {
            (Some(own), _) => own.clone(),
            (None, stepwell_streams::Error::Interrupted) => Self::Interrupted,
            (None, stepwell_streams::Error::Timeout(_)) => {
                Self::Timeout { waiting_for: "a stream" }
            }
            (None, _) => Self::Checkpoint(Arc::new(error)),
        }
    }
}

/// A closed replay ends its samplers' streams, and a timeout and an interrupt keep their kind. A timeout
/// and all other errors can be had back with `downcast_ref`.
impl From<Error> for stepwell_streams::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Closed => Self::End,
            Error::Interrupted => Self::Interrupted,
            Error::Timeout { .. } => Self::Timeout(error.into()),
            other => Self::other(other),
        }
    }
}

/// Fails with [`Error::Invalid`] unless `holds`.
pub(crate) fn require(
    holds: bool,
    name: impl Display,
    expected: impl Display,
    got: impl Display,
) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(name, expected, got)) }
}
