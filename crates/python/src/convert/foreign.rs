//! Values that NumPy must first make an array of: lists, subclasses and other libraries' tensors.

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};
use stepwell::batch::{DType, Tensor};

use super::array::{from_array, from_numbers};
use crate::error::Result;

type Object<'py> = Bound<'py, PyAny>;

/// The tensor, and whether it was made of Python's own numbers. `wanted` is its column's dtype.
#[cold]
pub(super) fn from_foreign(value: &Object<'_>, wanted: Option<DType>) -> Result<(Tensor, bool)> {
    let py = value.py();
    let tensor = if is_list(value) {
        from_list(value)?
    } else if value.hasattr(intern!(py, "requires_grad"))? {
        let on_host =
            value.call_method0(intern!(py, "detach"))?.call_method0(intern!(py, "cpu"))?;
        from_torch(&on_host, wanted)?
    } else if value.hasattr(intern!(py, "__dlpack__"))?
        && !value.hasattr(intern!(py, "__array__"))?
    {
        from_array(&as_array(&numpy(py)?.call_method1(intern!(py, "from_dlpack"), (value,))?)?)?
    } else {
        from_array(&as_array(value)?)?
    };
    // Only now is it known that no list holds itself.
    refuse_masks(value)?;
    Ok((tensor, is_list(value) && starts_with_number(value.clone())))
}

fn numpy(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "numpy"))
}

fn as_array<'py>(value: &Object<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = value.py();
    Ok(numpy(py)?.call_method1(intern!(py, "asarray"), (value,))?.cast_into()?)
}

fn as_objects<'py>(value: &Object<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
    Ok(numpy(value.py())?.call_method1("asarray", (value, "O"))?.cast_into()?)
}

fn from_torch(tensor: &Object<'_>, wanted: Option<DType>) -> Result<Tensor> {
    let py = tensor.py();
    if tensor.getattr(intern!(py, "dtype"))?.str()? != "torch.bfloat16" {
        return from_array(&as_array(tensor)?);
    }
    // NumPy has no bfloat16 of its own, so a column that this starts is of float32, which holds it.
    let bits = tensor.call_method1("view", (py.import("torch")?.getattr("int16")?,))?;
    let tensor = from_numbers(&as_array(&bits)?, DType::BF16)?;
    Ok(if wanted.is_some() { tensor } else { tensor.cast(DType::F32)? })
}

/// Undoes the two conversions by which NumPy finds one dtype for a list and changes its values.
fn from_list(list: &Object<'_>) -> Result<Tensor> {
    let array = as_array(list)?;
    if array.dtype().kind() == b'U' {
        // It turns numbers among strings into text, and drops trailing NULs.
        return from_array(&as_objects(list)?);
    }
    let tensor = from_array(&array)?;
    let is_past_i64 = |floats: &[f64]| floats.iter().any(|&float| float >= i64::MAX as f64);
    if tensor.as_slice().is_ok_and(is_past_i64) {
        // It turns integers into floats if some need `u64` and others do not.
        let elements = as_objects(list)?.call_method0("ravel")?.extract::<Vec<Object<'_>>>()?;
        if elements.iter().all(|element| element.is_instance_of::<PyInt>()) {
            let integers = elements.iter().map(|element| element.extract::<u64>());
            return Ok(Tensor::from_vec(array.shape(), integers.collect::<PyResult<_>>()?)?);
        }
    }
    Ok(tensor)
}

/// Fails if a masked array hides some of its values: NumPy would hand those over like the others.
fn refuse_masks(value: &Object<'_>) -> PyResult<()> {
    if is_list(value) && !starts_with_number(value.clone()) {
        return value.try_iter()?.try_for_each(|member| refuse_masks(&member?));
    }
    let is_subclass =
        value.is_instance_of::<PyUntypedArray>() && !value.is_exact_instance_of::<PyUntypedArray>();
    if is_subclass
        && value.py().import("numpy.ma")?.call_method1("is_masked", (value,))?.is_truthy()?
    {
        return Err(PyValueError::new_err(
            "expected an array with no masked values: give its `filled(...)`, and its `mask` under \
             a key of its own",
        ));
    }
    Ok(())
}

fn is_list(value: &Object<'_>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

/// Whether nested lists hold Python's numbers, and not arrays, to judge by the first.
fn starts_with_number(mut value: Object<'_>) -> bool {
    while is_list(&value) {
        let Ok(first) = value.get_item(0) else { return true };
        value = first;
    }
    value.is_exact_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>()
}
