//! The crate's error type.

use std::{fmt, io};

use crate::{DType, MAX_DEPTH, MAX_RANK};

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and at which key.
///
/// ```
/// use stepwell_batch::{ErrorKind, batch};
///
/// let step = batch! { "obs" => { "x" => 1.0f32 } };
/// let error = step.scalar::<i64>("obs/x").unwrap_err();
/// assert_eq!(error.to_string(), "`obs/x`: expected dtype i64, got f32");
/// assert_eq!(error.key(), Some("obs/x"));
/// assert!(matches!(error.kind(), ErrorKind::DType { .. }));
/// ```
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    key: Option<String>,
    kind: ErrorKind,
}

/// The cause of an [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The key is absent.
    #[error("the key is missing")]
    MissingKey,
    /// The key is present where the structure has no place for it.
    #[error("the key is not expected")]
    UnexpectedKey,
    /// Two entries would have the same path.
    #[error("the key occurs twice")]
    DuplicateKey,
    /// The path is empty, or has an empty part, as in `a//b`.
    #[error("expected a path of non-empty names joined by `/`")]
    InvalidKey,
    /// The path names a child batch where a tensor is needed.
    #[error("expected a tensor, got a child batch")]
    NotATensor,
    /// The path names a tensor where a child batch is needed.
    #[error("expected a child batch, got a tensor")]
    NotABatch,
    /// The elements have another type.
    #[error("expected dtype {expected}, got {got}")]
    DType {
        /// The dtype needed.
        expected: DType,
        /// The dtype found.
        got: DType,
    },
    /// The tensor has another shape.
    #[error("expected shape {expected:?}, got {got:?}")]
    Shape {
        /// The shape needed.
        expected: Vec<usize>,
        /// The shape found.
        got: Vec<usize>,
    },
    /// The tensor has another number of axes.
    #[error("expected rank {expected}, got shape {got:?}")]
    Rank {
        /// The number of axes needed.
        expected: usize,
        /// The shape found.
        got: Vec<usize>,
    },
    /// The tensor lacks the axis. A scalar has none.
    #[error("expected a tensor with an axis {axis}, got shape {shape:?}")]
    Axis {
        /// The axis asked for.
        axis: usize,
        /// The shape found.
        shape: Vec<usize>,
    },
    /// An index lies outside its axis.
    #[error("index {index} is out of range for an axis of length {len}")]
    OutOfRange {
        /// The index given.
        index: i128,
        /// The length of the axis.
        len: usize,
    },
    /// There are too many or too few of something.
    #[error("expected {expected} {unit}, got {got}")]
    Length {
        /// What is counted, such as `"bytes"`.
        unit: &'static str,
        /// The number needed.
        expected: usize,
        /// The number found.
        got: usize,
    },
    /// A slice was asked of a tensor whose elements are not adjacent and in order.
    #[error("the tensor is strided: take a view, or call `to_contiguous` first")]
    NotContiguous,
    /// The path has more than [`MAX_DEPTH`] parts.
    #[error("expected at most {MAX_DEPTH} levels of nesting")]
    TooDeep,
    /// The shape has more than [`MAX_RANK`] axes.
    #[error("expected at most {MAX_RANK} axes")]
    TooManyAxes,
    /// A tensor of this size cannot be addressed or allocated.
    #[error("a tensor of shape {shape:?} does not fit in memory")]
    TooLarge {
        /// The shape asked for.
        shape: Vec<usize>,
    },
    /// An argument or an encoding is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The input is well formed, but has no equivalent on the other side.
    #[error("{0}")]
    Unsupported(String),
    /// Reading or writing failed.
    #[error("{0}")]
    Io(io::Error),
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The path of the entry at fault, if there is one.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// Names the entry at fault, unless the error names one already.
    #[cold]
    #[must_use]
    pub fn at(mut self, key: &str) -> Self {
        self.0.key.get_or_insert_with(|| key.to_owned());
        self
    }

    #[cold]
    pub(crate) fn dtype(expected: DType, got: DType) -> Self {
        ErrorKind::DType { expected, got }.into()
    }

    #[cold]
    pub(crate) fn shape(expected: &[usize], got: &[usize]) -> Self {
        let (expected, got) = (expected.to_vec(), got.to_vec());
        ErrorKind::Shape { expected, got }.into()
    }

    #[cold]
    pub(crate) fn rank(expected: usize, got: &[usize]) -> Self {
        let got = got.to_vec();
        ErrorKind::Rank { expected, got }.into()
    }

    #[cold]
    pub(crate) fn axis(axis: usize, shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        ErrorKind::Axis { axis, shape }.into()
    }

    #[cold]
    pub(crate) fn out_of_range(index: i128, len: usize) -> Self {
        ErrorKind::OutOfRange { index, len }.into()
    }

    #[cold]
    pub(crate) fn length(unit: &'static str, expected: usize, got: usize) -> Self {
        ErrorKind::Length { unit, expected, got }.into()
    }

    #[cold]
    pub(crate) fn too_large(shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        ErrorKind::TooLarge { shape }.into()
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        ErrorKind::Invalid(message.to_string()).into()
    }

    #[cold]
    pub(crate) fn strings_as_bytes() -> Self {
        Self::unsupported("strings have no form as raw bytes")
    }

    #[cold]
    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        ErrorKind::Unsupported(message.to_string()).into()
    }
}

impl ErrorKind {
    #[cold]
    pub(crate) fn at(self, key: &str) -> Error {
        Error::from(self).at(key)
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(Details { key: None, kind }))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        ErrorKind::Io(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => write!(f, "`{key}`: {}", self.kind()),
            None => self.kind().fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// Names the key in the error of a `Result`.
pub(crate) trait AtKey {
    fn at(self, key: &str) -> Self;
}

impl<T> AtKey for Result<T> {
    #[inline]
    fn at(self, key: &str) -> Self {
        self.map_err(|error| error.at(key))
    }
}
