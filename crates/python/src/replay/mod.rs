//! The replay.

mod ids;
pub(crate) mod settings;
mod shared;
mod write;

use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use shared::Expected;
pub(crate) use shared::Shared;
use stepwell::batch::{Batch, DType, Slice, Tensor};
use stepwell::replay::Positions;
use stepwell::streams::Stream as _;
pub(crate) use write::Writer;

use crate::arguments::{self, Timeout, named, whole};
use crate::checkpoint::Checkpoint;
use crate::convert::{self, Declared, DictWriter, dtype_from_numpy, dtype_to_numpy, to_tensor};
use crate::error::{Result, with_key};
use crate::lifetime::Owned;
use crate::streams::Stream;
use crate::wait::{self, Gil};
use crate::warnings;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(ids::split_ids, module)?)?;
    module.add_function(wrap_pyfunction!(ids::with_identity, module)?)?;
    module.add_class::<Replay>()?;
    module.add_class::<Writer>()?;
    module.add_class::<write::VectorWriter>()
}

type Dict<'py> = Bound<'py, PyDict>;
/// The keys to read, and the frame stacks if they are not the replay's own.
type View = (Option<Vec<String>>, Option<Vec<(String, usize)>>);

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(crate) struct Replay(Owned<Arc<Shared>>);

impl Replay {
    pub(crate) fn of(shared: Arc<Shared>) -> Self {
        Self(Owned::new(shared))
    }

    #[inline]
    pub(crate) fn shared(&self) -> PyResult<&Arc<Shared>> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn inner(&self) -> PyResult<&stepwell::replay::Replay> {
        Ok(&self.0.get()?.replay)
    }

    fn positions(&self, (keys, stacks): &View) -> PyResult<Positions<'_>> {
        let mut positions = self.inner()?.positions();
        if let Some(keys) = keys {
            positions = positions.keys(keys);
        }
        Ok(match stacks {
            None => positions,
            Some(stacks) => stacks.iter().fold(positions.unstacked(), |positions, (key, depth)| {
                positions.stack([key], *depth)
            }),
        })
    }
}

#[pymethods]
impl Replay {
    #[new]
    fn new(
        settings: &Dict<'_>,
        spec: Vec<(String, Bound<'_, PyAny>, Option<Vec<usize>>)>,
        is_heavy: bool,
        restore: Option<(PyRef<'_, Checkpoint>, String)>,
    ) -> Result<Self> {
        let (py, builder) = (settings.py(), settings::builder(settings)?);
        let (mut dtypes, mut expected) = (Vec::new(), Vec::<Expected>::new());
        for (key, dtype, shape) in spec {
            let dtype = declared_dtype(&dtype).map_err(|error| with_key(py, &key, error.into()))?;
            dtypes.push((key.clone(), dtype));
            expected.push((key, shape));
        }
        let replay = match restore {
            None => builder.build()?,
            Some((checkpoint, name)) => {
                let checkpoint = checkpoint.inner()?;
                wait::once(py, || Ok(builder.restore(checkpoint, &name)?))?
            }
        };
        warnings::issue(warnings::take())?;
        Ok(Self::of(Arc::new(Shared::new(replay, Declared(dtypes.into()), expected, is_heavy)?)))
    }

    fn __len__(&self) -> PyResult<usize> {
        Ok(self.inner()?.len())
    }

    fn identity(&self) -> PyResult<u32> {
        Ok(self.inner()?.identity())
    }

    /// Each path's shape and dtype.
    fn spec<'py>(&self, py: Python<'py>) -> PyResult<Option<Dict<'py>>> {
        let Some(spec) = self.inner()?.spec() else { return Ok(None) };
        let dict = PyDict::new(py);
        for (path, leaf) in spec.iter() {
            dict.set_item(
                path,
                (PyTuple::new(py, leaf.shape())?, dtype_to_numpy(py, leaf.dtype())?),
            )?;
        }
        Ok(Some(dict))
    }

    fn writer(&self, name: &Bound<'_, PyAny>) -> Result<Writer> {
        Writer::new(self.shared()?, named::<Option<String>>(name, "name")?.as_deref())
    }

    fn vector_writer(
        &self,
        environments: &Bound<'_, PyAny>,
        autoreset: &str,
        name: &Bound<'_, PyAny>,
    ) -> Result<write::VectorWriter> {
        let environments = whole(environments, "environments")?;
        let name: Option<String> = named(name, "name")?;
        write::VectorWriter::new(self.shared()?, environments, autoreset, name.as_deref())
    }

    fn sample<'py>(&self, items: &Bound<'py, PyAny>, timeout: Timeout) -> Result<Dict<'py>> {
        let (py, shared, items) = (items.py(), self.shared()?, whole(items, "items")?);
        shared.dict(py, shared.draw(py, items, timeout, || Ok(shared.replay.sample(items)?))?)
    }

    fn sampler(
        &self,
        items: &Bound<'_, PyAny>,
        ahead: &Bound<'_, PyAny>,
        threads: &Bound<'_, PyAny>,
        seed: Option<&Bound<'_, PyAny>>,
        evaluation: bool,
    ) -> PyResult<Stream> {
        let mut sampler = self.inner()?.sampler(whole(items, "items")?);
        sampler = sampler.ahead(whole(ahead, "ahead")?).threads(whole(threads, "threads")?);
        if let Some(seed) = seed {
            sampler = sampler.seed(whole(seed, "seed")?);
        }
        if evaluation {
            sampler = sampler.for_evaluation();
        }
        Ok(Stream::new(sampler.boxed(), self.shared()?.is_heavy))
    }

    fn update(
        &self,
        ids: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
        timeout: Timeout,
    ) -> Result<usize> {
        let (shared, ids) = (self.shared()?, ids::step_ids(ids)?);
        let batch = shared.read_update(values)?;
        let gil = shared.gil(convert::bytes(&batch));
        wait::call(values.py(), gil, timeout.0, || Ok(shared.replay.update(&ids, &batch)?))
    }

    fn update_priorities(
        &self,
        ids: &Bound<'_, PyAny>,
        priorities: &Bound<'_, PyAny>,
    ) -> Result<usize> {
        let (py, replay, ids) = (ids.py(), self.inner()?, ids::step_ids(ids)?);
        let priorities = arguments::tensor(priorities, "priorities", DType::F64)?;
        ids::check_priority_axes(&ids, &priorities)?;
        let priorities = priorities.as_slice::<f64>()?;
        let gil = if priorities.len() > 4096 { Gil::Release } else { Gil::Keep };
        wait::call(py, gil, None, || Ok(replay.update_priorities(&ids, priorities)?))
    }

    fn set_beta(&self, beta: &Bound<'_, PyAny>) -> Result<()> {
        Ok(self.inner()?.set_beta(named(beta, "beta")?)?)
    }

    /// The total, the least, the number of infinite ones, and a new item's priority.
    fn masses(&self) -> PyResult<Option<(f64, f64, usize, f64)>> {
        let masses = self.inner()?.masses();
        Ok(masses
            .map(|masses| (masses.total, masses.least, masses.infinite, masses.entry_priority)))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Dict<'py>> {
        let stats = self.inner()?.stats();
        let counts = [
            ("items", stats.items as u64),
            ("steps", stats.steps as u64),
            ("bytes", stats.bytes as u64),
            ("inserts", stats.inserts),
            ("item_inserts", stats.item_inserts),
            ("samples", stats.samples),
            ("sampled_steps", stats.sampled_steps),
            ("updates", stats.updates),
            ("dropped_updates", stats.dropped_updates),
        ];
        let dict = counts.into_py_dict(py)?;
        dict.set_item("add_wait", stats.add_wait.as_secs_f64())?;
        dict.set_item("sample_wait", stats.sample_wait.as_secs_f64())?;
        dict.set_item("replay_ratio", stats.replay_ratio())?;
        Ok(dict)
    }

    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Dict<'py>> {
        let usage = self.inner()?.usage();
        let bytes = [
            ("memory", usage.memory()),
            ("chunks", usage.chunks),
            ("index", usage.index),
            ("pooled", usage.pooled),
            ("saving", usage.saving),
            ("disk", usage.disk),
        ];
        bytes.into_py_dict(py)
    }

    fn take_finished_episodes(&self) -> PyResult<Vec<(u64, u64, f64)>> {
        let episodes = self.inner()?.take_finished_episodes().into_iter();
        Ok(episodes.map(|episode| (episode.writer, episode.length, episode.reward)).collect())
    }

    fn append(&self, py: Python<'_>, other: &Self) -> Result<()> {
        let (replay, other) = (self.inner()?, other.inner()?);
        wait::once(py, || Ok(replay.append(other)?))
    }

    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        let replay = self.inner()?;
        py.detach(|| replay.clear());
        Ok(())
    }

    fn close(&self) -> PyResult<()> {
        self.inner()?.close();
        Ok(())
    }

    fn get<'py>(&self, at: &Bound<'py, PyAny>, view: View) -> Result<Dict<'py>> {
        let (py, positions, at) = (at.py(), self.positions(&view)?, indices(at)?);
        self.shared()?.dict(py, read(py, || positions.get(&at))?)
    }

    fn slice<'py>(
        &self,
        py: Python<'py>,
        start: Option<isize>,
        stop: Option<isize>,
        step: Option<isize>,
        view: View,
    ) -> Result<Dict<'py>> {
        let (positions, slice) =
            (self.positions(&view)?, Slice::new(start, stop, step.unwrap_or(1)));
        self.shared()?.dict(py, read(py, || positions.slice(slice))?)
    }

    /// Each writer's steps from its index in `starts` on, and the indices at which they end.
    fn since<'py>(&self, py: Python<'py>, starts: Vec<u64>) -> Result<(Dict<'py>, Vec<u64>)> {
        let (positions, mut ends) = (self.inner()?.positions(), starts.clone());
        for (writer, held) in positions.writers() {
            ends.get_mut(writer as usize).into_iter().for_each(|end| *end = held.end);
        }
        let ranges = (0..).zip(starts.iter().zip(&ends).map(|(&start, &end)| start..end));
        let steps = read(py, || positions.pin(ranges.clone())?.read())?;
        Ok((DictWriter::flat().write(py, steps)?, ends))
    }

    fn neighbours<'py>(&self, at: &Bound<'py, PyAny>, later: bool) -> Result<Bound<'py, PyAny>> {
        let (py, positions, at) = (at.py(), self.inner()?.positions(), indices(at)?);
        let found = if later { positions.next(&at) } else { positions.previous(&at) }?;
        convert::to_array(py, Tensor::from(Vec::from_iter(found.into_iter().map(|at| at as i64))))
    }

    fn unfinished(&self) -> PyResult<Vec<isize>> {
        Ok(self.inner()?.positions().unfinished())
    }
}

fn indices(at: &Bound<'_, PyAny>) -> Result<Vec<isize>> {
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

/// Runs a read by position, which may wait for an update.
fn read(
    py: Python<'_>,
    read: impl Fn() -> stepwell::replay::Result<Batch> + Sync,
) -> Result<Batch> {
    wait::call(py, Gil::Release, None, || Ok(read()?))
}

/// A dtype in `spec`: one of NumPy's, or the name of the one that NumPy lacks.
fn declared_dtype(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    match dtype.extract::<&str>() {
        Ok("bfloat16") => Ok(DType::BF16),
        _ => dtype_from_numpy(dtype.cast()?),
    }
}
