//! Which values are branches of a step's tree of keys, and not its leaves.

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyFloat, PyInt, PyMapping, PyTuple};
use stepwell::batch::MAX_DEPTH;

use crate::lifetime::callback;

/// The members of a mapping, or of a tuple that holds arrays or mappings. `None` for a leaf.
#[pyfunction]
pub(crate) fn members<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDict>>> {
    match value.is_instance_of::<PyTuple>() && !is_tuple_of_arrays(value) {
        true => Ok(None),
        false => as_dict(value),
    }
}

/// `value` if it is a dict, or a copy if it is another mapping, such as a `TensorDict`, or any tuple,
/// whose members are named by number.
#[inline]
pub(super) fn as_dict<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDict>>> {
    if let Ok(dict) = value.cast::<PyDict>() {
        return Ok(Some(dict.clone()));
    } else if let Ok(tuple) = value.cast::<PyTuple>() {
        let members = tuple.iter().enumerate().map(|(at, member)| (at.to_string(), member));
        return members.into_py_dict(value.py()).map(Some);
    }
    callback(|_| {
        let mapping = value.cast::<PyMapping>().ok();
        mapping.map(|mapping| PyDict::from_sequence(mapping.items()?.as_any())).transpose()
    })
}

/// Whether `value` is a tuple with an array of any library or a mapping in it, as a `Tuple` space or
/// an LSTM gives. Stacked, its members could pass for a vector environment's rows.
#[inline]
pub(super) fn is_tuple_of_arrays(value: &Bound<'_, PyAny>) -> bool {
    holds_array(value, 0)
}

#[inline]
fn holds_array(value: &Bound<'_, PyAny>, depth: usize) -> bool {
    let Ok(tuple) = value.cast::<PyTuple>() else { return false };
    tuple.iter().any(|member| {
        is_array_or_mapping(&member) || (depth < MAX_DEPTH && holds_array(&member, depth + 1))
    })
}

fn is_array_or_mapping(value: &Bound<'_, PyAny>) -> bool {
    if value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>() {
        return false;
    } else if value.is_instance_of::<PyUntypedArray>() || value.is_instance_of::<PyDict>() {
        return true;
    }
    // Another library's scalars count as numbers, like NumPy's.
    let is_array = match value.getattr(intern!(value.py(), "ndim")) {
        Ok(axes) => axes.extract::<usize>().map(|axes| axes > 0),
        Err(_) => value.hasattr(intern!(value.py(), "__dlpack__")),
    };
    is_array.unwrap_or(false) || value.cast::<PyMapping>().is_ok()
}
