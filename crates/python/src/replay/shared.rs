//! What a replay's handle, its writers and its readers have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::{Batch, DType};
use stepwell::replay::{Replay, Role, covers_key};

use crate::arguments::Timeout;
use crate::convert::{self, Declared, DictWriter, Output, Plan, Reader, Values, dtype_from_numpy};
use crate::error::{Result, with_key};
use crate::wait::{self, Gil, SHORT_COPY};

/// A key of the user's `spec`, the name of its dtype, and its shape if that was given.
pub(super) type Declaration = (String, String, Option<Vec<usize>>);

pub(crate) struct Shared {
    pub(crate) replay: Replay,
    declared: Declared,
    expected: Vec<Declaration>,
    /// Whether even a small call may compress, reach the disk or run a Python function.
    pub(super) is_heavy: bool,
    steps: Reader,
    updates: Reader,
    batches: DictWriter,
    /// Of the last batch.
    item_bytes: AtomicUsize,
}

impl Shared {
    /// Fails if a restored replay is not as the user's `spec` says.
    pub(super) fn new(py: Python<'_>, replay: Replay, expected: Vec<Declaration>) -> Result<Self> {
        let dtype = |(key, name, _): &Declaration| match declared_dtype(py, name) {
            Ok(dtype) => Ok((key.clone(), dtype)),
            Err(error) => Err(with_key(py, key, error.into())),
        };
        let declared = Declared(expected.iter().map(dtype).collect::<Result<_>>()?);
        let settings = replay.describe().settings;
        let is_heavy =
            settings.iter().any(|(name, _)| ["compress", "spill", "hindsight"].contains(name));
        let [steps, updates] = [(); 2].map(|()| Reader::new(declared.clone()));
        let batches = DictWriter::default();
        let shared = Self {
            declared,
            expected,
            is_heavy,
            steps,
            updates,
            batches,
            ..Self::embodied(replay)
        };
        let Some(spec) = shared.replay.spec() else { return Ok(shared) };
        shared.check(spec.iter().map(|(path, leaf)| (path, leaf.shape())))?;
        for (path, saved) in spec.iter().map(|(path, leaf)| (path, leaf.dtype())) {
            if let Some(dtype) = shared.declared.dtype(path).filter(|&dtype| dtype != saved) {
                let message =
                    format!("`{path}`: expected dtype {dtype}, but it was saved as {saved}");
                return Err(PyTypeError::new_err(message).into());
            }
        }
        Ok(shared)
    }

    /// With DreamerV3's flat dicts, of which some keys are not stored.
    pub(crate) fn embodied(replay: Replay) -> Self {
        Self {
            replay,
            declared: Declared::default(),
            expected: Vec::new(),
            is_heavy: false,
            steps: Reader::default().skipping(|key| key == "stepid" || key.starts_with("log/")),
            updates: Reader::default().skipping(|key| key == "stepid" || key == "priority"),
            batches: DictWriter::flat(),
            item_bytes: AtomicUsize::new(usize::MAX),
        }
    }

    pub(crate) fn read_update(&self, values: &Bound<'_, PyAny>) -> Result<Batch> {
        self.updates.read(values, self.replay.spec())
    }

    /// How to copy this many bytes.
    #[inline]
    pub(crate) fn gil(&self, bytes: usize) -> Gil {
        if self.is_heavy || bytes > SHORT_COPY { Gil::Release } else { Gil::Keep }
    }

    /// Reads steps, which have `axes` leading axes.
    #[inline]
    pub(super) fn read(&self, steps: &Bound<'_, PyAny>, axes: usize) -> Result<Batch> {
        let mut values = Values::new();
        let plan = self.leaves(steps, &mut values)?;
        self.batch(&plan, &values, axes)
    }

    /// The first half of [`read`](Self::read), which takes `steps` apart.
    #[inline]
    pub(super) fn leaves<'py>(
        &self,
        steps: &Bound<'py, PyAny>,
        values: &mut Values<'py>,
    ) -> Result<Arc<Plan>> {
        self.steps.leaves(steps, self.replay.spec(), values)
    }

    /// The second half.
    #[inline]
    pub(super) fn batch(&self, plan: &Plan, values: &Values<'_>, axes: usize) -> Result<Batch> {
        let batch = plan.batch(values)?;
        if !plan.has_spec() {
            let leaves = batch.iter();
            self.check(leaves.map(|(path, leaf)| (path, leaf.shape().get(axes..).unwrap_or(&[]))))?;
        }
        Ok(batch)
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

    /// Runs `draw`, which gives a batch of `items`.
    #[inline]
    pub(crate) fn draw<'py>(
        &self,
        py: Python<'py>,
        items: usize,
        timeout: Timeout,
        output: &Output,
        draw: impl FnMut() -> Result<Batch> + Send,
    ) -> Result<Bound<'py, PyDict>> {
        let gil = self.gil(self.item_bytes.load(Relaxed).saturating_mul(items));
        let batch = wait::call(py, gil, timeout.0, draw)?;
        self.item_bytes.store(convert::bytes(&batch) / items.max(1), Relaxed);
        self.batches.write_as(py, batch, output)
    }

    /// The leaves that `convert` makes, or else NumPy's.
    #[inline]
    pub(super) fn output(&self, convert: Option<Py<PyAny>>) -> Output {
        let id_key = || self.replay.key(Role::StepId).unwrap_or_default();
        convert.map_or_else(Output::default, |own| Output::new(own, id_key()))
    }
}

/// A dtype in `spec`, by NumPy's name for it. NumPy itself lacks bfloat16.
fn declared_dtype(py: Python<'_>, name: &str) -> PyResult<DType> {
    match name {
        "bfloat16" => Ok(DType::BF16),
        _ => dtype_from_numpy(&PyArrayDescr::new(py, name)?),
    }
}
