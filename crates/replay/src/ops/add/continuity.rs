//! Checking that, inside each episode, every step starts from the observation that the one before reached.

use super::Checked;
use super::classify::StepKind;
use super::environments::Environments;
use crate::core::Core;
use crate::error::Result;
use crate::mem::copy::{self, Field};
use crate::schema::SharedObservation;
use crate::store::OpenChunk;

/// One shared observation, in the steps being added and in the store.
struct Comparison<'a, 'batch> {
    input: &'a Checked<'a, 'batch>,
    kinds: &'a [StepKind],
    environments: &'a Environments,
    core: &'a Core,
    columns: SharedObservation,
    group: usize,
    field: Field,
}

#[inline(always)]
pub(super) fn check(
    input: &Checked<'_, '_>,
    kinds: &[StepKind],
    environments: &Environments,
    core: &Core,
) -> Result<()> {
    for &columns in input.schema.shared_observations() {
        let Some((group, field)) = input.schema.place_of(columns.after) else { continue };
        let comparison = Comparison { input, kinds, environments, core, columns, group, field };
        if !(comparison.first_time_step_follows()? && comparison.later_time_steps_follow()?) {
            return Err(input.schema.discontinuity(columns.before));
        }
    }
    Ok(())
}

impl Comparison<'_, '_> {
    /// Compares with the open chunks, where the steps before nearly always are.
    #[inline(always)]
    fn first_time_step_follows(&self) -> Result<bool> {
        let Self { input, environments, group, field, .. } = *self;
        let (given, stride) =
            (input.steps.column(self.columns.before), input.schema.groups()[group].stride());
        let (chunk_count, sharing) = environments.layout(input);
        for (number, chunk) in environments.chunks[..chunk_count].iter().enumerate() {
            let rows = chunk.as_ref().map_or(&[][..], |chunk| chunk.published_rows(group));
            let own = number * sharing..(number + 1) * sharing;
            let newest = self.kinds[own.clone()].iter().zip(&environments.newest_rows[own.clone()]);
            for (step, (kind, &row)) in own.zip(newest) {
                if !kind.continues_episode() {
                    continue;
                }
                let start = row as usize * stride + field.offset;
                let follows = match rows.get(start..start + field.size) {
                    Some(reached) => copy::same(reached, &given[step * field.size..][..field.size]),
                    None => self.follows_stored_step(step, chunk.as_ref())?,
                };
                if !follows {
                    return Ok(false);
                }
            }
        }
        Ok(true)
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
            let follows = match earlier.skip(1).find(|&earlier| kinds[earlier] != StepKind::MASKED)
            {
                Some(previous) => copy::same(
                    input.steps.value(columns.after, field.size, previous),
                    input.steps.value(columns.before, field.size, step),
                ),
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
    fn follows_stored_step(&self, step: usize, chunk: Option<&OpenChunk>) -> Result<bool> {
        let Self { input, environments, group, field, .. } = *self;
        let (given, environment) =
            (input.steps.value(self.columns.before, field.size, step), step % input.environments);
        let row = environments.newest_rows[environment] as usize;
        Ok(match chunk.and_then(|chunk| chunk.last_frame(group, row)) {
            Some(frame) => frame == given,
            None => self.core.newest_row(environments.lanes[environment], group)?[field.offset..]
                .starts_with(given),
        })
    }
}
