//! The CUDA kernels on torch's memory and streams. Only `stepwell.torch` calls this.
//!
//! # Safety
//!
//! Every function that takes a [`Call`] trusts it and the addresses beside it. The stream must be one
//! of torch's on the kernels' device. Each address must be that of a dense tensor on that device,
//! with the call's size and dtype, and outputs and scratch memory must be new. Torch's allocator
//! reuses memory in the order of its stream, so they last until the queued work has run.
#![allow(unsafe_code)]

use std::ptr;

use pyo3::prelude::*;
use stepwell::returns::cuda::{Device, Gamma, Layout, Slice, SliceMut, Steps, Stream};
use stepwell::returns::{self, Float};
use stepwell_cuda_forward as _;

use crate::error::Result;
use crate::lifetime::Owned;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Kernels>()?;
    module.add_function(wrap_pyfunction!(scratch_len, module)?)
}

/// The rows, the steps, and whether time comes first.
#[derive(Clone, Copy, FromPyObject)]
struct Shape(usize, usize, bool);

impl Shape {
    fn layout(self) -> Layout {
        match self {
            Self(rows, steps, true) => Layout::time_major(steps, rows),
            Self(rows, steps, false) => Layout::time_contiguous(rows, steps),
        }
    }

    fn rows(self) -> usize {
        self.0
    }

    fn len(self) -> usize {
        self.0 * self.1
    }
}

#[pyfunction]
fn scratch_len(shape: Shape) -> usize {
    shape.layout().scratch_len()
}

/// What all operations have in common.
#[derive(FromPyObject)]
struct Call {
    shape: Shape,
    is_double: bool,
    stream: usize,
    /// The address of `scratch_len(shape)` doubles.
    scratch: u64,
}

/// An operation with its addresses, for either dtype.
#[derive(Clone, Copy)]
enum Operation {
    Cumsum {
        right: bool,
        gamma: Discount,
        x: u64,
        y: u64,
    },
    CumsumGrad {
        right: bool,
        gamma: Discount,
        inputs: [u64; 2],
        outputs: [u64; 2],
    },
    Gae {
        gamma: f64,
        lambda: f64,
        inputs: [u64; 5],
        has_discount: bool,
        outputs: (u64, Option<u64>),
    },
    MaskedGae {
        gamma: f64,
        lambda: f64,
        inputs: [u64; 3],
        advantage: u64,
    },
}

/// One γ, or the address of a double for each row.
type Discount = (f64, Option<u64>);

impl Operation {
    /// # Safety
    ///
    /// See the module's documentation.
    unsafe fn queue<F: Float>(self, stream: &mut Stream, shape: Shape) -> returns::Result<()> {
        // SAFETY: the caller's promise, for each of these.
        let (floats, flags, output, row_inputs, row_output) = unsafe {
            (
                |address| Slice::<F>::from_raw(address, shape.len()),
                |address| Slice::<bool>::from_raw(address, shape.len()),
                |address| SliceMut::<F>::from_raw(address, shape.len()),
                |address| Slice::<f64>::from_raw(address, shape.rows()),
                |address| SliceMut::<f64>::from_raw(address, shape.rows()),
            )
        };
        let discount = |(shared, per_row): Discount| {
            per_row.map_or(Gamma::from(shared), |address| row_inputs(address).into())
        };
        let layout = shape.layout();
        match self {
            Self::Cumsum { right, gamma, x, y } => {
                let sum = match right {
                    true => Stream::discounted_cumsum_right_into,
                    false => Stream::discounted_cumsum_left_into,
                };
                sum(stream, floats(x), discount(gamma), layout, output(y))
            }
            Self::CumsumGrad { right, gamma, inputs, outputs: [grad_x, grad_gamma] } => {
                let grad = match right {
                    true => Stream::discounted_cumsum_right_grad_into,
                    false => Stream::discounted_cumsum_left_grad_into,
                };
                let [grad_y, y] = inputs.map(floats);
                let (grad_x, grad_gamma) = (output(grad_x), row_output(grad_gamma));
                grad(stream, grad_y, y, discount(gamma), layout, grad_x, grad_gamma)
            }
            Self::Gae { gamma, lambda, inputs, has_discount, outputs: (advantage, returns) } => {
                let [reward, value, next_value, ending, truncated] = inputs;
                let [reward, value, next_value] = [reward, value, next_value].map(floats);
                let (truncated, advantage) = (flags(truncated), output(advantage));
                let steps = &match has_discount {
                    true => {
                        Steps::with_discount(reward, next_value, floats(ending), truncated, layout)
                    }
                    false => Steps::new(reward, next_value, flags(ending), truncated, layout),
                };
                match returns.map(output) {
                    Some(returns) => {
                        stream.gae_and_returns_into(steps, value, gamma, lambda, advantage, returns)
                    }
                    None => stream.gae_into(steps, value, gamma, lambda, advantage),
                }
            }
            Self::MaskedGae { gamma, lambda, inputs: [reward, value, mask], advantage } => {
                let (reward, value, mask) = (floats(reward), floats(value), flags(mask));
                stream.masked_gae_into(
                    reward,
                    value,
                    mask,
                    gamma,
                    lambda,
                    layout,
                    output(advantage),
                )
            }
        }
    }
}

#[pyclass(frozen, module = "stepwell._native.cuda")]
struct Kernels(Owned<Device>);

impl Kernels {
    /// # Safety
    ///
    /// See the module's documentation.
    unsafe fn launch(&self, py: Python<'_>, call: Call, operation: Operation) -> Result<()> {
        let (device, shape) = (self.0.get()?, call.shape);
        let queue = if call.is_double { Operation::queue::<f64> } else { Operation::queue::<f32> };
        // SAFETY: the caller's promise. Torch keeps its streams to the end.
        Ok(py.detach(|| unsafe {
            let mut stream = device.stream_from_raw(ptr::with_exposed_provenance_mut(call.stream));
            stream.use_scratch(SliceMut::from_raw(call.scratch, scratch_len(shape)));
            queue(operation, &mut stream, shape)
        })?)
    }
}

#[pymethods]
impl Kernels {
    #[new]
    fn new(py: Python<'_>, ordinal: usize) -> Result<Self> {
        Ok(Self(Owned::new(py.detach(|| Device::new(ordinal))?)))
    }

    unsafe fn cumsum(
        &self,
        py: Python<'_>,
        call: Call,
        right: bool,
        gamma: Discount,
        x: u64,
        y: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(py, call, Operation::Cumsum { right, gamma, x, y }) }
    }

    /// `inputs` are `grad_y` and `y`, and `outputs` are `grad_x` and `grad_gamma`.
    unsafe fn cumsum_grad(
        &self,
        py: Python<'_>,
        call: Call,
        right: bool,
        gamma: Discount,
        inputs: [u64; 2],
        outputs: [u64; 2],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(py, call, Operation::CumsumGrad { right, gamma, inputs, outputs }) }
    }

    /// `inputs` are `reward`, `value`, `next_value`, `terminated` or `discount`, and `truncated`.
    /// `outputs` are the advantage, and perhaps the returns.
    unsafe fn gae(
        &self,
        py: Python<'_>,
        call: Call,
        decays: (f64, f64),
        inputs: [u64; 5],
        has_discount: bool,
        outputs: (u64, Option<u64>),
    ) -> Result<()> {
        let (gamma, lambda) = decays;
        let operation = Operation::Gae { gamma, lambda, inputs, has_discount, outputs };
        // SAFETY: the caller's promise.
        unsafe { self.launch(py, call, operation) }
    }

    /// `inputs` are `reward`, `value` and `mask`.
    unsafe fn masked_gae(
        &self,
        py: Python<'_>,
        call: Call,
        decays: (f64, f64),
        inputs: [u64; 3],
        advantage: u64,
    ) -> Result<()> {
        let (gamma, lambda) = decays;
        // SAFETY: the caller's promise.
        unsafe { self.launch(py, call, Operation::MaskedGae { gamma, lambda, inputs, advantage }) }
    }
}
