//! Writing a directory of checkpoints.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use stepwell::streams::{self, Interrupt, State, Stream as _};

use crate::arguments::{Timeout, whole};
use crate::checkpoint::Checkpoint;
use crate::error::{ClosedError, Result};
use crate::lifetime::Owned;
use crate::replay::Replay;
use crate::streams::Stream;
use crate::turns::Turns;
use crate::wait::{self, Gil};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Checkpoints>()?;
    module.add_class::<Checkpoint>()?;
    module.add_class::<Saving>()
}

/// Waits for a save, as part of an attempt of [`wait::call`].
fn until(is_done: impl Fn() -> bool) -> streams::Result<()> {
    while !is_done() {
        if Interrupt::current().is_some_and(|interrupt| interrupt.is_raised()) {
            return Err(streams::Error::Interrupted);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn until_idle(checkpoints: &streams::Checkpoints) -> streams::Result<()> {
    until(|| !checkpoints.is_saving())
}

/// A stream's state, taken before the save begins so that the save waits for no lock.
struct Taken(State);

impl streams::Stream for Taken {
    type Item = ();

    fn next(&mut self) -> streams::Result<()> {
        Err(streams::Error::End)
    }

    fn save(&self) -> streams::Result<State> {
        Ok(self.0.clone())
    }

    fn load(&mut self, state: &State) -> streams::Result<()> {
        self.0 = state.clone();
        Ok(())
    }
}

#[pyclass(frozen, module = "stepwell._native.checkpoint")]
struct Checkpoints(Owned<Turns<Option<streams::Checkpoints>>>);

impl Checkpoints {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        timeout: Timeout,
        mut work: impl FnMut(&mut streams::Checkpoints) -> Result<T> + Send,
    ) -> Result<T> {
        let checkpoints = self.0.get()?;
        wait::call(py, Gil::Release, timeout.0, || {
            let closed = || ClosedError::new_err("the directory of checkpoints is closed");
            work(checkpoints.lock()?.as_mut().ok_or_else(closed)?)
        })
    }
}

#[pymethods]
impl Checkpoints {
    #[new]
    fn new(py: Python<'_>, directory: PathBuf, keep: &Bound<'_, PyAny>) -> Result<Self> {
        let builder = streams::Checkpoints::builder().keep(whole(keep, "keep")?);
        let checkpoints = wait::once(py, || Ok(builder.open(directory)?))?;
        Ok(Self(Owned::new(Turns::new(Some(checkpoints)))))
    }

    fn save(
        &self,
        step: &Bound<'_, PyAny>,
        replays: Vec<(String, PyRef<'_, Replay>)>,
        streams: Vec<(String, PyRef<'_, Stream>)>,
        pickles: Vec<(String, Bound<'_, PyBytes>)>,
        timeout: Timeout,
    ) -> Result<Saving> {
        let (py, step) = (step.py(), whole(step, "step")?);
        let replays = replays.iter().map(|(name, replay)| Ok((name, replay.caught_up(py)?)));
        let replays = replays.collect::<PyResult<Vec<_>>>()?;
        let streams = streams.iter().map(|(name, stream)| Ok((name, stream.source()?)));
        let streams = streams.collect::<PyResult<Vec<_>>>()?;
        let pickles = Vec::from_iter(pickles.iter().map(|(name, bytes)| (name, bytes.as_bytes())));
        let saving = self.with(py, timeout, |checkpoints| {
            until_idle(checkpoints)?;
            let states = streams.iter().map(|(name, stream)| Ok((name, Taken(stream.save()?))));
            let states = states.collect::<Result<Vec<_>>>()?;
            let mut draft = checkpoints.begin(step);
            draft = replays.iter().fold(draft, |draft, (name, replay)| draft.part(name, *replay));
            draft = states.iter().fold(draft, |draft, (name, state)| draft.stream(name, state));
            for (name, bytes) in &pickles {
                let mut copy = Vec::new();
                copy.try_reserve_exact(bytes.len())?;
                copy.extend_from_slice(bytes);
                draft = draft.bytes(name, copy);
            }
            Ok(draft.commit()?)
        })?;
        Ok(Saving(Owned::new(Mutex::new(Some(saving)))))
    }

    fn is_saving(&self, py: Python<'_>) -> Result<bool> {
        self.with(py, Timeout::NONE, |checkpoints| Ok(checkpoints.is_saving()))
    }

    fn wait(&self, py: Python<'_>, timeout: Timeout) -> Result<()> {
        self.with(py, timeout, |checkpoints| Ok(checkpoints.wait()?))
    }

    fn latest(&self, py: Python<'_>) -> Result<Option<Checkpoint>> {
        self.with(py, Timeout::NONE, |checkpoints| Ok(checkpoints.latest()?.map(Checkpoint::new)))
    }

    /// Those whose manifests can be read.
    fn list(&self, py: Python<'_>) -> Result<Vec<Checkpoint>> {
        self.with(py, Timeout::NONE, |checkpoints| {
            Ok(checkpoints.list().flatten().map(Checkpoint::new).collect())
        })
    }

    /// Removes those whose step is not from `first` to `last`.
    fn retain(&self, py: Python<'_>, first: u64, last: u64) -> Result<()> {
        self.with(py, Timeout::NONE, |checkpoints| {
            until_idle(checkpoints)?;
            checkpoints.retain(|step| (first..=last).contains(&step));
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>, timeout: Timeout) -> Result<()> {
        let checkpoints = self.0.get()?;
        wait::call(py, Gil::Release, timeout.0, || {
            let mut held = checkpoints.lock()?;
            held.as_ref().map_or(Ok(()), until_idle)?;
            Ok(held.take().map_or(Ok(()), |mut checkpoints| checkpoints.wait())?)
        })
    }
}

#[pyclass(frozen, module = "stepwell._native.checkpoint")]
struct Saving(Owned<Mutex<Option<streams::Saving>>>);

#[pymethods]
impl Saving {
    fn is_finished(&self) -> PyResult<bool> {
        Ok(is_finished(self.0.get()?))
    }

    fn wait(&self, py: Python<'_>, timeout: Timeout) -> Result<()> {
        let saving = self.0.get()?;
        wait::call(py, Gil::Release, timeout.0, || Ok(until(|| is_finished(saving))?))
    }

    /// After `wait`, the step and the bytes written and shared. `None` if an earlier call took that.
    fn take(&self, py: Python<'_>) -> Result<Option<(u64, u64, u64)>> {
        let saving = self.0.get()?.lock().take();
        let saved = py.detach(|| saving.map(streams::Saving::wait)).transpose()?;
        Ok(saved.map(|saved| (saved.step, saved.bytes_written, saved.bytes_shared)))
    }
}

fn is_finished(saving: &Mutex<Option<streams::Saving>>) -> bool {
    saving.lock().as_ref().is_none_or(streams::Saving::is_finished)
}
