//! The handle.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stepwell::replay::Role;
use stepwell::share;
use stepwell::streams::Stream as _;

use super::remote::Remote;
use super::write::{VectorWriter, Writer};
use crate::arguments::{Timeout, named, whole};
use crate::convert::{DictWriter, Output};
use crate::error::Result;
use crate::lifetime::Owned;
use crate::replay::input::Input;
use crate::replay::priorities::NewPriorities;
use crate::replay::write::autoreset_named;
use crate::replay::{Dict, Object, ids, spec_dict, stats_dict};
use crate::streams::Stream;
use crate::wait::{self, Gil};

/// As for a local sampler.
const MOST_AHEAD: usize = 1 << 16;

#[pyclass(frozen, module = "stepwell._native.share")]
pub(super) struct Client {
    remote: Owned<Arc<Remote>>,
    batches: DictWriter,
}

impl Client {
    fn output(&self, convert: Option<Py<PyAny>>) -> PyResult<Output> {
        let step_id = self.remote.get()?.client().key(Role::StepId).unwrap_or_default();
        Ok(convert.map_or_else(Output::default, |convert| Output::new(convert, step_id)))
    }

    fn set_priorities(&self, py: Python<'_>, update: NewPriorities) -> Result<usize> {
        let (ids, priorities) = update.ids_and_priorities()?;
        self.remote
            .get()?
            .call(py, Timeout::NONE, |client| client.update_priorities(ids, priorities))
    }
}

#[pymethods]
impl Client {
    /// `from_note` gives the user's `spec`, from the replay's note.
    #[new]
    fn new(path: PathBuf, from_note: &Object<'_>) -> Result<Self> {
        let py = from_note.py();
        let client = wait::call(py, Gil::Release, None, || Ok(share::Client::connect(&path)?))?;
        let input = Input::new(py, from_note.call1((client.note(),))?.extract()?)?;
        let remote = Owned::new(Arc::new(Remote::new(client, input)));
        Ok(Self { remote, batches: DictWriter::default() })
    }

    fn key(&self, role: &str) -> Result<&str> {
        Ok(self.remote.get()?.client().key(role.parse()?).unwrap_or_default())
    }

    fn identity(&self) -> PyResult<u32> {
        Ok(self.remote.get()?.client().identity())
    }

    fn spec<'py>(&self, py: Python<'py>) -> Result<Option<Dict<'py>>> {
        let spec = self.remote.get()?.spec(py, Timeout::NONE)?;
        Ok(spec.map(|spec| spec_dict(py, spec)).transpose()?)
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Dict<'py>> {
        Ok(stats_dict(py, self.remote.get()?.call(py, Timeout::NONE, share::Client::stats)?)?)
    }

    fn writer(&self, name: &Object<'_>) -> Result<Writer> {
        let (py, remote, name) =
            (name.py(), self.remote.get()?, named::<Option<String>>(name, "name")?);
        let writer = remote.call(py, Timeout::NONE, |client| match &name {
            Some(name) => client.named_writer(name),
            None => client.writer(),
        })?;
        Ok(Writer::new(remote, writer))
    }

    fn vector_writer(
        &self,
        environments: &Object<'_>,
        autoreset: &str,
        name: &Object<'_>,
    ) -> Result<VectorWriter> {
        let (py, remote, name) =
            (name.py(), self.remote.get()?, named::<Option<String>>(name, "name")?);
        let (environments, autoreset) =
            (whole(environments, "environments")?, autoreset_named(autoreset));
        let writer = remote.call(py, Timeout::NONE, |client| match &name {
            Some(name) => client.named_vector_writer(name, environments, autoreset),
            None => client.vector_writer(environments, autoreset),
        })?;
        Ok(VectorWriter::new(remote, writer))
    }

    fn sample<'py>(
        &self,
        items: &Object<'py>,
        timeout: Timeout,
        keys: Option<Vec<String>>,
        convert: Option<Py<PyAny>>,
    ) -> Result<Dict<'py>> {
        let (py, items) = (items.py(), whole(items, "items")?);
        let batch = self.remote.get()?.call(py, timeout, |client| match &keys {
            Some(keys) => client.request(items).keys(keys).sample(),
            None => client.sample(items),
        })?;
        self.batches.write_as(py, batch, &self.output(convert)?)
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
    ) -> Result<Stream> {
        let (remote, ahead) = (self.remote.get()?, whole(ahead, "ahead")?);
        if ahead > MOST_AHEAD {
            let message = format!("`ahead`: expected at most {MOST_AHEAD}, got {ahead}");
            return Err(PyValueError::new_err(message).into());
        }
        let mut builder =
            remote.client().sampler(whole(items, "items")?).threads(whole(threads, "threads")?);
        if let Some(seed) = seed {
            builder = builder.seed(whole(seed, "seed")?);
        }
        if let Some(keys) = keys {
            builder = builder.keys(keys);
        }
        if evaluation {
            builder = builder.for_evaluation();
        }
        let sampler = remote.call(items.py(), Timeout::NONE, |_| builder.clone().open())?;
        Ok(Stream::new(sampler.prefetch(ahead).boxed(), true, self.output(convert)?))
    }

    fn update(&self, ids: &Object<'_>, values: &Object<'_>, timeout: Timeout) -> Result<usize> {
        let (py, remote, ids) = (ids.py(), self.remote.get()?, ids::step_ids(ids)?);
        let values = remote.read_update(values, timeout)?;
        remote.call(py, timeout, |client| client.update(&ids, &values))
    }

    fn update_priorities(&self, ids: &Object<'_>, priorities: &Object<'_>) -> Result<usize> {
        self.set_priorities(ids.py(), NewPriorities::read(ids, priorities)?)
    }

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

    fn set_beta(&self, beta: &Object<'_>) -> Result<()> {
        let (py, beta) = (beta.py(), named(beta, "beta")?);
        self.remote.get()?.call(py, Timeout::NONE, |client| client.set_beta(beta))
    }
}
