//! Reading steps by position and by id.

use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use stepwell::batch::{Batch, DType, Slice, Tensor};
use stepwell::replay::{self, Stack};

use super::ids::step_ids;
use super::shared::Shared;
use super::{Dict, Object};
use crate::arguments;
use crate::convert::{DictWriter, to_array, to_tensor};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::wait::{self, Gil};

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(super) struct Positions {
    shared: Owned<Arc<Shared>>,
    keys: Option<Vec<String>>,
    /// `None` for the replay's own.
    stacks: Option<Vec<(String, Stack)>>,
    batches: DictWriter,
}

impl Positions {
    pub(super) fn new(
        shared: &Arc<Shared>,
        keys: Option<Vec<String>>,
        stacks: Option<Vec<(String, Stack)>>,
    ) -> Self {
        Self { shared: Owned::new(shared.clone()), keys, stacks, batches: DictWriter::default() }
    }

    fn inner(&self) -> PyResult<replay::Positions<'_>> {
        let mut positions = self.shared.get()?.replay.positions();
        if let Some(keys) = &self.keys {
            positions = positions.keys(keys);
        }
        Ok(match &self.stacks {
            None => positions,
            Some(stacks) => stacks.iter().fold(positions.unstacked(), |positions, (key, stack)| {
                positions.stack_with([key], *stack)
            }),
        })
    }

    /// Runs a read, which may wait for an update.
    fn read(
        &self,
        py: Python<'_>,
        read: impl Fn(&replay::Positions<'_>) -> replay::Result<Batch> + Sync,
    ) -> Result<Batch> {
        let positions = self.inner()?;
        wait::call(py, Gil::Release, None, || Ok(read(&positions)?))
    }
}

#[pymethods]
impl Positions {
    fn __len__(&self) -> PyResult<usize> {
        Ok(self.inner()?.len())
    }

    fn get<'py>(&self, at: &Object<'py>) -> Result<Dict<'py>> {
        let (py, at) = (at.py(), indices(at)?);
        self.batches.write(py, self.read(py, |positions| positions.get(&at))?)
    }

    fn slice<'py>(
        &self,
        py: Python<'py>,
        start: Option<isize>,
        stop: Option<isize>,
        step: Option<isize>,
    ) -> Result<Dict<'py>> {
        let slice = Slice::new(start, stop, step.unwrap_or(1));
        self.batches.write(py, self.read(py, |positions| positions.slice(slice))?)
    }

    fn by_id<'py>(&self, ids: &Object<'py>) -> Result<Dict<'py>> {
        let (py, ids) = (ids.py(), step_ids(ids)?);
        self.batches.write(py, self.read(py, |positions| positions.by_id(&ids))?)
    }

    /// Each writer's steps from its index in `starts` on, and the indices at which they end.
    fn since<'py>(&self, py: Python<'py>, starts: Vec<u64>) -> Result<(Dict<'py>, Vec<u64>)> {
        let mut ends = starts.clone();
        for (writer, held) in self.inner()?.writers() {
            ends.get_mut(writer as usize).into_iter().for_each(|end| *end = held.end);
        }
        let ranges = (0..).zip(starts.iter().zip(&ends).map(|(&start, &end)| start..end));
        let steps = self.read(py, |positions| positions.pin(ranges.clone())?.read())?;
        Ok((DictWriter::flat().write(py, steps)?, ends))
    }

    fn neighbours<'py>(&self, at: &Object<'py>, later: bool) -> Result<Object<'py>> {
        let (py, positions, at) = (at.py(), self.inner()?, indices(at)?);
        let found = if later { positions.next(&at) } else { positions.previous(&at) }?;
        to_array(py, Tensor::from(Vec::from_iter(found.into_iter().map(|at| at as i64))))
    }

    fn unfinished(&self) -> PyResult<Vec<isize>> {
        Ok(self.inner()?.unfinished())
    }

    /// `[episodes, 2]`: where each starts and ends.
    fn episodes<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let episodes = self.inner()?.episodes();
        let ends = episodes.iter().flat_map(|episode| [episode.start as i64, episode.end as i64]);
        to_array(py, Tensor::from_vec(&[episodes.len(), 2], ends.collect())?)
    }
}

fn indices(at: &Object<'_>) -> Result<Vec<isize>> {
    let given = to_tensor(at, None)?;
    if given.size() > 0 && (given.dtype().is_float() || given.dtype() == DType::Bool) {
        let message = format!("expected positions that are integers, got {}", given.dtype());
        return Err(PyTypeError::new_err(message).into());
    }
    let (given, mut positions) = (arguments::tensor(at, "positions", DType::I64)?, Vec::new());
    positions.try_reserve_exact(given.size())?;
    for &at in given.as_slice::<i64>()? {
        let outside = |_| PyIndexError::new_err(format!("position {at} is out of range"));
        positions.push(isize::try_from(at).map_err(outside)?);
    }
    Ok(positions)
}
