//! The estimators, on arrays that `stepwell.returns` has made aligned and of one dtype.

use numpy::{
    Element, IntoPyArray, PyArray, PyArray2, PyArrayDyn, PyArrayMethods, PyReadonlyArray,
    PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArrayDyn, PyReadwriteArrayDyn, PyUntypedArray,
    PyUntypedArrayMethods, dtype,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stepwell::batch::{DType, MAX_RANK};
use stepwell::returns::ndarray::{ArrayViewMutD, Axis, Dimension, IxDyn};
use stepwell::returns::{
    self, Autoreset, FinalValue, Float, Gamma, GroupMethod, Steps, VTraceOptions,
};

use crate::convert::{to_array, to_tensor};
use crate::error::Result;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(as_array, module)?)?;
    module.add_function(wrap_pyfunction!(are_fit, module)?)?;
    module.add_function(wrap_pyfunction!(cumsum, module)?)?;
    module.add_function(wrap_pyfunction!(cumsum_grad, module)?)?;
    module.add_function(wrap_pyfunction!(estimate, module)?)?;
    module.add_function(wrap_pyfunction!(masked_gae, module)?)?;
    module.add_function(wrap_pyfunction!(masked_whiten, module)?)?;
    module.add_function(wrap_pyfunction!(group_advantages, module)?)?;
    module.add_function(wrap_pyfunction!(bootstrap, module)?)
}

type Object<'py> = Bound<'py, PyAny>;

/// Up to this many elements take well under a millisecond, and keep the GIL.
const SHORT_SCAN: usize = 1 << 18;

fn run<T: Send>(
    py: Python<'_>,
    len: usize,
    scan: impl FnOnce() -> returns::Result<T> + Send,
) -> Result<T> {
    Ok(if len <= SHORT_SCAN { scan() } else { py.detach(scan) }?)
}

fn read<'py, T: Element>(array: &Object<'py>) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
    Ok(array.cast::<PyArrayDyn<T>>()?.try_readonly()?)
}

/// NumPy takes any byte but 0 for true, where Rust allows only 1. Others make for a copy.
fn read_flags<'py, D: Dimension>(array: &Object<'py>) -> PyResult<PyReadonlyArray<'py, bool, D>> {
    let py = array.py();
    let bytes = array.cast::<PyArrayDyn<bool>>()?.call_method1("view", (dtype::<u8>(py),))?;
    let array = match read::<u8>(&bytes)?.as_array().fold(0, |bits, byte| bits | byte) {
        0 | 1 => array.clone(),
        _ => bytes.call_method1("astype", (dtype::<bool>(py),))?,
    };
    Ok(array.cast::<PyArray<bool, D>>()?.try_readonly()?)
}

fn write<'py, T: Element>(array: &Object<'py>) -> PyResult<PyReadwriteArrayDyn<'py, T>> {
    Ok(array.cast::<PyArrayDyn<T>>()?.try_readwrite()?)
}

/// NumPy gives an empty array strides of 0, which a mutable view may not have.
fn view_mut<'a, T: Element>(array: &'a mut PyReadwriteArrayDyn<'_, T>) -> ArrayViewMutD<'a, T> {
    match ArrayViewMutD::from_shape(array.shape(), &mut []) {
        Ok(empty) => empty,
        Err(_) => array.as_array_mut(),
    }
}

/// Calls the generic function `$function` for the dtype of `$array`.
macro_rules! by_dtype {
    ($array:expr, $function:ident $arguments:tt) => {
        match $array.cast::<PyArrayDyn<f32>>() {
            Ok(_) => $function::<f32> $arguments,
            Err(_) => $function::<f64> $arguments,
        }
    };
}

/// Any value that a replay takes, as an array. bfloat16 becomes float32, which holds it.
#[pyfunction]
fn as_array<'py>(value: &Object<'py>) -> Result<Object<'py>> {
    let tensor = to_tensor(value, None)?;
    let tensor = if tensor.dtype() == DType::BF16 { tensor.cast(DType::F32)? } else { tensor };
    to_array(value.py(), tensor)
}

/// Whether the arrays can be scanned as they are. It is the common case, and slow to tell in Python.
#[pyfunction]
fn are_fit(arrays: Vec<Object<'_>>) -> bool {
    fn typed<F: Element>(arrays: &[Object<'_>]) -> bool {
        let fits =
            |array: &Bound<'_, PyArrayDyn<F>>| array.is_aligned() && array.ndim() <= MAX_RANK;
        arrays.iter().all(|array| array.cast().is_ok_and(fits))
    }
    // A subclass, such as a masked array, may mean more than its numbers.
    arrays.iter().all(|array| array.is_exact_instance_of::<PyUntypedArray>())
        && (typed::<f32>(&arrays) || typed::<f64>(&arrays))
}

#[derive(FromPyObject)]
enum Discount<'py> {
    Shared(Bound<'py, pyo3::types::PyFloat>),
    PerRow(PyReadonlyArray1<'py, f64>),
}

impl Discount<'_> {
    fn gamma(&self) -> Gamma<'_> {
        match self {
            Self::Shared(gamma) => gamma.value().into(),
            Self::PerRow(gammas) => gammas.as_array().into(),
        }
    }
}

#[pyfunction]
fn cumsum(
    right: bool,
    x: &Object<'_>,
    gamma: Discount<'_>,
    axis: usize,
    y: &Object<'_>,
) -> Result<()> {
    fn typed<F: Float + Element>(
        right: bool,
        x: &Object<'_>,
        gamma: &Discount<'_>,
        time: Axis,
        y: &Object<'_>,
    ) -> Result<()> {
        let (py, x, mut y) = (x.py(), read::<F>(x)?, write::<F>(y)?);
        let (x, y, gamma) = (x.as_array(), view_mut(&mut y), gamma.gamma());
        run(py, x.len(), || match right {
            true => returns::discounted_cumsum_right_into(x, gamma, time, y),
            false => returns::discounted_cumsum_left_into(x, gamma, time, y),
        })
    }
    by_dtype!(x, typed(right, x, &gamma, Axis(axis), y))
}

/// Along the last axis. Fills `grad_x`, and gives the gradient of each row's γ.
#[pyfunction]
fn cumsum_grad<'py>(
    right: bool,
    arrays: [Object<'py>; 3],
    gamma: Discount<'_>,
) -> Result<Object<'py>> {
    fn typed<'py, F: Float + Element>(
        right: bool,
        [grad_y, y, grad_x]: &[Object<'py>; 3],
        gamma: &Discount<'_>,
    ) -> Result<Object<'py>> {
        let (py, grad_y, y, mut grad_x) =
            (y.py(), read::<F>(grad_y)?, read::<F>(y)?, write::<F>(grad_x)?);
        let (grad_y, y, grad_x) = (grad_y.as_array(), y.as_array(), view_mut(&mut grad_x));
        let (time, gamma) = (Axis(y.ndim().saturating_sub(1)), gamma.gamma());
        let rows: usize = y.shape()[..time.0].iter().product();
        let grad_gamma = py.import("numpy")?.call_method1("zeros", (rows,))?;
        let mut out = write::<f64>(&grad_gamma)?;
        let out = out.as_slice_mut().map_err(PyErr::from)?;
        run(py, y.len(), || match right {
            true => returns::discounted_cumsum_right_grad_into(grad_y, y, gamma, time, grad_x, out),
            false => returns::discounted_cumsum_left_grad_into(grad_y, y, gamma, time, grad_x, out),
        })?;
        Ok(grad_gamma)
    }
    by_dtype!(arrays[0], typed(right, &arrays, &gamma))
}

/// One call of an estimator.
struct Call<'py> {
    name: String,
    /// The reward, the next value, `terminated` or the discounts, and `truncated`.
    steps: [Object<'py>; 4],
    time: Axis,
    inputs: Vec<Object<'py>>,
    numbers: Vec<f64>,
    outputs: Vec<Object<'py>>,
}

#[pyfunction]
fn estimate<'py>(
    name: String,
    steps: [Object<'py>; 4],
    axis: usize,
    inputs: Vec<Object<'py>>,
    numbers: Vec<f64>,
    outputs: Vec<Object<'py>>,
) -> Result<()> {
    let call = Call { name, steps, time: Axis(axis), inputs, numbers, outputs };
    by_dtype!(call.steps[0], estimate_typed(&call))
}

fn estimate_typed<F: Float + Element>(call: &Call<'_>) -> Result<()> {
    let [reward, next_value, ending, truncated] = &call.steps;
    let (py, reward, next_value, truncated) =
        (reward.py(), read::<F>(reward)?, read::<F>(next_value)?, read_flags::<IxDyn>(truncated)?);
    let (reward, next_value, truncated) =
        (reward.as_array(), next_value.as_array(), truncated.as_array());
    let len = reward.len();
    let (terminated, discount);
    let steps = if ending.cast::<PyArrayDyn<bool>>().is_ok() {
        terminated = read_flags(ending)?;
        Steps::new(reward, next_value, terminated.as_array(), truncated, call.time)
    } else {
        discount = read::<F>(ending)?;
        Steps::with_discount(reward, next_value, discount.as_array(), truncated, call.time)
    }?;
    let inputs = call.inputs.iter().map(read::<F>).collect::<PyResult<Vec<_>>>()?;
    let mut outputs = call.outputs.iter().map(write::<F>).collect::<PyResult<Vec<_>>>()?;
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.as_array()));
    let mut outputs = Vec::from_iter(outputs.iter_mut().map(view_mut));
    let (name, numbers, steps) = (call.name.as_str(), &call.numbers[..], &steps);
    let known = run(py, len, || {
        match (name, &inputs[..], numbers, &mut outputs[..]) {
            ("discounted", [], &[gamma], [out]) => {
                returns::discounted_returns_into(steps, gamma, out)
            }
            ("lambda", [], &[gamma, lambda], [out]) => {
                returns::lambda_returns_into(steps, gamma, lambda, out)
            }
            ("n_step", [], &[gamma, n], [out]) => {
                returns::n_step_returns_into(steps, gamma, n as usize, out)
            }
            ("gae", [value], &[gamma, lambda], [out]) => {
                returns::gae_into(steps, value, gamma, lambda, out)
            }
            ("gae", [value], &[gamma, lambda], [advantage, targets]) => {
                returns::gae_and_returns_into(steps, value, gamma, lambda, advantage, targets)
            }
            ("retrace", [value, log_rho], &[gamma, lambda], [out]) => {
                returns::retrace_into(steps, value, log_rho, gamma, lambda, out)
            }
            ("vtrace", [value, log_rho], &[gamma, lambda, rho, c, pg_rho], [vs, advantage]) => {
                let options = VTraceOptions::default()
                    .lambda(lambda)
                    .rho_clip(rho)
                    .c_clip(c)
                    .pg_rho_clip(pg_rho);
                returns::vtrace_into(steps, value, log_rho, gamma, options, vs, advantage)
            }
            _ => return Ok(None),
        }
        .map(Some)
    })?;
    Ok(known.ok_or_else(|| PyValueError::new_err(format!("`{name}` takes other arguments")))?)
}

/// `arrays` are the reward, the value, the mask and the output.
#[pyfunction]
fn masked_gae(arrays: [Object<'_>; 4], gamma: f64, lambda: f64, axis: usize) -> Result<()> {
    fn typed<F: Float + Element>(
        [reward, value, mask, out]: &[Object<'_>; 4],
        gamma: f64,
        lambda: f64,
        time: Axis,
    ) -> Result<()> {
        let (py, mut out) = (out.py(), write::<F>(out)?);
        let (reward, value, mask) =
            (read::<F>(reward)?, read::<F>(value)?, read_flags::<IxDyn>(mask)?);
        let (reward, value, mask) = (reward.as_array(), value.as_array(), mask.as_array());
        let out = view_mut(&mut out);
        run(py, out.len(), || {
            returns::masked_gae_into(reward, value, mask, gamma, lambda, time, out)
        })
    }
    by_dtype!(arrays[0], typed(&arrays, gamma, lambda, Axis(axis)))
}

/// `arrays` are the input, the mask and the output.
#[pyfunction]
fn masked_whiten(arrays: [Object<'_>; 3], epsilon: f64) -> Result<()> {
    fn typed<F: Float + Element>([x, mask, y]: &[Object<'_>; 3], epsilon: f64) -> Result<()> {
        let (py, x, mask, mut y) =
            (x.py(), read::<F>(x)?, read_flags::<IxDyn>(mask)?, write::<F>(y)?);
        let (x, mask, y) = (x.as_array(), mask.as_array(), view_mut(&mut y));
        run(py, x.len(), || returns::masked_whiten_into(x, mask, epsilon, y))
    }
    by_dtype!(arrays[0], typed(&arrays, epsilon))
}

#[pyfunction]
fn group_advantages<'py>(
    reward: &Object<'py>,
    group: PyReadonlyArrayDyn<'_, i64>,
    method: &str,
    epsilon: f64,
) -> Result<Object<'py>> {
    fn typed<'py, F: Float + Element>(
        reward: &Object<'py>,
        group: &PyReadonlyArrayDyn<'_, i64>,
        method: GroupMethod,
    ) -> Result<Object<'py>> {
        let (py, reward) = (reward.py(), read::<F>(reward)?);
        let (reward, group) = (reward.as_array(), group.as_array());
        let advantage = run(py, reward.len(), || returns::group_advantages(reward, group, method))?;
        Ok(advantage.into_pyarray(py).into_any())
    }
    let method = match method {
        "grpo" => GroupMethod::Grpo { epsilon },
        "dr_grpo" => GroupMethod::DrGrpo,
        "rloo" => GroupMethod::Rloo,
        _ => return Err(PyValueError::new_err(format!("there is no method `{method}`")).into()),
    };
    by_dtype!(reward, typed(reward, &group, method))
}

type Bootstrapped<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray2<bool>>);

/// Under `NextStep` if `ended_before` is given. The other two modes are alike here.
#[pyfunction]
fn bootstrap<'py>(
    values: PyReadonlyArray2<'py, f64>,
    terminated: &Object<'_>,
    truncated: &Object<'_>,
    ended_before: Option<Vec<bool>>,
    final_values: Vec<(usize, usize, f64)>,
) -> Result<Bootstrapped<'py>> {
    let finals = Vec::from_iter(final_values.into_iter().map(|(step, env, value)| FinalValue {
        step,
        env,
        value,
    }));
    let autoreset = match &ended_before {
        Some(ended_before) => Autoreset::NextStep { ended_before },
        None => Autoreset::SameStep { final_values: &finals },
    };
    let (terminated, truncated) = (read_flags(terminated)?, read_flags(truncated)?);
    let result = returns::bootstrap(
        values.as_array(),
        terminated.as_array(),
        truncated.as_array(),
        autoreset,
    )?;
    let py = values.py();
    Ok((
        PyArray2::from_owned_array(py, result.next_value),
        PyArray2::from_owned_array(py, result.mask),
    ))
}
