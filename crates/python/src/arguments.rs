//! Arguments as Rust's values, with errors that name them.

use std::time::Duration;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use stepwell::batch::{DType, Tensor};

use crate::convert::{Target, dtype_from_numpy, to_array, to_tensor};
use crate::error::{Result, with_key};

type Object<'py> = Bound<'py, PyAny>;

/// The argument `name` as any type.
#[inline]
pub(crate) fn named<'py, T: FromPyObjectOwned<'py>>(value: &Object<'py>, name: &str) -> Result<T> {
    value.extract().map_err(|error: T::Error| with_key(value.py(), name, error.into().into()))
}

/// The argument `name` as a tensor of `dtype`, into which any numbers that fit are cast.
pub(crate) fn tensor(value: &Object<'_>, name: &str, dtype: DType) -> Result<Tensor> {
    let tensor = to_tensor(value, Some(Target { dtype, declared: true }));
    tensor.map_err(|error| with_key(value.py(), name, error))
}

/// [`tensor`], for the package's Python code.
#[pyfunction]
pub(crate) fn cast<'py>(
    value: &Object<'py>,
    name: &str,
    dtype: &Bound<'py, PyArrayDescr>,
) -> Result<Object<'py>> {
    to_array(value.py(), tensor(value, name, dtype_from_numpy(dtype)?)?)
}

/// The argument `name` as a whole number of 0 or more, which may be written as `1e6`.
#[inline]
pub(crate) fn whole<T: TryFrom<u64>>(value: &Object<'_>, name: &str) -> PyResult<T> {
    let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..u64::MAX as f64).contains(float);
    let float = || value.extract::<f64>().ok();
    let number = value.extract::<u64>().ok().or_else(|| Some(float().filter(is_whole)? as u64));
    number.and_then(|number| T::try_from(number).ok()).ok_or_else(|| {
        let bits = 8 * size_of::<T>();
        let message =
            format!("`{name}`: expected a whole number from 0 to 2**{bits} - 1, got {value:?}");
        match float() {
            Some(_) => PyValueError::new_err(message),
            None => PyTypeError::new_err(message),
        }
    })
}

/// [`whole`], for the package's Python code.
#[pyfunction]
pub(crate) fn whole_number(value: &Object<'_>, name: &str) -> PyResult<u64> {
    whole(value, name)
}

/// The argument `timeout`.
#[derive(Clone, Copy)]
pub(crate) struct Timeout(pub(crate) Option<Duration>);

impl Timeout {
    pub(crate) const NONE: Self = Self(None);
}

impl FromPyObject<'_, '_> for Timeout {
    type Error = PyErr;

    #[inline]
    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        seconds(named(&value, "timeout")?).map(Self)
    }
}

/// A time limit. `None` and infinity are no limit.
#[inline]
pub(crate) fn seconds(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    match timeout {
        None => Ok(None),
        Some(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        Some(seconds) => Err(PyValueError::new_err(format!(
            "`timeout`: expected 0 or more seconds, got {seconds}"
        ))),
    }
}
