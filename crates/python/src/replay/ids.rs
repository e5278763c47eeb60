//! Step ids, as they come back from a learner.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use stepwell::batch::{DType, Tensor};
use stepwell::replay::StepId;

use crate::convert::{Target, to_array, to_tensor};
use crate::error::{Result, with_key};

type Object<'py> = Bound<'py, PyAny>;

/// The argument `ids`: a batch's `step_id`, or its `tolist()`.
pub(super) fn step_ids(ids: &Object<'_>) -> Result<Tensor> {
    let is_list = ids.is_instance_of::<PyList>() || ids.is_instance_of::<PyTuple>();
    let target = is_list.then_some(Target { dtype: DType::U64, declared: false });
    let tensor = to_tensor(ids, target).map_err(|error| with_key(ids.py(), "ids", error))?;
    if matches!(tensor.dtype(), DType::U32 | DType::I32) && tensor.shape().last() == Some(&2) {
        return Err(PyValueError::new_err(format!(
            "`ids`: expected step ids, u64[..., 2], got {tensor}. JAX narrows them to 32 bits, and no \
             cast brings them back: take `step_id` out of the batch before it goes to a device"
        ))
        .into());
    }
    Ok(tensor)
}

/// Fails if `priorities` has the axes of `ids` in another order, which their count does not show.
pub(super) fn check_priority_axes(ids: &Tensor, priorities: &Tensor) -> PyResult<()> {
    let (expected, got) = (&ids.shape()[..ids.rank().saturating_sub(1)], priorities.shape());
    let long_axes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len > 1));
    if got.len() > 1 && 2 * priorities.size() == ids.size() {
        let (of_ids, of_priorities) = (long_axes(expected), long_axes(got));
        if of_ids.len() == of_priorities.len() && of_ids != of_priorities {
            let message = format!("`priorities`: expected shape {expected:?}, got {got:?}");
            return Err(PyValueError::new_err(message));
        }
    }
    Ok(())
}

/// The ids as an array, and the identity of the replay and the number of the writer in each.
#[pyfunction]
pub(super) fn split_ids<'py>(ids: &Object<'py>) -> Result<[Object<'py>; 3]> {
    let (py, ids) = (ids.py(), step_ids(ids)?);
    let steps = StepId::from_tensor(&ids)?;
    let shape = &ids.shape()[..ids.rank() - 1];
    let replays = Tensor::from_vec(shape, steps.iter().map(|id| id.replay()).collect())?;
    let writers = Tensor::from_vec(shape, steps.iter().map(|id| id.writer()).collect())?;
    Ok([to_array(py, ids)?, to_array(py, replays)?, to_array(py, writers)?])
}

/// The ids of the same steps in the replay with this identity. Padding stays padding.
#[pyfunction]
pub(super) fn with_identity<'py>(ids: &Object<'py>, identity: u32) -> Result<Object<'py>> {
    let (py, ids) = (ids.py(), step_ids(ids)?);
    let moved = |id: StepId| {
        let moved = StepId::from_parts(identity, id.writer(), id.index());
        <[u64; 2]>::from(moved.filter(|_| id.replay() != 0).unwrap_or(id))
    };
    let words = StepId::from_tensor(&ids)?.into_iter().flat_map(moved).collect();
    to_array(py, Tensor::from_vec(ids.shape(), words)?)
}
