//! New outputs. A broadcast input can ask for any size, so a lack of memory is an error.

use std::cmp::Reverse;

use ndarray::{Array, ArrayRef, Dimension};

use crate::error::{Error, Result};

/// Zeros, or `false`s, in row-major order.
pub(crate) fn zeros<T: Clone + Default, D: Dimension>(shape: D) -> Result<Array<T, D>> {
    let (mut elements, len) = (Vec::new(), shape.size());
    if elements.try_reserve_exact(len).is_err() {
        return Err(Error::OutOfMemory { shape: shape.slice().to_vec() });
    }
    elements.resize(len, T::default());
    Ok(Array::from_shape_vec(shape, elements).expect("there is an element for each place"))
}

/// Orders axes from the innermost in memory to the outermost. A broadcast one comes last.
#[inline]
pub(crate) fn stride_rank(stride: isize) -> usize {
    stride.unsigned_abs().wrapping_sub(1)
}

/// Zeros whose axes lie in memory in the same order as `model`'s, so that one kernel suits both.
pub(crate) fn zeros_like<T: Clone + Default, D: Dimension>(
    model: &ArrayRef<T, D>,
) -> Result<Array<T, D>> {
    let [mut order, mut shape, mut inverse] = [(); 3].map(|()| D::zeros(model.ndim()));
    let order = order.slice_mut();
    order.iter_mut().enumerate().for_each(|(place, axis)| *axis = place);
    order.sort_by_key(|&axis| Reverse(stride_rank(model.strides()[axis])));
    for (place, &axis) in order.iter().enumerate() {
        shape[place] = model.shape()[axis];
        inverse[axis] = place;
    }
    let zeros = zeros(shape).map_err(|_| Error::OutOfMemory { shape: model.shape().to_vec() })?;
    Ok(zeros.permuted_axes(inverse))
}
