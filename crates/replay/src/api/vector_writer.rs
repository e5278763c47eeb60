//! Adding one step of many environments at once.

use std::fmt;
use std::time::Duration;

use stepwell_batch::Batch;

use super::replay::Replay;
use crate::config::Autoreset;
use crate::error::Result;
use crate::ops::{Adder, Input};

/// One step of every environment, with what else belongs to it. A plain `&Batch` converts to one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct VectorStep<'a>(Input<'a>);

impl<'a> VectorStep<'a> {
    /// `steps` is `[N, ...]`: a row for each environment, with the observation that the policy saw
    /// and, under `next/`, the one that the call returned.
    pub fn new(steps: &'a Batch) -> Self {
        Self(Input::new(steps))
    }

    /// Takes only the rows where `mask` is true. The other environments were not stepped.
    pub fn mask(self, mask: &'a [bool]) -> Self {
        Self(Input { mask: Some(mask), ..self.0 })
    }

    /// For [`Autoreset::SameStep`]: `[N, ...]` with a key `k` for each `next/k` of the steps. Only the
    /// rows of ended episodes are read, and if none has ended it may be left out.
    pub fn final_observations(self, finals: &'a Batch) -> Self {
        Self(Input { final_observations: Some(finals), ..self.0 })
    }

    /// A priority for each row, as in [`Writer::add_with_priority`](crate::Writer::add_with_priority).
    pub fn priorities(self, priorities: &'a [f64]) -> Self {
        Self(Input { priorities: Some(priorities), ..self.0 })
    }
}

impl<'a> From<&'a Batch> for VectorStep<'a> {
    fn from(steps: &'a Batch) -> Self {
        Self::new(steps)
    }
}

/// A [`Writer`](crate::Writer) for each of N environments, which takes the lock once for all.
///
/// ```
/// use stepwell_replay::{Autoreset, Replay, batch};
///
/// let replay = Replay::builder().build()?;
/// let mut writer = replay.vector_writer(1, Autoreset::NextStep);
/// for (obs, next, truncated) in [(0u8, 1u8, false), (1, 2, true), (2, 10, false), (10, 11, false)] {
///     writer.add(&batch! { "obs" => [obs], "next/obs" => [next], "truncated" => [truncated] })?;
/// }
///
/// let stored = replay.positions().all()?;
/// assert_eq!(stored.as_slice::<u8>("obs")?, [0, 1, 10]);
/// assert_eq!(stored.as_slice::<u8>("next/obs")?, [1, 2, 11]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct VectorWriter(Adder);

impl Replay {
    /// A new writer for `environments` environments. They take consecutive writer numbers.
    ///
    /// # Panics
    ///
    /// If there is no memory for so many. [`try_vector_writer`](Self::try_vector_writer) gives an error instead.
    pub fn vector_writer(&self, environments: usize, autoreset: Autoreset) -> VectorWriter {
        self.try_vector_writer(environments, autoreset).expect("there is memory for them")
    }

    /// Like [`vector_writer`](Self::vector_writer), but fails if there is no memory for so many environments.
    pub fn try_vector_writer(
        &self,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<VectorWriter> {
        Adder::new(&self.0, None, environments, autoreset).map(VectorWriter)
    }

    /// Like [`vector_writer`](Self::vector_writer), with a name as in [`named_writer`](Self::named_writer).
    pub fn named_vector_writer(
        &self,
        name: &str,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<VectorWriter> {
        Adder::new(&self.0, Some(name), environments, autoreset).map(VectorWriter)
    }
}

impl VectorWriter {
    /// Adds a step for each environment, or for none if any is at fault.
    pub fn add<'a>(&mut self, step: impl Into<VectorStep<'a>>) -> Result<()> {
        self.0.add_vector_step(step.into().0)
    }

    /// Adds a rollout, `[T, N, ...]`, as one [`add`](Self::add) for each time step would. A mask, final
    /// observations and priorities have both those axes too, the slices in row-major order.
    ///
    /// All steps are checked before any goes in, and a rate limit lets all through once it lets the first. If
    /// memory, the disk or the timeout gives out later, [`Error::Partial`](crate::Error::Partial) counts the
    /// time steps that went in.
    ///
    /// ```
    /// use stepwell_replay::{Autoreset, Replay, batch};
    ///
    /// let replay = Replay::builder().build()?;
    /// replay.vector_writer(2, Autoreset::Disabled).add_many(&batch! { "x" => [[0u8, 10], [1, 11], [2, 12]] })?;
    /// assert_eq!(replay.positions().all()?.as_slice::<u8>("x")?, [0, 1, 2, 10, 11, 12]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_many<'a>(&mut self, steps: impl Into<VectorStep<'a>>) -> Result<()> {
        self.0.add_vector_steps(steps.into().0)
    }

    /// Ends the episodes in progress where `mask` is true. Call it when you reset those environments
    /// yourself without their having ended, or under [`Autoreset::NextStep`] at any time.
    pub fn end_episodes(&mut self, mask: &[bool]) -> Result<()> {
        self.0.end_episodes(mask)
    }

    /// Makes each add give up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long. Default: never.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.0.set_timeout(timeout);
    }

    /// Closes each environment's writer, as dropping does.
    pub fn close(self) {}
}

impl fmt::Debug for VectorWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VectorWriter")
            .field("environments", &self.0.environments())
            .field("autoreset", &self.0.autoreset())
            .finish()
    }
}
