//! Adding one step of many environments to another process's replay.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use stepwell_batch::Batch;
use stepwell_replay::Autoreset;

use super::connection::{Connection, Deadline};
use crate::error::Result;
use crate::protocol::{AUTORESETS, Request, VectorSteps, VectorWriterRequest};

/// One step of every environment, as in the replay's own [`VectorStep`](stepwell_replay::VectorStep).
/// A plain `&Batch` converts to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct VectorStep(VectorSteps);

impl VectorStep {
    /// `steps` has a row for each environment.
    pub fn new(steps: &Batch) -> Self {
        Self(VectorSteps { steps: steps.clone(), ..VectorSteps::default() })
    }

    /// Takes only the rows where `mask` is true.
    pub fn mask(self, mask: &[bool]) -> Self {
        Self(VectorSteps { mask: Some(mask.to_vec()), ..self.0 })
    }

    /// For [`Autoreset::SameStep`]: a key `k` for each `next/k` of the steps.
    pub fn final_observations(self, finals: &Batch) -> Self {
        Self(VectorSteps { final_observations: Some(finals.clone()), ..self.0 })
    }

    /// A priority for each row.
    pub fn priorities(self, priorities: &[f64]) -> Self {
        Self(VectorSteps { priorities: Some(priorities.to_vec()), ..self.0 })
    }

    /// A rollout that the replay has checked, without its first `time_steps`.
    fn after(&self, time_steps: usize, environments: usize) -> Result<VectorSteps> {
        let VectorSteps { steps, mask, final_observations, priorities } = &self.0;
        let (rest, rows) =
            (|batch: &Batch| batch.slice(0, time_steps..), time_steps * environments);
        Ok(VectorSteps {
            steps: rest(steps)?,
            mask: mask.as_ref().map(|mask| mask[rows..].to_vec()),
            final_observations: final_observations.as_ref().map(rest).transpose()?,
            priorities: priorities.as_ref().map(|priorities| priorities[rows..].to_vec()),
        })
    }
}

impl From<&Batch> for VectorStep {
    fn from(steps: &Batch) -> Self {
        Self::new(steps)
    }
}

/// Adds the steps of many environments, as the replay's own [`VectorWriter`](stepwell_replay::VectorWriter)
/// does. When an add returns, its steps are in the replay.
pub struct VectorWriter {
    connection: Connection,
    environments: usize,
    timeout: Option<Duration>,
}

impl VectorWriter {
    pub(super) fn open(
        folder: &Path,
        name: Option<&str>,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<Self> {
        let autoreset = AUTORESETS.iter().position(|&mode| mode == autoreset).unwrap_or(usize::MAX);
        let request =
            Request::OpenVectorWriter { name: name.map(str::to_owned), environments, autoreset };
        let mut connection = Connection::open(folder)?;
        connection.call::<()>(&request, &Deadline::after(None))?;
        Ok(Self { connection, environments, timeout: None })
    }

    /// Adds a step for each environment, or for none if any is at fault.
    pub fn add(&mut self, step: impl Into<VectorStep>) -> Result<()> {
        self.call(VectorWriterRequest::Add(step.into().0))
    }

    /// Adds a rollout, `[T, N, ...]`, which must take less than 4 GiB. If it stops part of the way, the
    /// error says how many time steps were [`added`](crate::Error::added).
    pub fn add_many(&mut self, steps: impl Into<VectorStep>) -> Result<()> {
        let steps = steps.into();
        let request = |first| {
            let rest =
                if first == 0 { steps.0.clone() } else { steps.after(first, self.environments)? };
            Ok(Request::VectorWriter(VectorWriterRequest::AddMany(rest)))
        };
        self.connection.add_many(request, &Deadline::after(self.timeout))
    }

    /// Ends the episodes in progress where `mask` is true.
    pub fn end_episodes(&mut self, mask: &[bool]) -> Result<()> {
        self.call(VectorWriterRequest::EndEpisodes(mask.to_vec()))
    }

    /// Makes each call give up after waiting this long. Default: never.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Closes each environment's writer, as dropping does.
    pub fn close(self) {}

    fn call(&mut self, request: VectorWriterRequest) -> Result<()> {
        self.connection.call(&Request::VectorWriter(request), &Deadline::after(self.timeout))
    }
}

impl Drop for VectorWriter {
    fn drop(&mut self) {
        self.connection.close();
    }
}

impl fmt::Debug for VectorWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VectorWriter")
            .field("environments", &self.environments)
            .finish_non_exhaustive()
    }
}
