//! DreamerV3's step ids and files, under `stepwell.embodied`.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::{Batch, DType, Tensor};
use stepwell::dreamer;
use stepwell::replay::{Sampler, StepId, Stream};

use crate::arguments::{self, Timeout};
use crate::convert::{self, to_tensor};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::replay::{Replay, Shared, settings};
use crate::wait::{self, Gil};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Buffer>()?;
    module.add_class::<Snapshot>()
}

struct Inner {
    buffer: dreamer::Buffer,
    shared: Arc<Shared>,
    /// Where the seeds of samples that are not for training come from.
    reports: Mutex<u64>,
}

#[pyclass(frozen, module = "stepwell._native.embodied")]
struct Buffer(Owned<Inner>);

/// What was skipped, and each run of steps that was added: its writer, start and end.
type Loaded = (Vec<String>, Vec<(u64, u64, u64)>);

#[pymethods]
impl Buffer {
    #[new]
    fn new(settings: &Bound<'_, PyDict>, chunk_steps: usize, seed: u64) -> Result<Self> {
        let buffer = dreamer::Buffer::new(settings::builder(settings)?.seed(seed), chunk_steps)?;
        let shared = Arc::new(Shared::embodied(buffer.replay().clone()));
        Ok(Self(Owned::new(Inner { buffer, shared, reports: Mutex::new(!seed) })))
    }

    fn replay(&self) -> PyResult<Replay> {
        Ok(Replay::of(self.0.get()?.shared.clone()))
    }

    fn chunks(&self) -> PyResult<usize> {
        Ok(self.0.get()?.buffer.chunks())
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        items: usize,
        training: bool,
        timeout: Timeout,
    ) -> Result<Bound<'py, PyDict>> {
        let Inner { buffer, shared, reports } = self.0.get()?;
        let mut report: Option<Sampler> = (!training).then(|| {
            let mut seed = reports.lock();
            *seed = seed.wrapping_sub(1);
            buffer.replay().sampler(items).for_evaluation().seed(*seed)
        });
        let batch = shared.draw(py, items, timeout, || {
            Ok(buffer.annotate(match &mut report {
                Some(sampler) => sampler.next()?,
                None => buffer.replay().sample(items)?,
            })?)
        })?;
        shared.dict(py, batch)
    }

    /// The windows that start at these writers' indices.
    fn read<'py>(&self, py: Python<'py>, starts: Vec<(u64, u64)>) -> Result<Bound<'py, PyDict>> {
        let Inner { buffer, shared, .. } = self.0.get()?;
        let (items, length) = (starts.len(), buffer.replay().min_item_steps());
        let read = || -> Result<Batch> {
            let ranges =
                starts.iter().map(|&(writer, start)| (writer, start..start + length as u64));
            let steps = buffer.replay().positions().pin(ranges)?.read()?;
            let windows =
                steps.map(|_, rows| rows.reshape(&[&[items, length], &rows.shape()[1..]].concat()));
            Ok(buffer.annotate(windows?)?)
        };
        shared.dict(py, py.detach(read)?)
    }

    /// The `stepid` of each step of the window that starts at a writer's index.
    fn stepids<'py>(&self, py: Python<'py>, writer: u64, start: u64) -> Result<Bound<'py, PyAny>> {
        let buffer = &self.0.get()?.buffer;
        let (identity, length) = (buffer.replay().identity(), buffer.replay().min_item_steps());
        let ids =
            (start..).take(length).filter_map(|index| StepId::from_parts(identity, writer, index));
        let ids = Tensor::from_vec(&[length, 2], ids.flat_map(<[u64; 2]>::from).collect())?;
        convert::to_array(py, buffer.stepids(&ids)?)
    }

    fn update(
        &self,
        stepids: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
        priorities: Option<&Bound<'_, PyAny>>,
    ) -> Result<()> {
        let (py, Inner { buffer, shared, .. }) = (stepids.py(), self.0.get()?);
        let (stepids, values) = (to_tensor(stepids, None)?, shared.read_update(values)?);
        let priorities =
            priorities.map(|own| arguments::tensor(own, "priority", DType::F64)).transpose()?;
        let gil = shared.gil(convert::bytes(&values));
        wait::call(py, gil, None, || Ok(buffer.update(&stepids, &values)?))?;
        let Some(priorities) = priorities else { return Ok(()) };
        wait::call(py, Gil::Release, None, || {
            Ok(buffer.update_priorities(&stepids, priorities.as_slice()?)?)
        })
    }

    fn snapshot(&self, py: Python<'_>, directory: PathBuf) -> Result<Snapshot> {
        let directory = self.0.get()?.buffer.directory(directory);
        Ok(Snapshot(Owned::new(Mutex::new(Some(py.detach(|| directory.snapshot())?)))))
    }

    fn prune(&self, py: Python<'_>, directory: PathBuf) -> Result<usize> {
        let directory = self.0.get()?.buffer.directory(directory);
        Ok(py.detach(|| directory.prune())?)
    }

    fn load(&self, py: Python<'_>, directory: PathBuf, windows: Option<usize>) -> Result<Loaded> {
        let directory = self.0.get()?.buffer.directory(directory);
        let loaded = wait::once(py, || {
            Ok(windows
                .map_or_else(|| directory.load(), |windows| directory.load_newest(windows))?)
        })?;
        // Other kinds of file are no chunks gone wrong.
        let skipped =
            loaded.skipped.iter().filter(|file| file.path.extension() == Some("npz".as_ref()));
        let runs = loaded.runs.into_iter().map(|(writer, run)| (writer, run.start, run.end));
        Ok((skipped.map(ToString::to_string).collect(), runs.collect()))
    }
}

#[pyclass(frozen, module = "stepwell._native.embodied")]
struct Snapshot(Owned<Mutex<Option<dreamer::Snapshot>>>);

#[pymethods]
impl Snapshot {
    fn write(&self, py: Python<'_>) -> Result<()> {
        let snapshot = self.0.get()?.lock().take();
        py.detach(|| snapshot.map(dreamer::Snapshot::write).transpose())?;
        Ok(())
    }
}
