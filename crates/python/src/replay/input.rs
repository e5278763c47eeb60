//! Reading steps and updates as the user's `spec` says.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use stepwell::batch::{Batch, DType, Spec};
use stepwell::replay::covers_key;

use crate::convert::{Declared, Plan, Reader, Values, dtype_from_numpy};
use crate::error::{Result, with_key};

/// A key of the user's `spec`, the name of its dtype, and its shape if that was given.
pub(super) type Declaration = (String, String, Option<Vec<usize>>);

pub(super) struct Input {
    declared: Declared,
    expected: Vec<Declaration>,
    steps: Reader,
    updates: Reader,
}

impl Input {
    pub(super) fn new(py: Python<'_>, expected: Vec<Declaration>) -> Result<Self> {
        let dtype = |(key, name, _): &Declaration| match declared_dtype(py, name) {
            Ok(dtype) => Ok((key.clone(), dtype)),
            Err(error) => Err(with_key(py, key, error.into())),
        };
        let declared = Declared(expected.iter().map(dtype).collect::<Result<_>>()?);
        let [steps, updates] = [(); 2].map(|()| Reader::new(declared.clone()));
        Ok(Self { declared, expected, steps, updates })
    }

    /// For DreamerV3's flat dicts, of which some keys are not stored.
    pub(super) fn embodied() -> Self {
        Self {
            declared: Declared::default(),
            expected: Vec::new(),
            steps: Reader::default().skipping(|key| key == "stepid" || key.starts_with("log/")),
            updates: Reader::default().skipping(|key| key == "stepid" || key == "priority"),
        }
    }

    /// Fails unless a restored replay's steps are as the user's `spec` says.
    pub(super) fn check_restored(&self, spec: &Spec) -> Result<()> {
        self.check(spec.iter().map(|(path, leaf)| (path, leaf.shape())))?;
        for (path, saved) in spec.iter().map(|(path, leaf)| (path, leaf.dtype())) {
            if let Some(dtype) = self.declared.dtype(path).filter(|&dtype| dtype != saved) {
                let message =
                    format!("`{path}`: expected dtype {dtype}, but it was saved as {saved}");
                return Err(PyTypeError::new_err(message).into());
            }
        }
        Ok(())
    }

    /// Reads steps, which have `axes` leading axes, for a replay of this spec.
    #[inline]
    pub(super) fn steps(
        &self,
        steps: &Bound<'_, PyAny>,
        spec: Option<&Spec>,
        axes: usize,
    ) -> Result<Batch> {
        let mut values = Values::new();
        let plan = self.leaves(steps, spec, &mut values)?;
        self.batch(&plan, &values, axes)
    }

    /// The first half of [`steps`](Self::steps), which takes them apart.
    #[inline]
    pub(super) fn leaves<'py>(
        &self,
        steps: &Bound<'py, PyAny>,
        spec: Option<&Spec>,
        values: &mut Values<'py>,
    ) -> Result<Arc<Plan>> {
        self.steps.leaves(steps, spec, values)
    }

    /// The second half.
    #[inline]
    pub(super) fn batch(
        &self,
        plan: &Plan,
        values: &[Bound<'_, PyAny>],
        axes: usize,
    ) -> Result<Batch> {
        let batch = plan.batch(values)?;
        if !plan.has_spec() {
            let leaves = batch.iter();
            self.check(leaves.map(|(path, leaf)| (path, leaf.shape().get(axes..).unwrap_or(&[]))))?;
        }
        Ok(batch)
    }

    pub(super) fn updates(&self, values: &Bound<'_, PyAny>, spec: Option<&Spec>) -> Result<Batch> {
        self.updates.read(values, spec)
    }

    /// Fails unless steps with these keys and shapes are as the user's `spec` says.
    #[cold]
    fn check<'a>(&self, leaves: impl Iterator<Item = (&'a str, &'a [usize])>) -> Result<()> {
        let leaves = Vec::from_iter(leaves);
        for (key, _, shape) in &self.expected {
            let mut covered = leaves.iter().filter(|(path, _)| covers_key(key, path)).peekable();
            if covered.peek().is_none() {
                return Err(PyKeyError::new_err(format!(
                    "`{key}` is in `spec`, but not in the steps"
                ))
                .into());
            }
            let Some(shape) = shape else { continue };
            if let Some((path, got)) = covered.find(|(_, got)| got != shape) {
                let message = format!("`{path}`: expected steps of shape {shape:?}, got {got:?}");
                return Err(PyValueError::new_err(message).into());
            }
        }
        Ok(())
    }
}

/// A dtype in `spec`, by NumPy's name for it. NumPy itself lacks bfloat16.
fn declared_dtype(py: Python<'_>, name: &str) -> PyResult<DType> {
    match name {
        "bfloat16" => Ok(DType::BF16),
        _ => dtype_from_numpy(&PyArrayDescr::new(py, name)?),
    }
}
