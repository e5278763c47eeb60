//! Reading steps by position, as Tianshou's buffers are read.

use std::fmt;
use std::ops::Range;

use stepwell_batch::{Batch, Slice, Tensor};

use super::replay::Replay;
use crate::config::{Stack, Stacks, owned_keys};
use crate::error::Result;
use crate::ops::{Direction, HeldSteps, Steps};

/// Reads a replay's steps by position, whatever its items and selector are, and without counting as sampling.
///
/// Position 0 is the oldest step, and a negative one counts from the end. With several writers,
/// positions run through one writer's steps after another, in the order in which the writers were
/// made. Each call sees the replay at one moment; positions shift as steps are added and evicted.
///
/// ```
/// use stepwell_replay::{Capacity, Replay, batch};
///
/// let replay = Replay::builder().capacity(Capacity::Steps(4)).stack(["frame"], 3).build()?;
/// let ends = [false, false, false, false, true, false];
/// replay.writer().add_many(&batch! { "frame" => [1u8, 2, 3, 4, 5, 6], "terminated" => ends })?;
///
/// let steps = replay.positions();
/// assert_eq!(steps.get(&[1, -1])?.as_slice::<u8>("frame")?, [3, 3, 4, /**/ 6, 6, 6]);
/// assert_eq!(steps.next(&[0, 1, 2, 3])?, [1, 2, 2, 3]);
/// assert_eq!(steps.unstacked().slice(1..3)?.as_slice::<u8>("frame")?, [4, 5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Positions<'a> {
    replay: &'a Replay,
    keys: Option<Vec<String>>,
    stacks: Stacks,
}

impl Replay {
    /// Its steps by position, with every key, `step_id`, and the replay's frame stacks.
    pub fn positions(&self) -> Positions<'_> {
        Positions {
            replay: self,
            keys: None,
            stacks: self.0.core().settings().choices().stacks.clone(),
        }
    }
}

impl Positions<'_> {
    /// Reads only these keys, or trees of keys.
    pub fn keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: Some(owned_keys(keys)), ..self }
    }

    /// Stacks these keys as [`Builder::stack`](crate::Builder::stack) does, whatever the replay's own depth.
    pub fn stack(self, keys: impl IntoIterator<Item = impl Into<String>>, depth: usize) -> Self {
        self.stack_with(keys, Stack::new(depth))
    }

    /// Like [`stack`](Self::stack), as [`Builder::stack_with`](crate::Builder::stack_with) does.
    pub fn stack_with(
        mut self,
        keys: impl IntoIterator<Item = impl Into<String>>,
        stack: Stack,
    ) -> Self {
        self.stacks.add(keys, stack);
        self
    }

    /// Reads single frames.
    pub fn unstacked(self) -> Self {
        Self { stacks: Stacks::default(), ..self }
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.replay.0.core().ask(|index| index.timeline().len())
    }

    /// Whether there are no steps.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The steps at `positions`, `[positions.len(), ...]`.
    pub fn get(&self, positions: &[isize]) -> Result<Batch> {
        self.hold(Steps::At(positions))?.read()
    }

    /// The steps in a range, or in a [`Slice`] with Python's rules.
    pub fn slice(&self, slice: impl Into<Slice>) -> Result<Batch> {
        self.hold(Steps::In(slice.into()))?.read()
    }

    /// Every step. A replay that has no spec yet gives a batch with no keys.
    pub fn all(&self) -> Result<Batch> {
        self.slice(..)
    }

    /// The steps with these ids, along the same leading axes. Padding gives zeros, and a step that is
    /// [no longer held](Replay::holds) is an error.
    ///
    /// ```
    /// use stepwell_replay::{Replay, batch};
    ///
    /// let replay = Replay::builder().windows(2).build()?;
    /// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
    /// let batch = replay.sample(5)?;
    /// assert_eq!(replay.positions().by_id(batch.get("step_id")?)?, batch);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn by_id(&self, ids: &Tensor) -> Result<Batch> {
        self.replay.0.steps_with_ids(ids, self.keys.as_deref(), &self.stacks)
    }

    /// The positions of each episode's held steps, in order. Episodes in progress are among them.
    pub fn episodes(&self) -> Vec<Range<usize>> {
        self.replay.0.positions_of_episodes()
    }

    /// Each writer that has steps, by number, with the range of their [indices](crate::StepId::index).
    pub fn writers(&self) -> Vec<(u64, Range<u64>)> {
        self.replay.0.rows_of_writers()
    }

    /// Those steps that are still held, of each writer and range of [indices](crate::StepId::index) in
    /// turn. Unlike positions, indices never shift. It copies nothing yet, and the steps can be read
    /// later even if they have been evicted by then.
    ///
    /// ```
    /// use stepwell_replay::{Replay, batch};
    ///
    /// let replay = Replay::builder().build()?;
    /// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
    /// let pinned = replay.positions().pin([(0, 2..9), (0, 0..1)])?;
    /// replay.clear();
    /// assert_eq!(pinned.read()?.as_slice::<u8>("x")?, [3, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pin(&self, ranges: impl IntoIterator<Item = (u64, Range<u64>)>) -> Result<Pinned> {
        Ok(Pinned(self.hold(Steps::OfWriters(&Vec::from_iter(ranges)))?.allowing_updates()))
    }

    /// For each position, that of the step before in its episode, or its own if there is none.
    pub fn previous(&self, positions: &[isize]) -> Result<Vec<isize>> {
        self.replay.0.neighbours(positions, Direction::Previous)
    }

    /// For each position, that of the step after in its episode, or its own if there is none yet.
    pub fn next(&self, positions: &[isize]) -> Result<Vec<isize>> {
        self.replay.0.neighbours(positions, Direction::Next)
    }

    /// The position of each writer's newest step, where its episode is still going on.
    pub fn unfinished(&self) -> Vec<isize> {
        self.replay.0.unfinished_positions()
    }

    fn hold(&self, steps: Steps<'_>) -> Result<HeldSteps> {
        self.replay.0.hold_steps(steps, self.keys.as_deref(), &self.stacks)
    }
}

/// Steps that stay readable for as long as this is kept, from [`Positions::pin`].
///
/// It keeps their chunks in memory or on disk, outside any byte budget.
#[must_use]
pub struct Pinned(HeldSteps);

impl Pinned {
    /// The number of steps.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies the steps out. Updates made since they were pinned may show.
    pub fn read(self) -> Result<Batch> {
        self.0.read()
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.len()).finish_non_exhaustive()
    }
}
