//! What a replay's handle, its writers and its readers have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::Batch;
use stepwell::replay::{Replay, Role};

use super::input::{Declaration, Input};
use crate::arguments::Timeout;
use crate::convert::{self, DictWriter, Output, Plan, Values};
use crate::error::Result;
use crate::wait::{self, Gil, SHORT_COPY};

pub(crate) struct Shared {
    pub(crate) replay: Replay,
    input: Input,
    #[cfg(target_os = "linux")]
    pub(super) sharing: super::sharing::Sharing,
    /// Whether even a small call may compress, reach the disk or run a Python function.
    pub(super) is_heavy: bool,
    batches: DictWriter,
    /// Of the last batch.
    item_bytes: AtomicUsize,
}

impl Shared {
    /// Fails if a restored replay is not as the user's `spec` says.
    pub(super) fn new(py: Python<'_>, replay: Replay, expected: Vec<Declaration>) -> Result<Self> {
        let settings = replay.describe().settings;
        let is_heavy =
            settings.iter().any(|(name, _)| ["compress", "spill", "hindsight"].contains(name));
        let input = Input::new(py, expected)?;
        replay.spec().map_or(Ok(()), |spec| input.check_restored(spec))?;
        Ok(Self { input, is_heavy, batches: DictWriter::default(), ..Self::embodied(replay) })
    }

    /// With DreamerV3's flat dicts, of which some keys are not stored.
    pub(crate) fn embodied(replay: Replay) -> Self {
        Self {
            replay,
            input: Input::embodied(),
            #[cfg(target_os = "linux")]
            sharing: Default::default(),
            is_heavy: false,
            batches: DictWriter::flat(),
            item_bytes: AtomicUsize::new(usize::MAX),
        }
    }

    pub(crate) fn read_update(&self, values: &Bound<'_, PyAny>) -> Result<Batch> {
        self.input.updates(values, self.replay.spec())
    }

    /// The replay, with the steps of every add that has returned in any process.
    pub(crate) fn caught_up(&self, py: Python<'_>) -> &Replay {
        #[cfg(target_os = "linux")]
        self.sharing.flush(py);
        #[cfg(not(target_os = "linux"))]
        let _ = py;
        &self.replay
    }

    /// How to copy this many bytes.
    #[inline]
    pub(crate) fn gil(&self, bytes: usize) -> Gil {
        if self.is_heavy || bytes > SHORT_COPY { Gil::Release } else { Gil::Keep }
    }

    /// Reads steps, which have `axes` leading axes.
    #[inline]
    pub(super) fn read(&self, steps: &Bound<'_, PyAny>, axes: usize) -> Result<Batch> {
        self.input.steps(steps, self.replay.spec(), axes)
    }

    /// The first half of [`read`](Self::read), which takes `steps` apart.
    #[inline]
    pub(super) fn leaves<'py>(
        &self,
        steps: &Bound<'py, PyAny>,
        values: &mut Values<'py>,
    ) -> Result<Arc<Plan>> {
        self.input.leaves(steps, self.replay.spec(), values)
    }

    /// The second half.
    #[inline]
    pub(super) fn batch(
        &self,
        plan: &Plan,
        values: &[Bound<'_, PyAny>],
        axes: usize,
    ) -> Result<Batch> {
        self.input.batch(plan, values, axes)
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
