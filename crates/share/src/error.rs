//! What can go wrong, in a form that crosses from the owner to a client.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. What the replay refuses has the message that it has in the owner's process.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    added: usize,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key is missing or unexpected.
    Key,
    /// An argument has a dtype that cannot be used.
    DType,
    /// A step or an argument does not suit the replay.
    Invalid,
    /// Inside an episode, a step's observation is not the one that the step before led to.
    Discontinuous,
    /// The call's time ran out while it waited.
    Timeout,
    /// The thread's [`Interrupt`](stepwell_streams::Interrupt) was raised while the call waited.
    Interrupted,
    /// The replay has been closed.
    Closed,
    /// The owner has ended or has stopped sharing, or nothing is shared at that path.
    Disconnected,
    /// The two processes belong to different users.
    PermissionDenied,
    /// The system refused memory, in either process.
    OutOfMemory,
    /// A file or a socket could not be used.
    Io,
    /// A selector or a reward function failed in the owner's process.
    Callback,
    /// The other process is of another version of stepwell, or has a bug.
    Protocol,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For an add of many steps that stopped part of the way, how many went in. Otherwise 0.
    pub fn added(&self) -> usize {
        self.added
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), added: 0 }
    }

    pub(crate) fn protocol(reason: impl Display) -> Self {
        Self::new(
            ErrorKind::Protocol,
            format_args!("the other process broke the protocol: {reason}"),
        )
    }

    pub(crate) fn disconnected() -> Self {
        Self::new(
            ErrorKind::Disconnected,
            "the replay's owner has ended, or has stopped sharing it",
        )
    }

    pub(crate) fn out_of_memory(bytes: usize) -> Self {
        Self::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes"))
    }

    pub(crate) fn io<E: Into<io::Error>>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = error.into();
            let kind = match error.kind() {
                io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
                io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
                _ => ErrorKind::Io,
            };
            Self::new(kind, format_args!("cannot {action}: {error}"))
        }
    }

    /// Whether the call only stopped waiting, so that the same call may yet succeed.
    pub(crate) fn gave_up(&self) -> bool {
        matches!(self.kind, ErrorKind::Timeout | ErrorKind::Interrupted)
    }

    /// The same cause, after `added` steps of the call have gone in.
    pub(crate) fn with_added(self, added: usize) -> Self {
        Self { added, ..self }
    }
}

fn kind_of_batch_error(error: &stepwell_batch::Error) -> ErrorKind {
    use stepwell_batch::ErrorKind as Kind;
    match error.kind() {
        Kind::MissingKey | Kind::UnexpectedKey => ErrorKind::Key,
        Kind::DType { .. } | Kind::Unsupported(_) => ErrorKind::DType,
        Kind::TooLarge { .. } => ErrorKind::OutOfMemory,
        _ => ErrorKind::Invalid,
    }
}

impl From<stepwell_batch::Error> for Error {
    fn from(error: stepwell_batch::Error) -> Self {
        Self::new(kind_of_batch_error(&error), error)
    }
}

impl From<stepwell_replay::Error> for Error {
    fn from(error: stepwell_replay::Error) -> Self {
        use stepwell_replay::Error as Cause;
        let kind = match error {
            Cause::Partial { added, error, .. } => return Self::from(*error).with_added(added),
            Cause::Batch(ref error) => kind_of_batch_error(error),
            Cause::Discontinuous { .. } => ErrorKind::Discontinuous,
            Cause::Timeout { .. } => ErrorKind::Timeout,
            Cause::Interrupted => ErrorKind::Interrupted,
            Cause::Closed => ErrorKind::Closed,
            Cause::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            Cause::Io { .. } | Cause::Damaged { .. } | Cause::Checkpoint(_) => ErrorKind::Io,
            Cause::Callback { .. } => ErrorKind::Callback,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

/// For the errors of the owner's samplers, whose streams end when the replay is closed.
impl From<stepwell_streams::Error> for Error {
    fn from(error: stepwell_streams::Error) -> Self {
        use stepwell_streams::Error as Cause;
        if let Some(own) = error.downcast_ref::<stepwell_replay::Error>() {
            return own.clone().into();
        }
        match error {
            Cause::End => stepwell_replay::Error::Closed.into(),
            Cause::Interrupted => Self::new(ErrorKind::Interrupted, error),
            Cause::Timeout(_) => Self::new(ErrorKind::Timeout, error),
            Cause::Batch(error) => error.into(),
            _ => Self::new(ErrorKind::Invalid, error),
        }
    }
}

/// A closed replay ends its samplers' streams. An owner that is gone does not: that is an error, which
/// can be had back with `downcast_ref`.
impl From<Error> for stepwell_streams::Error {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Closed => Self::End,
            ErrorKind::Interrupted => Self::Interrupted,
            ErrorKind::Timeout => Self::Timeout(error.into()),
            _ => Self::other(error),
        }
    }
}
