//! Streams of batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::Batch;
use stepwell::streams::{self, BoxStream, Mixer, State, Stream as _, Zip};

use crate::arguments::{Timeout, named, whole};
use crate::convert::{self, DictWriter, Output, Reader};
use crate::error::Result;
use crate::lifetime::{Owned, callback};
use crate::turns::Turns;
use crate::wait::{self, Gil, SHORT_COPY};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Stream>()
}

/// A stream that both its Python object and the stages after it hold.
#[derive(Clone)]
pub(crate) struct Source(Arc<Turns<BoxStream<Batch>>>);

impl streams::Stream for Source {
    type Item = Batch;

    fn next(&mut self) -> streams::Result<Batch> {
        self.0.lock()?.next()
    }

    fn save(&self) -> streams::Result<State> {
        self.0.lock()?.save()
    }

    fn load(&mut self, state: &State) -> streams::Result<()> {
        self.0.lock()?.load(state)
    }
}

#[pyclass(frozen, module = "stepwell._native.streams")]
pub(crate) struct Stream {
    source: Owned<Source>,
    /// Whether even a small batch may be decoded, read from the disk or shown to a Python function.
    is_heavy: bool,
    last_bytes: AtomicUsize,
    batches: DictWriter,
    output: Output,
}

impl Stream {
    pub(crate) fn new(stream: BoxStream<Batch>, is_heavy: bool, output: Output) -> Self {
        let source = Owned::new(Source(Arc::new(Turns::new(stream))));
        let (last_bytes, batches) = (usize::MAX.into(), DictWriter::default());
        Self { source, is_heavy, last_bytes, batches, output }
    }

    /// A stage that reads `sources`. Its batches come out as the first one's do.
    fn after(sources: &[&Self], stage: BoxStream<Batch>) -> Self {
        let is_heavy = sources.iter().any(|source| source.is_heavy);
        let output = sources.first().map(|first| first.output.clone());
        Self::new(stage, is_heavy, output.unwrap_or_default())
    }

    pub(crate) fn source(&self) -> PyResult<Source> {
        self.source.get().cloned()
    }
}

#[pymethods]
impl Stream {
    fn next<'py>(&self, py: Python<'py>, timeout: Timeout) -> Result<Bound<'py, PyDict>> {
        let is_long = self.is_heavy || self.last_bytes.load(Relaxed) > SHORT_COPY;
        let (gil, mut source) = (if is_long { Gil::Release } else { Gil::Keep }, self.source()?);
        let batch = wait::call(py, gil, timeout.0, || Ok(source.next()?))?;
        self.last_bytes.store(convert::bytes(&batch), Relaxed);
        self.batches.write_as(py, batch, &self.output)
    }

    /// A stage that gives each batch to `function`, and goes on with the dict that it returns.
    fn map(&self, function: Py<PyAny>) -> PyResult<Self> {
        let (batches, results) = (DictWriter::default(), Reader::default());
        let output = self.output.clone();
        let apply = move |batch| {
            callback(|py| {
                let result = function.bind(py).call1((batches.write_as(py, batch, &output)?,))?;
                Ok(results.read(&result, None)?)
            })
        };
        Ok(Self::new(self.source()?.try_map(apply).boxed(), true, self.output.clone()))
    }

    fn consec(
        &self,
        length: &Bound<'_, PyAny>,
        count: &Bound<'_, PyAny>,
        prefix: &Bound<'_, PyAny>,
        strict: bool,
    ) -> PyResult<Self> {
        let consec = self.source()?.consec(whole(length, "length")?, whole(count, "count")?);
        let consec = consec.prefix(whole(prefix, "prefix")?).strict(strict);
        Ok(Self::after(&[self], consec.contiguous(true).boxed()))
    }

    #[staticmethod]
    fn zip(sources: Vec<PyRef<'_, Self>>, label: bool) -> Result<Self> {
        let streams = Vec::from_iter(sources.iter().map(|stream| &**stream));
        let sources = sources.iter().map(|source| source.source()).collect::<PyResult<Vec<_>>>()?;
        Ok(Self::after(&streams, Zip::new(sources)?.label(label).boxed()))
    }

    #[staticmethod]
    fn mix(sources: &Bound<'_, PyAny>, seed: &Bound<'_, PyAny>) -> Result<Self> {
        let sources: Vec<(String, f64, PyRef<'_, Self>)> = named(sources, "weights")?;
        let seed = whole(seed, "seed")?;
        let streams = Vec::from_iter(sources.iter().map(|(.., stream)| &**stream));
        let sources =
            sources.iter().map(|(name, weight, own)| Ok((name.clone(), *weight, own.source()?)));
        Ok(Self::after(&streams, Mixer::new(sources.collect::<PyResult<Vec<_>>>()?, seed)?.boxed()))
    }
}
