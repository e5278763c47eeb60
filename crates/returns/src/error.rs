//! The error type, and the checks that several functions share.

use ndarray::Axis;

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An array's shape does not fit the others.
    #[error("`{argument}`: expected shape {expected:?}, got {got:?}")]
    #[non_exhaustive]
    Shape {
        /// The argument's name.
        argument: &'static str,
        /// The shape that the other arguments call for.
        expected: Vec<usize>,
        /// The shape that it has.
        got: Vec<usize>,
    },
    /// The arrays do not have the axis that was given as time.
    #[error("`time`: expected an axis below {ndim}, got Axis({axis})")]
    #[non_exhaustive]
    Axis {
        /// The axis asked for.
        axis: usize,
        /// How many axes the arrays have.
        ndim: usize,
    },
    /// A number is NaN or outside its range.
    #[error("`{argument}`: expected {expected}, got {got}")]
    #[non_exhaustive]
    Range {
        /// The argument's name.
        argument: &'static str,
        /// Its range, in words.
        expected: &'static str,
        /// The first number that is outside it.
        got: f64,
    },
    /// The final values given to [`bootstrap`](crate::bootstrap) do not match the episodes' ends.
    #[error("`final_values`: step {step} of environment {env} {problem}")]
    #[non_exhaustive]
    FinalValue {
        /// The step's index in the rollout.
        step: usize,
        /// The environment's index.
        env: usize,
        /// What is wrong there.
        problem: &'static str,
    },
    /// There is not enough memory for a new result.
    #[error("no memory for a result of shape {shape:?}: give fewer sequences in each call")]
    #[non_exhaustive]
    OutOfMemory {
        /// The result's shape.
        shape: Vec<usize>,
    },
    /// There is no CUDA driver, or no such device.
    #[error("no CUDA device {ordinal}: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// The device asked for.
        ordinal: usize,
        /// What is missing.
        reason: String,
    },
    /// A buffer is on another device than the stream.
    #[error("`{argument}`: expected memory of CUDA device {expected}, got that of device {got}")]
    #[non_exhaustive]
    OtherDevice {
        /// The argument's name.
        argument: &'static str,
        /// The stream's device.
        expected: usize,
        /// The buffer's device.
        got: usize,
    },
    /// The CUDA driver refused a call.
    #[error("CUDA cannot {action}: {code}")]
    #[non_exhaustive]
    Cuda {
        /// What was asked of it.
        action: &'static str,
        /// The name of its error.
        code: String,
    },
}

pub(crate) fn check_shape(argument: &'static str, expected: &[usize], got: &[usize]) -> Result<()> {
    if expected == got {
        return Ok(());
    }
    Err(Error::Shape { argument, expected: expected.to_vec(), got: got.to_vec() })
}

pub(crate) fn check_axis(Axis(axis): Axis, ndim: usize) -> Result<()> {
    if axis < ndim { Ok(()) } else { Err(Error::Axis { axis, ndim }) }
}

pub(crate) fn check_unit(argument: &'static str, got: f64) -> Result<()> {
    if (0.0..=1.0).contains(&got) {
        return Ok(());
    }
    Err(Error::Range { argument, expected: "a number from 0 to 1", got })
}

pub(crate) fn check_not_negative(argument: &'static str, got: f64) -> Result<()> {
    if got >= 0.0 {
        return Ok(());
    }
    Err(Error::Range { argument, expected: "a number of at least 0", got })
}
