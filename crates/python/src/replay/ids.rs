//! Step ids, as they come back from a learner.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use stepwell::batch::{DType, Tensor};
use stepwell::replay::StepId;

use super::Object;
use crate::arguments;
use crate::convert::{to_array, to_tensor};
use crate::error::{Result, with_key};

/// The argument `ids`: a batch's `step_id` in any of its forms, or its `tolist()`.
pub(super) fn step_ids(ids: &Object<'_>) -> Result<Tensor> {
    if ids.is_instance_of::<PyDict>() {
        let message = "`ids`: expected `batch[\"step_id\"]`, got a dict";
        return Err(PyTypeError::new_err(message).into());
    }
    let tensor = to_tensor(ids, None).map_err(|error| with_key(ids.py(), "ids", error))?;
    // A list has lost the width of its words, but not their number.
    match ids.is_instance_of::<PyList>() && tensor.shape().last() == Some(&4) {
        true => arguments::tensor(ids, "ids", DType::U32),
        false => Ok(tensor),
    }
}

/// The axes before each id's own.
pub(super) fn leading_axes(ids: &Tensor) -> &[usize] {
    &ids.shape()[..ids.rank().saturating_sub(1)]
}

/// The ids as `uint64`, and the identity of the replay and the number of the writer in each.
#[pyfunction]
pub(super) fn split_ids<'py>(ids: &Object<'py>) -> Result<[Object<'py>; 3]> {
    let (py, ids) = (ids.py(), StepId::recast(&step_ids(ids)?, DType::U64)?);
    let (steps, shape) = (StepId::from_tensor(&ids)?, leading_axes(&ids));
    let replays = Tensor::from_vec(shape, steps.iter().map(|id| id.replay()).collect())?;
    let writers = Tensor::from_vec(shape, steps.iter().map(|id| id.writer()).collect())?;
    Ok([to_array(py, ids)?, to_array(py, replays)?, to_array(py, writers)?])
}

/// The ids of the same steps in the replay with this identity. Padding stays padding.
#[pyfunction]
pub(super) fn with_identity<'py>(ids: &Object<'py>, identity: u32) -> Result<Object<'py>> {
    let (py, ids) = (ids.py(), StepId::recast(&step_ids(ids)?, DType::U64)?);
    let moved = |id: StepId| {
        let moved = StepId::from_parts(identity, id.writer(), id.index());
        <[u64; 2]>::from(moved.filter(|_| !id.is_padding()).unwrap_or(id))
    };
    let words = StepId::from_tensor(&ids)?.into_iter().flat_map(moved).collect();
    to_array(py, Tensor::from_vec(ids.shape(), words)?)
}
