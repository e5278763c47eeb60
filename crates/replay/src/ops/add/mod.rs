//! The one add routine.
//!
//! Every add is `T` time steps of `N` environments: a plain writer is the case `N = 1`, and a single step
//! the case `T = 1`.
//!
//! 1. **Check** all of it against the spec, decide what each step is (`classify`), and compare each
//!    observation with the one that the step before led to. So an add that is at fault changes nothing.
//! 2. Then, for a *block* of whole time steps at a time (`block`):
//!    - **place** its steps in open chunks, opening new ones as needed;
//!    - **stage** their values there, without the lock;
//!    - **publish** them under the lock.

mod block;
mod classify;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use block::Block;
use classify::StepKind;
use stepwell_batch::Batch;

use super::shared::Shared;
use crate::config::{Autoreset, NEXT};
use crate::core::OpenWriter;
use crate::error::{Error, Result, require};
use crate::index::LaneId;
use crate::mem;
use crate::schema::{CheckedSteps, Schema, check_priorities, spec_of_one_step};
use crate::store::OpenChunk;
use crate::sync::Deadline;

/// Steps, with what else belongs to each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input<'a> {
    pub steps: &'a Batch,
    pub mask: Option<&'a [bool]>,
    pub final_observations: Option<&'a Batch>,
    pub priorities: Option<&'a [f64]>,
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub(crate) fn new(steps: &'a Batch) -> Self {
        Self { steps, mask: None, final_observations: None, priorities: None }
    }
}

/// An [`Input`] that fits the schema.
struct Checked<'a, 'batch> {
    schema: &'a Schema,
    steps: &'a CheckedSteps<'batch>,
    /// The same steps, with the final observations in the place of those under `next/`.
    final_steps: Option<&'a CheckedSteps<'batch>>,
    mask: Option<&'a [bool]>,
    priorities: Option<&'a [f64]>,
}

/// A writer of one or many environments, whose lanes close when it is dropped.
pub(crate) struct Adder {
    shared: Arc<Shared>,
    name: Option<String>,
    autoreset: Autoreset,
    timeout: Option<Duration>,
    /// Whether its steps are copies from another replay, which follow each other and wait for no rate limit.
    is_copying: bool,
    environments: Vec<Environment>,
    /// One for each environment.
    chunks: Vec<Option<OpenChunk>>,
    /// Scratch space, kept so that an add allocates nothing.
    kinds: Vec<StepKind>,
    block: Block,
}

/// The writer's own copy of what the index knows of a lane, so that it needs no lock to stage.
#[derive(Clone, Copy)]
struct Environment {
    lane: LaneId,
    is_in_episode: bool,
    awaits_reset: bool,
    /// The row of its newest step, if that is in the open chunk.
    newest_row: Option<u32>,
}

impl Adder {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        name: Option<&str>,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<Self> {
        let mut states = mem::with_capacity(environments)?;
        let OpenWriter { lanes, chunks } = shared.core().open_writer(name, environments)?;
        shared.core().ask(|index| {
            states.extend(lanes.into_iter().map(|lane| Environment {
                lane,
                is_in_episode: index.is_in_episode(lane),
                awaits_reset: index.awaits_reset(lane),
                newest_row: None,
            }));
        });
        Ok(Self {
            shared: shared.clone(),
            name: name.map(str::to_owned),
            autoreset,
            timeout: None,
            is_copying: false,
            environments: states,
            chunks,
            kinds: Vec::new(),
            block: Block::default(),
        })
    }

    /// A writer for steps that another replay holds. Its episodes are not reported as finished.
    pub(super) fn for_copies(shared: &Arc<Shared>) -> Result<Self> {
        let mut adder = Self::new(shared, None, 1, Autoreset::Disabled)?;
        adder.is_copying = true;
        shared.core().stop_reporting_episodes(adder.environments[0].lane);
        Ok(adder)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn autoreset(&self) -> Autoreset {
        self.autoreset
    }

    pub(crate) fn environments(&self) -> usize {
        self.environments.len()
    }

    pub(crate) fn is_in_episode(&self, environment: usize) -> bool {
        self.environments[environment].is_in_episode
    }

    pub(crate) fn first_writer_number(&self) -> u64 {
        self.shared.core().ask(|index| index.timeline().writer_of(self.environments[0].lane))
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    pub(crate) fn set_online(&mut self, is_online: bool) {
        self.environments.iter().for_each(|own| self.shared.core().set_online(own.lane, is_online));
    }

    pub(crate) fn end_episodes(&mut self, mask: &[bool]) -> Result<()> {
        self.require_one_for_each_environment("mask", mask.len())?;
        let chosen = self.environments.iter_mut().zip(mask).filter(|(_, chosen)| **chosen);
        self.shared.core().cut_off_episodes(chosen.map(|(environment, _)| {
            (environment.is_in_episode, environment.awaits_reset) = (false, false);
            environment.lane
        }));
        Ok(())
    }

    fn require_one_for_each_environment(&self, name: &str, count: usize) -> Result<()> {
        let expected = format_args!("a row for each of {} environments", self.environments.len());
        require(count == self.environments.len(), name, expected, count)
    }

    /// One step of a plain writer, with no leading axis.
    pub(crate) fn add_one_step(&mut self, step: &Batch, priority: Option<f64>) -> Result<()> {
        let priorities = priority.as_ref().map(std::slice::from_ref);
        self.add(Input { priorities, ..Input::new(step) }, &[], 1)
    }

    /// `[T, ...]` for a plain writer.
    pub(crate) fn add_steps(&mut self, input: Input<'_>) -> Result<()> {
        self.add_along(input, &[first_axis(input.steps)])
    }

    /// `[N, ...]` for a vector writer.
    pub(crate) fn add_vector_step(&mut self, input: Input<'_>) -> Result<()> {
        let first_key = input.steps.keys().paths().first().map_or("steps", |path| path);
        self.require_one_for_each_environment(first_key, first_axis(input.steps))?;
        input
            .mask
            .map_or(Ok(()), |mask| self.require_one_for_each_environment("mask", mask.len()))?;
        self.add_along(input, &[self.environments.len()])
    }

    #[inline(never)]
    fn add_along(&mut self, input: Input<'_>, leading: &[usize]) -> Result<()> {
        self.add(input, leading, self.environments.len())
    }

    /// Adds the steps along the axes `leading`. It is compiled once more for a single step, where
    /// `leading` and `environments` are constants and its loops fall away.
    #[inline(always)]
    fn add(&mut self, input: Input<'_>, leading: &[usize], environments: usize) -> Result<()> {
        let Self { shared, autoreset, timeout, is_copying, chunks, kinds, block, .. } = self;
        let (Input { mask, priorities, .. }, count) = (input, leading.iter().product());
        let things = if environments == 1 { "steps" } else { "environments" };
        priorities.map_or(Ok(()), |priorities| check_priorities(priorities, count, things))?;
        let takes_finals = *autoreset == Autoreset::SameStep || input.final_observations.is_none();
        require(takes_finals, "final_observations", "`Autoreset::SameStep`", "another mode")?;

        let schema = match shared.schema() {
            Some(schema) => schema,
            None => shared.adopt(spec_of_one_step(input.steps, leading)?)?,
        };
        let mut batch = Cow::Borrowed(input.steps);
        let final_batch =
            input.final_observations.map(|finals| with_final_observations(input.steps, finals));
        let mut final_batch = final_batch.transpose()?.map(Cow::Owned);
        let steps = CheckedSteps::new(schema, &mut batch, leading)?;
        let final_steps = final_batch
            .as_mut()
            .map(|batch| CheckedSteps::new(schema, batch, leading))
            .transpose()?;
        let checked =
            Checked { schema, steps: &steps, final_steps: final_steps.as_ref(), mask, priorities };

        let (states, chunks) =
            (&mut self.environments[..environments], &mut chunks[..environments]);
        classify::classify(&checked, states, *autoreset, kinds)?;
        if !*is_copying {
            classify::check_continuity(&checked, kinds, states, chunks, shared.core())?;
        }

        let (mut deadline, mut done) = (Deadline::new(*timeout), 0);
        while done < count {
            let mut add_block = || {
                let steps = block.place(
                    &checked,
                    kinds,
                    done,
                    states,
                    chunks,
                    shared.core(),
                    &mut deadline,
                )?;
                block.stage(&checked, kinds, chunks)?;
                // A rate limit lets all of an add through once it lets the first step.
                let admission = (done == 0 && !*is_copying).then_some(&mut deadline);
                let mut publishing = shared.core().begin_publishing(schema, admission)?;
                block.publish(&mut publishing, &checked, kinds, states, chunks, *autoreset);
                publishing.finish();
                Ok(steps.end)
            };
            done = add_block().map_err(|error| partial(done / environments, error))?;
        }
        Ok(())
    }
}

impl Drop for Adder {
    fn drop(&mut self) {
        let core = self.shared.core();
        self.chunks.drain(..).flatten().for_each(|chunk| _ = core.seal_chunk(chunk));
        core.close_writer(self.name.as_deref(), self.environments.iter().map(|own| own.lane));
    }
}

#[cold]
fn partial(added: usize, error: Error) -> Error {
    if added == 0 { error } else { Error::Partial { added, error: Box::new(error) } }
}

/// The length of the first axis of the first tensor that has one.
fn first_axis(batch: &Batch) -> usize {
    batch.tensors().iter().find_map(|tensor| tensor.shape().first().copied()).unwrap_or(1)
}

/// `steps` with each `next/k` replaced by the `k` of `finals`.
fn with_final_observations(steps: &Batch, finals: &Batch) -> Result<Batch> {
    Ok(steps.map(|path, tensor| match path.strip_prefix(NEXT) {
        Some(key) => finals.get(key).cloned(),
        None => Ok(tensor.clone()),
    })?)
}
