//! Any Python value as a tensor.

use numpy::PyUntypedArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use stepwell::batch::{DType, Tensor};

use super::array::{from_array, from_scalar};
use super::cast::{Target, cast};
use super::foreign::from_foreign;
use crate::error::Result;
use crate::lifetime::callback;

/// A contiguous tensor of `value`: an array, a number, a string, lists of those, or another
/// library's tensor. It shares a large array's memory where it can.
#[inline]
pub(crate) fn to_tensor(value: &Bound<'_, PyAny>, target: Option<Target>) -> Result<Tensor> {
    let wanted = target.map(|target| target.dtype);
    let (tensor, weak) = if let Ok(flag) = value.cast_exact::<PyBool>() {
        (flag.is_true().into(), true)
    } else if let Ok(float) = value.cast_exact::<PyFloat>() {
        match (float.value(), wanted) {
            (float, Some(DType::F32)) if (float as f32).is_finite() => {
                ((float as f32).into(), true)
            }
            (float, _) => (float.into(), true),
        }
    } else if let Ok(int) = value.cast_exact::<PyInt>() {
        (from_int(int, wanted)?, true)
    } else if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
        (from_array(array)?, false)
    } else if let Some(scalar) = from_scalar(value)? {
        (scalar, false)
    } else if value.is_instance_of::<PyString>() {
        (value.extract::<String>()?.into(), false)
    } else {
        callback(|_| Ok(from_foreign(value, wanted)?))?
    };
    match target {
        Some(target) if target.dtype != tensor.dtype() => cast(&tensor, weak, target),
        _ => Ok(tensor),
    }
}

#[inline]
fn from_int(int: &Bound<'_, PyInt>, wanted: Option<DType>) -> Result<Tensor> {
    match (int.extract::<i64>(), wanted) {
        (Ok(int), Some(DType::I32)) if int as i32 as i64 == int => Ok((int as i32).into()),
        (Ok(int), Some(DType::F32)) if int.unsigned_abs() <= 1 << 24 => Ok((int as f32).into()),
        (Ok(int), _) => Ok(int.into()),
        (Err(_), _) => int.extract::<u64>().map(Tensor::from).map_err(|_| {
            PyValueError::new_err("expected an integer of at most 64 bits, got a larger one").into()
        }),
    }
}
