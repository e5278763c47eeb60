//! Checking that, inside each episode, every step starts from the observation that the one before reached.

use std::ops::Range;

use super::Checked;
use super::classify::StepKind;
use super::environments::Environments;
use crate::core::Core;
use crate::error::Result;
use crate::mem::copy::{self, Field};
use crate::schema::SharedObservation;
use crate::store::OpenChunk;

/// One shared observation, in the steps being added and in the store.
#[derive(Clone, Copy)]
struct Comparison<'a> {
    input: Checked<'a>,
    kinds: &'a [StepKind],
    environments: &'a Environments,
    core: &'a Core,
    columns: SharedObservation,
    group: usize,
    field: Field,
}

#[inline(always)]
pub(super) fn check(
    input: &Checked<'_>,
    kinds: &[StepKind],
    environments: &Environments,
    core: &Core,
) -> Result<()> {
    for &columns in input.schema.shared_observations() {
        let Some((group, field)) = input.schema.place_of(columns.after) else { continue };
        let comparison =
            Comparison { input: *input, kinds, environments, core, columns, group, field };
        if !(comparison.first_time_step_follows()? && comparison.later_time_steps_follow()?) {
            return Err(input.schema.discontinuity(columns.before));
        }
    }
    Ok(())
}

impl Comparison<'_> {
    /// Compares with the open chunks, where the steps before nearly always are.
    #[inline(always)]
    fn first_time_step_follows(&self) -> Result<bool> {
        let Self { input, environments, group, .. } = *self;
        let (chunk_count, sharing) = environments.layout(&input);
        for (number, chunk) in environments.chunks[..chunk_count].iter().enumerate() {
            let rows = chunk.as_ref().map_or(&[][..], |chunk| chunk.published_rows(group));
            let (mut step, end) = (number * sharing, (number + 1) * sharing);
            while let Some(unconfirmed) = self.first_unconfirmed(step..end, rows) {
                if self.kinds[unconfirmed].continues_episode()
                    && !self.follows_stored_step(unconfirmed, chunk.as_ref())?
                {
                    return Ok(false);
                }
                step = unconfirmed + 1;
            }
        }
        Ok(true)
    }

    /// The first of `steps` whose observation is not in its environment's newest row among an open chunk's `rows`.
    #[inline(always)]
    fn first_unconfirmed(&self, steps: Range<usize>, rows: &[u8]) -> Option<usize> {
        let Self { input, field, environments, .. } = *self;
        let given = input
            .steps
            .column(self.columns.before)
            .get(steps.start * field.size..)
            .unwrap_or_default();
        let (newest_rows, stride) =
            (&environments.newest_rows[steps.clone()], input.schema.groups()[self.group].stride());
        Some(steps.start + copy::first_value_not_in_row(given, newest_rows, field, rows, stride)?)
    }

    /// Compares with the earlier steps of the same add.
    #[inline(always)]
    fn later_time_steps_follow(&self) -> Result<bool> {
        let Self { input, kinds, columns, field, .. } = *self;
        for step in
            (input.environments..kinds.len()).filter(|&step| kinds[step].continues_episode())
        {
            let earlier =
                std::iter::successors(Some(step), |step| step.checked_sub(input.environments));
            let follows = match earlier.skip(1).find(|&earlier| kinds[earlier].is_stored()) {
                Some(previous) => {
                    input.steps.value(columns.after, field.size, previous)
                        == input.steps.value(columns.before, field.size, step)
                }
                None => self.follows_stored_step(step, None)?,
            };
            if !follows {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Compares with the newest step of the environment, in whichever form that is kept.
    #[inline(never)]
    fn follows_stored_step(self, step: usize, chunk: Option<&OpenChunk>) -> Result<bool> {
        let Self { input, environments, group, field, .. } = self;
        let (given, environment) =
            (input.steps.value(self.columns.before, field.size, step), step % input.environments);
        let row = environments.newest_rows[environment].row as usize;
        Ok(match chunk.and_then(|chunk| chunk.last_frame(group, row)) {
            Some(frame) => frame == given,
            None => self.core.newest_row(environments.lanes.at(environment), group)?
                [field.offset..]
                .starts_with(given),
        })
    }
}
