//! The caller's arrays as a batch to gather into.
#![allow(unsafe_code)]

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyEllipsis;
use stepwell::batch::{Batch, DType, Tensor};

use super::array::{addresses, dtype_from_numpy, over_array, to_array};
use crate::error::{Result, with_key};

/// A path, an array, and whether the array's 16-bit integers stand for bfloat16.
pub(crate) type Leaf<'py> = (String, Bound<'py, PyUntypedArray>, bool);

/// Runs `fill` on a batch over the memory of `leaves`. Strings, which are objects, are copied after.
pub(crate) fn fill_in_place(
    leaves: &[Leaf<'_>],
    fill: impl FnOnce(&mut Batch) -> Result<()>,
) -> Result<()> {
    let dtypes = leaves.iter().map(|leaf| dtype(leaf).map_err(|error| named(leaf, error)));
    let dtypes = dtypes.collect::<Result<Vec<_>>>()?;
    refuse_overlaps(leaves)?;
    let mut tensors = Vec::new();
    for ((path, array, _), &dtype) in leaves.iter().zip(&dtypes) {
        let tensor = match dtype {
            DType::Str => Tensor::zeros(dtype, array.shape())?,
            // SAFETY: `dtype` has found the array writable and contiguous, and no other overlaps it.
            _ => unsafe { over_array(array, dtype) }?,
        };
        tensors.push((path.clone(), tensor));
    }
    let mut batch = Batch::from_pairs(tensors)?;
    fill(&mut batch)?;
    for ((path, array, _), _) in leaves.iter().zip(dtypes).filter(|(_, own)| *own == DType::Str) {
        let py = array.py();
        array.set_item(PyEllipsis::get(py), to_array(py, batch.remove(path)?)?)?;
    }
    Ok(())
}

/// Fails unless the array can be written as one run of bytes.
fn dtype((_, array, is_bfloat16): &Leaf<'_>) -> PyResult<DType> {
    let descriptor = array.dtype();
    let dtype = if *is_bfloat16 { DType::BF16 } else { dtype_from_numpy(&descriptor)? };
    if dtype == DType::Str && descriptor.kind() == b'U' {
        let message = format!("expected objects, got dtype {descriptor}, which would cut strings");
        return Err(PyTypeError::new_err(message));
    } else if descriptor.is_native_byteorder() == Some(false) {
        let message = format!("expected this machine's byte order, got dtype {descriptor}");
        return Err(PyTypeError::new_err(message));
    }
    let flags = array.getattr("flags")?;
    for flag in ["writeable", "c_contiguous", "aligned"] {
        if !flags.getattr(flag)?.is_truthy()? {
            return Err(PyValueError::new_err(format!("expected an array that is {flag}")));
        }
    }
    Ok(dtype)
}

fn named((path, array, _): &Leaf<'_>, error: PyErr) -> crate::error::Error {
    with_key(array.py(), &format!("{path}` in `out"), error.into())
}

fn refuse_overlaps(leaves: &[Leaf<'_>]) -> PyResult<()> {
    let ranges = leaves.iter().map(|(path, array, _)| (addresses(array), path));
    let mut ranges = Vec::from_iter(ranges.filter(|(range, _)| !range.is_empty()));
    ranges.sort_by_key(|(range, _)| range.start);
    match ranges.array_windows().find(|[(first, _), (second, _)]| second.start < first.end) {
        None => Ok(()),
        Some([(_, first), (_, second)]) => Err(PyValueError::new_err(format!(
            "`out`: expected arrays of their own, but `{first}` and `{second}` share memory"
        ))),
    }
}
