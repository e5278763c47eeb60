//! The replay.

mod bound;
mod ids;
mod input;
mod open_writer;
mod positions;
mod priorities;
#[cfg(target_os = "linux")]
pub(crate) mod processes;
mod rows;
mod saved;
pub(crate) mod settings;
mod shared;
#[cfg(target_os = "linux")]
mod sharing;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

use input::Declaration;
use positions::Positions;
use priorities::NewPriorities;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use saved::SavedReplay;
pub(crate) use shared::Shared;
use stepwell::batch::{Spec, Tensor};
use stepwell::replay::{self, Description};
use stepwell::streams::Stream as _;
pub(crate) use write::Writer;

use crate::arguments::{Timeout, named, whole};
use crate::checkpoint::Checkpoint;
use crate::convert::{self, Leaf, dtype_to_numpy};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::streams::Stream;
use crate::wait::{self, Gil};
use crate::warnings;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(ids::split_ids, module)?)?;
    module.add_function(wrap_pyfunction!(ids::with_identity, module)?)?;
    module.add_class::<Replay>()?;
    module.add_class::<Positions>()?;
    module.add_class::<SavedReplay>()?;
    module.add_class::<Writer>()?;
    module.add_class::<write::VectorWriter>()
}

type Object<'py> = Bound<'py, PyAny>;
type Dict<'py> = Bound<'py, PyDict>;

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
    pub(crate) fn inner(&self) -> PyResult<&replay::Replay> {
        Ok(&self.0.get()?.replay)
    }

    pub(crate) fn caught_up(&self, py: Python<'_>) -> PyResult<&replay::Replay> {
        Ok(self.shared()?.caught_up(py))
    }

    /// Makes the replay on another thread, since that may read a file.
    fn read(
        py: Python<'_>,
        spec: Vec<Declaration>,
        read: impl FnOnce() -> replay::Result<replay::Replay> + Send,
    ) -> Result<Self> {
        Ok(Self::of(Arc::new(Shared::new(py, wait::once(py, || Ok(read()?))?, spec)?)))
    }

    fn set_priorities(&self, py: Python<'_>, update: NewPriorities) -> Result<usize> {
        let (replay, (ids, priorities)) = (self.inner()?, update.ids_and_priorities()?);
        let gil = if priorities.len() > 4096 { Gil::Release } else { Gil::Keep };
        wait::call(py, gil, None, || Ok(replay.update_priorities(ids, priorities)?))
    }
}

#[pymethods]
impl Replay {
    #[new]
    fn new(settings: &Dict<'_>, spec: Vec<Declaration>) -> Result<Self> {
        let replay = settings::builder(settings)?.build()?;
        warnings::issue_pending()?;
        Ok(Self::of(Arc::new(Shared::new(settings.py(), replay, spec)?)))
    }

    /// With `settings` alone.
    #[staticmethod]
    fn restore(
        settings: &Dict<'_>,
        spec: Vec<Declaration>,
        checkpoint: &Checkpoint,
        name: &str,
    ) -> Result<Self> {
        let builder = settings::builder(settings)?;
        let checkpoint = checkpoint.inner()?;
        Self::read(settings.py(), spec, || builder.restore(checkpoint, name))
    }

    /// With the saved settings, but for those in `settings`.
    #[staticmethod]
    fn load(settings: &Dict<'_>, spec: Vec<Declaration>, saved: &SavedReplay) -> Result<Self> {
        let saved = saved.inner()?;
        let builder = settings::saved_builder(saved, settings)?;
        Self::read(settings.py(), spec, || builder.load(saved))
    }

    /// Only to read its steps, whatever its settings were.
    #[staticmethod]
    fn load_for_reading(py: Python<'_>, saved: &SavedReplay) -> Result<Self> {
        let saved = saved.inner()?;
        Self::read(py, Vec::new(), || saved.builder_for_reading()?.load(saved))
    }

    fn describe(&self) -> PyResult<String> {
        Ok(self.inner()?.describe().to_string())
    }

    /// What it holds, in one line.
    fn summary(&self) -> PyResult<String> {
        let Description { items, steps, episodes, columns, .. } = self.inner()?.describe();
        let [items, steps, episodes] = [(items, "item"), (steps, "step"), (episodes, "episode")]
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let counts = format!("{items} from {steps} in {episodes}");
        let columns = columns.iter().map(|own| format!("{} {}{:?}", own.key, own.dtype, own.shape));
        let columns = Vec::from_iter(columns).join(", ");
        Ok(if columns.is_empty() { counts } else { format!("{counts}: {columns}") })
    }

    /// The key that has the role of this name. If none has, it is empty, as no step's key can be.
    fn key(&self, role: &str) -> Result<&str> {
        Ok(self.inner()?.key(role.parse()?).unwrap_or_default())
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.caught_up(py)?.len())
    }

    fn identity(&self) -> PyResult<u32> {
        Ok(self.inner()?.identity())
    }

    /// Each path's shape and dtype.
    fn spec<'py>(&self, py: Python<'py>) -> PyResult<Option<Dict<'py>>> {
        self.inner()?.spec().map(|spec| spec_dict(py, spec)).transpose()
    }

    fn writer(&self, name: &Object<'_>) -> Result<Writer> {
        Writer::new(self.shared()?, named::<Option<String>>(name, "name")?.as_deref())
    }

    fn vector_writer(
        &self,
        environments: &Object<'_>,
        autoreset: &str,
        name: &Object<'_>,
    ) -> Result<write::VectorWriter> {
        let environments = whole(environments, "environments")?;
        let name: Option<String> = named(name, "name")?;
        write::VectorWriter::new(self.shared()?, environments, autoreset, name.as_deref())
    }

    fn sample<'py>(
        &self,
        items: &Object<'py>,
        timeout: Timeout,
        keys: Option<Vec<String>>,
        convert: Option<Py<PyAny>>,
    ) -> Result<Dict<'py>> {
        let (py, shared, items) = (items.py(), self.shared()?, whole(items, "items")?);
        shared.draw(py, items, timeout, &shared.output(convert), || {
            Ok(match &keys {
                None => shared.replay.sample(items),
                Some(keys) => shared.replay.request(items).keys(keys).sample(),
            }?)
        })
    }

    fn sample_into(&self, items: &Object<'_>, timeout: Timeout, out: Vec<Leaf<'_>>) -> Result<()> {
        let (py, shared, items) = (items.py(), self.shared()?, whole(items, "items")?);
        convert::fill_in_place(&out, |batch| {
            wait::call(py, shared.gil(convert::bytes(batch)), timeout.0, || {
                Ok(shared.replay.request(items).sample_into(batch)?)
            })
        })
    }

    #[expect(clippy::too_many_arguments, reason = "they are those of Python's call")]
    fn sampler(
        &self,
        items: &Object<'_>,
        ahead: &Object<'_>,
        threads: &Object<'_>,
        seed: Option<&Object<'_>>,
        evaluation: bool,
        keys: Option<Vec<String>>,
        convert: Option<Py<PyAny>>,
    ) -> PyResult<Stream> {
        let mut sampler = self.inner()?.sampler(whole(items, "items")?);
        sampler = sampler.ahead(whole(ahead, "ahead")?).threads(whole(threads, "threads")?);
        if let Some(seed) = seed {
            sampler = sampler.seed(whole(seed, "seed")?);
        }
        if let Some(keys) = keys {
            sampler = sampler.keys(keys);
        }
        if evaluation {
            sampler = sampler.for_evaluation();
        }
        let shared = self.shared()?;
        Ok(Stream::new(sampler.boxed(), shared.is_heavy, shared.output(convert)))
    }

    fn update(&self, ids: &Object<'_>, values: &Object<'_>, timeout: Timeout) -> Result<usize> {
        let (shared, ids) = (self.shared()?, ids::step_ids(ids)?);
        let batch = shared.read_update(values)?;
        let gil = shared.gil(convert::bytes(&batch));
        wait::call(values.py(), gil, timeout.0, || Ok(shared.replay.update(&ids, &batch)?))
    }

    fn update_priorities(&self, ids: &Object<'_>, priorities: &Object<'_>) -> Result<usize> {
        self.set_priorities(ids.py(), NewPriorities::read(ids, priorities)?)
    }

    /// The same for the rows of a zip's batch that came from source `number`, which `sources` says.
    fn update_priorities_from_source(
        &self,
        number: usize,
        sources: &Object<'_>,
        ids: &Object<'_>,
        priorities: &Object<'_>,
    ) -> Result<usize> {
        self.set_priorities(
            ids.py(),
            NewPriorities::read(ids, priorities)?.of_source(number, sources)?,
        )
    }

    fn priorities<'py>(&self, ids: &Object<'py>) -> Result<Object<'py>> {
        let (py, replay, ids) = (ids.py(), self.inner()?, ids::step_ids(ids)?);
        let priorities = Tensor::from(replay.priorities(&ids)?);
        // Under `step_priorities` there is one for each step, and otherwise one for each item.
        convert::to_array(py, priorities.reshape(ids::leading_axes(&ids)).unwrap_or(priorities))
    }

    fn set_beta(&self, beta: &Object<'_>) -> Result<()> {
        Ok(self.inner()?.set_beta(named(beta, "beta")?)?)
    }

    /// The total, the least, the number of infinite ones, and a new item's priority.
    fn masses(&self) -> PyResult<Option<(f64, f64, usize, f64)>> {
        let masses = self.inner()?.masses();
        Ok(masses
            .map(|masses| (masses.total, masses.least, masses.infinite, masses.entry_priority)))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Dict<'py>> {
        stats_dict(py, self.caught_up(py)?.stats())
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

    fn take_finished_episodes(&self, py: Python<'_>) -> PyResult<Vec<(u64, u64, f64)>> {
        let episodes = self.caught_up(py)?.take_finished_episodes().into_iter();
        Ok(episodes.map(|episode| (episode.writer, episode.length, episode.reward)).collect())
    }

    fn append(&self, py: Python<'_>, other: &Self) -> Result<()> {
        let (replay, other) = (self.inner()?, other.caught_up(py)?);
        wait::once(py, || Ok(replay.append(other)?))
    }

    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        let replay = self.caught_up(py)?;
        py.detach(|| replay.clear());
        Ok(())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.caught_up(py)?.close();
        Ok(())
    }

    fn positions(
        &self,
        py: Python<'_>,
        keys: Option<Vec<String>>,
        stack: Option<&Object<'_>>,
    ) -> Result<Positions> {
        self.caught_up(py)?;
        Ok(Positions::new(self.shared()?, keys, stack.map(settings::stacks).transpose()?))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        let replay = self.caught_up(py)?;
        wait::once(py, || Ok(replay.save(path)?))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let replay = self.caught_up(py)?;
        convert::to_array(py, wait::once(py, || saved::to_bytes(replay))?)
    }
}

/// Each path's shape and dtype.
fn spec_dict<'py>(py: Python<'py>, spec: &Spec) -> PyResult<Dict<'py>> {
    let dict = PyDict::new(py);
    for (path, leaf) in spec.iter() {
        dict.set_item(path, (PyTuple::new(py, leaf.shape())?, dtype_to_numpy(py, leaf.dtype())?))?;
    }
    Ok(dict)
}

fn stats_dict(py: Python<'_>, stats: replay::Stats) -> PyResult<Dict<'_>> {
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
