//! DreamerV3's step ids and files, under `stepwell.embodied`.

mod relay;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use relay::{Key, Relay};
use stepwell::batch::DType;
use stepwell::dreamer;
use stepwell::replay::{Role, Sampler, Stream};

use crate::arguments::{self, Timeout};
use crate::convert::{self, Output, to_tensor};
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
    /// The replay's selector, unless the settings have one.
    relay: Relay,
}

#[pyclass(frozen, module = "stepwell._native.embodied")]
struct Buffer(Owned<Inner>);

/// What was skipped, and each run of steps that was added: its writer, start and end.
type Loaded = (Vec<String>, Vec<(u64, u64, u64)>);

#[pymethods]
impl Buffer {
    #[new]
    fn new(settings: &Bound<'_, PyDict>, chunk_steps: usize, seed: u64) -> Result<Self> {
        let mut builder = settings::builder(settings)?;
        let relay = Relay::default();
        if settings.get_item("selector")?.is_none_or(|selector| selector.is_none()) {
            builder = builder.selector(relay.clone());
        }
        let buffer = dreamer::Buffer::new(builder.seed(seed), chunk_steps)?;
        let shared = Arc::new(Shared::embodied(buffer.replay().clone()));
        Ok(Self(Owned::new(Inner { buffer, shared, reports: Mutex::new(!seed), relay })))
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
        let Inner { buffer, shared, reports, .. } = self.0.get()?;
        let mut report: Option<Sampler> = (!training).then(|| {
            let mut seed = reports.lock();
            *seed = seed.wrapping_sub(1);
            buffer.replay().sampler(items).for_evaluation().seed(*seed)
        });
        shared.draw(py, items, timeout, &Output::default(), || {
            Ok(buffer.annotate(match &mut report {
                Some(sampler) => sampler.next()?,
                None => buffer.replay().sample(items)?,
            })?)
        })
    }

    /// The keys of the windows that are new since the last call, and of those that are gone.
    fn take_changes(&self) -> PyResult<(Vec<Key>, Vec<Key>)> {
        Ok(self.0.get()?.relay.take_changes())
    }

    /// How many windows a sample for training would take from the online queue.
    fn online_windows(&self) -> PyResult<usize> {
        Ok(self.0.get()?.buffer.replay().online_len())
    }

    /// Gives the next sample its other windows.
    fn choose(&self, keys: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        let numbers = Vec::from_iter(keys.iter().map(|key| key.extract().ok()));
        self.0.get()?.relay.choose(&numbers).map_err(|at| {
            PyKeyError::new_err(format!("the selector chose {:?}, which is not held", keys[at]))
        })
    }

    /// The `stepid` of each step of a window.
    fn stepids<'py>(&self, key: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, buffer) = (key.py(), &self.0.get()?.buffer);
        self.choose(vec![key])?;
        let id_key = buffer.replay().key(Role::StepId).unwrap_or_default();
        let mut sampler = buffer.replay().sampler(1).keys([id_key]).for_evaluation();
        let window = wait::call(py, Gil::Keep, None, || Ok(sampler.next()?))?;
        convert::to_array(py, buffer.stepids(&window.get(id_key)?.index(0)?)?)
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
