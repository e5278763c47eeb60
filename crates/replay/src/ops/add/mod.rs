//! The one add routine.
//!
//! Every add is `T` time steps of `N` environments: a plain writer is the case `N = 1`, and a single step
//! the case `T = 1`.
//!
//! 1. **Check** all of it against the spec, decide what each step is (`classify`), and compare each
//!    observation with the one that the step before led to (`continuity`). So an add that is at fault
//!    changes nothing.
//! 2. Then, for a *block* of steps at a time (`block`):
//!    - **place** its steps in open chunks, opening new ones as needed (`environments`);
//!    - **stage** their values there, without the lock;
//!    - **publish** them under the lock: first their rows, and then the steps (`publish`).

mod block;
mod classify;
mod continuity;
mod environments;
mod publish;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use block::Run;
use classify::StepKind;
use environments::Environments;
use stepwell_batch::Batch;

use super::shared::Shared;
use crate::config::{Autoreset, NEXT};
use crate::core::Core;
use crate::error::{Error, Result, require};
use crate::mem;
use crate::schema::{CheckedSteps, ColumnLists, Schema, check_priorities, spec_of_one_step};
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

/// An [`Input`] that fits the schema. Calls that are not inlined get a copy, so that the compiler still knows
/// the constants in the original.
#[derive(Clone, Copy)]
struct Checked<'a> {
    schema: &'a Schema,
    steps: CheckedSteps<'a>,
    /// The same steps, with the final observations in the place of those under `next/`.
    final_steps: Option<CheckedSteps<'a>>,
    mask: Option<&'a [bool]>,
    priorities: Option<&'a [f64]>,
    /// The steps in a time step. It is a constant in the copy of the routine for single steps.
    environments: usize,
}

impl Checked<'_> {
    /// The first observation of an episode goes into the row before its first step's.
    #[inline(always)]
    fn reset_rows_before(&self, kind: StepKind) -> u32 {
        u32::from(kind.starts_episode() & self.schema.shares_observations())
    }
}

/// A writer of one or many environments, whose lanes close when it is dropped.
pub(crate) struct Adder {
    shared: Arc<Shared>,
    name: Option<String>,
    autoreset: Autoreset,
    timeout: Option<Duration>,
    /// Whether its steps are copies from another replay, which follow each other and wait for no rate limit.
    is_copying: bool,
    /// Whether it has yet to warn of a reset with a reward, where there can be one.
    watches_resets: bool,
    environments: Environments,
    /// Scratch space, kept so that an add allocates nothing.
    kinds: Vec<StepKind>,
    runs: Vec<Run>,
}

impl Adder {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        name: Option<&str>,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<Self> {
        Ok(Self {
            shared: shared.clone(),
            name: name.map(str::to_owned),
            autoreset,
            timeout: None,
            is_copying: false,
            watches_resets: autoreset == Autoreset::NextStep,
            environments: Environments::open(shared.core(), name, environments)?,
            kinds: Vec::new(),
            runs: Vec::new(),
        })
    }

    /// A writer for steps that another replay holds. Its episodes are not reported as finished.
    pub(super) fn for_copies(shared: &Arc<Shared>) -> Result<Self> {
        let mut adder = Self::new(shared, None, 1, Autoreset::Disabled)?;
        adder.is_copying = true;
        shared.core().stop_reporting_episodes(adder.environments.lanes.first());
        Ok(adder)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn autoreset(&self) -> Autoreset {
        self.autoreset
    }

    pub(crate) fn environments(&self) -> usize {
        self.environments.lanes.len()
    }

    pub(crate) fn is_in_episode(&self, environment: usize) -> bool {
        self.environments.latest_kinds[environment].leaves_episode_open()
    }

    pub(crate) fn first_writer_number(&self) -> u64 {
        self.shared.core().ask(|index| index.timeline().writer_of(self.environments.lanes.first()))
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    pub(crate) fn set_online(&mut self, is_online: bool) {
        self.environments
            .lanes
            .iter()
            .for_each(|lane| self.shared.core().set_online(lane, is_online));
    }

    pub(crate) fn end_episodes(&mut self, mask: &[bool]) -> Result<()> {
        self.require_one_for_each_environment("mask", mask.len())?;
        let Environments { lanes, latest_kinds, .. } = &mut self.environments;
        let chosen = lanes.iter().zip(latest_kinds).zip(mask).filter(|(_, chosen)| **chosen);
        self.shared.core().cut_off_episodes(chosen.map(|((lane, latest), _)| {
            *latest = StepKind::leaving(false, false);
            lane
        }));
        Ok(())
    }

    fn require_one_for_each_environment(&self, name: &str, count: usize) -> Result<()> {
        let expected = format_args!("a row for each of {} environments", self.environments());
        require(count == self.environments(), name, expected, count)
    }

    /// One step of a plain writer, with no leading axis.
    pub(crate) fn add_one_step(&mut self, step: &Batch, priority: Option<f64>) -> Result<()> {
        check_priority(priority)?;
        let schema = self.schema_for(step, &[])?;
        let mut batch = Cow::Borrowed(step);
        let mut lists = ColumnLists::default();
        let steps = CheckedSteps::new(schema, &mut batch, &[], &mut lists)?;
        self.add_checked_step(&steps, priority)
    }

    /// One step of a plain writer, as the bytes of each key.
    pub(crate) fn add_bytes(&mut self, values: &[&[u8]], priority: Option<f64>) -> Result<()> {
        check_priority(priority)?;
        let no_spec =
            || Error::invalid("add_bytes", "a replay that has a `spec` or a step", "neither");
        let steps = CheckedSteps::of_bytes(self.shared.schema().ok_or_else(no_spec)?, values)?;
        self.add_checked_step(&steps, priority)
    }

    /// The routine's copy for a single step, in which its loops fall away.
    #[inline(never)]
    fn add_checked_step(&mut self, steps: &CheckedSteps<'_>, priority: Option<f64>) -> Result<()> {
        assert_eq!(steps.len(), 1);
        let priorities = priority.as_ref().map(std::slice::from_ref);
        self.add(*steps, None, None, priorities, 1)
    }

    /// `[T, ...]` for a plain writer.
    pub(crate) fn add_steps(&mut self, input: Input<'_>) -> Result<()> {
        self.add_along(input, &[axis_length(input.steps, 0)])
    }

    /// `[N, ...]` for a vector writer.
    pub(crate) fn add_vector_step(&mut self, input: Input<'_>) -> Result<()> {
        self.require_one_for_each_environment(first_key(input.steps), axis_length(input.steps, 0))?;
        self.add_along(input, &[self.environments()])
    }

    /// `[T, N, ...]` for a vector writer.
    pub(crate) fn add_vector_steps(&mut self, input: Input<'_>) -> Result<()> {
        let leading = [0, 1].map(|axis| axis_length(input.steps, axis));
        let expected =
            format_args!("time steps of {} environments, `[T, N, ...]`", self.environments());
        require(
            leading[1] == self.environments(),
            first_key(input.steps),
            expected,
            format_args!("{leading:?}"),
        )?;
        self.add_along(input, &leading)
    }

    /// Adds the steps along the axes `leading`.
    fn add_along(&mut self, input: Input<'_>, leading: &[usize]) -> Result<()> {
        let count: usize = leading.iter().product();
        let things =
            if count == self.environments() && count > 1 { "environments" } else { "steps" };
        input
            .priorities
            .map_or(Ok(()), |priorities| check_priorities(priorities, count, things))?;
        if let Some(mask) = input.mask {
            require(
                mask.len() == count,
                "mask",
                format_args!("a row for each of {count} {things}"),
                mask.len(),
            )?;
        }
        let takes_finals =
            self.autoreset == Autoreset::SameStep || input.final_observations.is_none();
        require(takes_finals, "final_observations", "`Autoreset::SameStep`", "another mode")?;

        let schema = self.schema_for(input.steps, leading)?;
        let mut batch = Cow::Borrowed(input.steps);
        let final_batch =
            input.final_observations.map(|finals| with_final_observations(input.steps, finals));
        let mut final_batch = final_batch.transpose()?.map(Cow::Owned);
        let (mut lists, mut final_lists) = Default::default();
        let steps = CheckedSteps::new(schema, &mut batch, leading, &mut lists)?;
        let final_steps = final_batch
            .as_mut()
            .map(|batch| CheckedSteps::new(schema, batch, leading, &mut final_lists))
            .transpose()?;
        self.add(steps, final_steps, input.mask, input.priorities, self.environments())
    }

    /// The replay's schema, which the first steps decide if no spec has.
    #[inline(always)]
    fn schema_for(&self, steps: &Batch, leading: &[usize]) -> Result<&Schema> {
        match self.shared.schema() {
            Some(schema) => Ok(schema),
            None => self.shared.adopt(spec_of_one_step(steps, leading)?),
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        steps: CheckedSteps<'_>,
        final_steps: Option<CheckedSteps<'_>>,
        mask: Option<&[bool]>,
        priorities: Option<&[f64]>,
        environment_count: usize,
    ) -> Result<()> {
        let Self { shared, autoreset, timeout, is_copying, environments, kinds, runs, .. } = self;
        let (core, count) = (shared.core(), steps.len());
        if count == 0 {
            return Ok(());
        }
        let input = &Checked {
            schema: core.schema(),
            steps,
            final_steps,
            mask,
            priorities,
            environments: environment_count,
        };
        if kinds.len() < count && count > 1 {
            *kinds = mem::filled(StepKind::ORDINARY, count)?;
        }
        let kinds = if count == 1 { &mut [StepKind::ORDINARY][..] } else { &mut kinds[..count] };
        classify::classify(input, &environments.latest_kinds, *autoreset, kinds)?;
        if !*is_copying {
            continuity::check(input, kinds, environments, core)?;
        }

        let (mut deadline, mut done) = (Deadline::new(*timeout), 0);
        while done < count {
            // A rate limit lets all of an add through once it lets the first step.
            let block =
                Block { input, kinds, first: done, awaits_limiter: done == 0 && !*is_copying };
            done = block
                .add(core, environments, runs, &mut deadline)
                .map_err(|error| partial(done / environment_count, error))?;
        }
        self.watches_resets =
            self.watches_resets && !classify::warn_of_rewarded_reset(*input, kinds);
        Ok(())
    }
}

/// The steps of an add from `first` on that go in at once.
struct Block<'a> {
    input: &'a Checked<'a>,
    kinds: &'a [StepKind],
    first: usize,
    awaits_limiter: bool,
}

impl Block<'_> {
    /// Returns the step after its last.
    #[inline(always)]
    fn add(
        self,
        core: &Core,
        environments: &mut Environments,
        runs: &mut Vec<Run>,
        deadline: &mut Deadline,
    ) -> Result<usize> {
        let Self { input, kinds, first, awaits_limiter } = self;
        environments.make_room(input, &kinds[first..][..input.environments], core, deadline)?;
        let runs = if input.environments == 1 {
            &[block::place_one_run(input, kinds, first, environments)][..]
        } else {
            block::place_time_step(input, kinds, first, environments, runs)?;
            runs
        };
        for run in runs {
            run.stage(input, kinds, environments)?;
        }
        let mut publishing =
            core.begin_publishing(input.schema, awaits_limiter.then_some(deadline))?;
        for run in runs {
            run.publish_rows(&mut publishing, input, kinds, environments);
        }
        let steps = first..runs[runs.len() - 1].steps().end;
        if input.environments == 1 {
            publish::one_by_one(&mut publishing, input, kinds, steps.clone(), environments);
        } else {
            publish::time_step(&mut publishing, *input, kinds, first, environments);
        }
        publishing.finish();
        Ok(steps.end)
    }
}

impl Drop for Adder {
    fn drop(&mut self) {
        self.environments.close(self.shared.core(), self.name.as_deref());
    }
}

#[inline(always)]
fn check_priority(priority: Option<f64>) -> Result<()> {
    match priority {
        Some(priority) => check_priorities(&[priority], 1, "steps"),
        None => Ok(()),
    }
}

#[cold]
fn partial(added: usize, error: Error) -> Error {
    if added == 0 { error } else { Error::Partial { added, error: Box::new(error) } }
}

/// The length of `axis` in the first tensor that has it.
fn axis_length(batch: &Batch, axis: usize) -> usize {
    batch.tensors().iter().find_map(|tensor| tensor.shape().get(axis).copied()).unwrap_or(1)
}

fn first_key(batch: &Batch) -> &str {
    batch.keys().paths().first().map_or("steps", |path| path)
}

/// `steps` with each `next/k` replaced by the `k` of `finals`.
fn with_final_observations(steps: &Batch, finals: &Batch) -> Result<Batch> {
    Ok(steps.map(|path, tensor| match path.strip_prefix(NEXT) {
        Some(key) => finals.get(key).cloned(),
        None => Ok(tensor.clone()),
    })?)
}
