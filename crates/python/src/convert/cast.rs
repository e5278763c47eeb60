//! Which values may go into a column of another dtype.

use pyo3::exceptions::PyTypeError;
use stepwell::batch::{DType, Tensor};

use crate::error::Result;

/// The column that a value is for.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) dtype: DType,
    /// Whether the user gave the dtype, and so asked for the cast.
    pub(crate) declared: bool,
}

/// Casts `tensor` for `target`. `weak` says that it was made of Python's numbers, which have no
/// width of their own.
///
/// A cast that keeps every value of the dtype is always made. With a declared dtype or weak numbers,
/// floats round, and integers go where their value fits. Only a declared dtype takes whole floats as
/// integers, and rounds integers to floats.
#[cold]
pub(super) fn cast(tensor: &Tensor, weak: bool, target: Target) -> Result<Tensor> {
    let (from, to) = (tensor.dtype(), target.dtype);
    let advice = if from == DType::Str || to == DType::Str {
        ""
    } else if target.declared || (weak && from.is_float() && to.is_float()) {
        return Ok(tensor.cast_rounding(to)?);
    } else if to.holds(from) || (weak && !from.is_float()) {
        return Ok(tensor.cast_exact(to)?);
    } else {
        ": cast it, or declare the dtype in `spec`"
    };
    Err(PyTypeError::new_err(format!("expected dtype {to}, got {from}{advice}")).into())
}
