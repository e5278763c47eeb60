//! Deciding what each step of an add is, and whether it goes on from the one before.

use super::{Checked, Environment};
use crate::config::{Autoreset, NEXT, Role};
use crate::core::Core;
use crate::error::{Error, Result};
use crate::mem::{self, copy};
use crate::schema::SharedObservation;
use crate::store::OpenChunk;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    /// Its environment was not stepped.
    Masked,
    /// The call that only resets an environment, under [`Autoreset::NextStep`].
    Reset,
    Stored {
        starts_episode: bool,
        ends_episode: bool,
    },
}

/// The nearest step of the same environment before `step` that was not masked.
#[inline(always)]
fn previous_step(kinds: &[StepKind], step: usize, environments: usize) -> Option<usize> {
    let earlier = std::iter::successors(Some(step), |step| step.checked_sub(environments));
    earlier.skip(1).find(|&earlier| kinds[earlier] != StepKind::Masked)
}

/// Fills `kinds` with one for each step.
#[inline(always)]
pub(super) fn classify(
    input: &Checked<'_, '_>,
    environments: &[Environment],
    autoreset: Autoreset,
    kinds: &mut Vec<StepKind>,
) -> Result<()> {
    let Checked { schema, steps, mask, .. } = *input;
    let is_first = steps.flags(schema, Role::IsFirst);
    let [is_last, terminated, truncated] = Role::END_FLAGS.map(|flag| steps.flags(schema, flag));
    let lacks_finals = autoreset == Autoreset::SameStep
        && input.final_steps.is_none()
        && schema.spec().keys().paths().iter().any(|path| path.starts_with(NEXT));
    kinds.clear();
    mem::reserve(kinds, steps.len())?;
    for (step, (number, environment)) in
        (0..steps.len()).zip(environments.iter().enumerate().cycle())
    {
        if mask.is_some_and(|mask| !mask[step]) {
            kinds.push(StepKind::Masked);
            continue;
        }
        let (is_in_episode, awaits_reset) =
            match previous_step(kinds, step, environments.len()).map(|at| kinds[at]) {
                None => (environment.is_in_episode, environment.awaits_reset),
                Some(StepKind::Stored { ends_episode, .. }) => {
                    (!ends_episode, ends_episode && autoreset == Autoreset::NextStep)
                }
                Some(_) => (false, false),
            };
        let ends_episode = is_last(step) | terminated(step) | truncated(step);
        if ends_episode && (awaits_reset || lacks_finals) {
            return Err(unexpected_end(number, awaits_reset));
        }
        let starts_episode = is_first(step) || !is_in_episode;
        kinds.push(if awaits_reset {
            StepKind::Reset
        } else {
            StepKind::Stored { starts_episode, ends_episode }
        });
    }
    Ok(())
}

#[cold]
fn unexpected_end(environment: usize, awaits_reset: bool) -> Error {
    if awaits_reset {
        let got = format_args!("an episode's end in environment {environment}");
        Error::invalid("autoreset", "only a reset after an end, under `NextStep`", got)
    } else {
        Error::invalid(
            "final_observations",
            format_args!("that of environment {environment}"),
            "none",
        )
    }
}

/// Fails unless, inside each episode, every step starts from the observation that the one before reached.
#[inline(always)]
pub(super) fn check_continuity(
    input: &Checked<'_, '_>,
    kinds: &[StepKind],
    environments: &[Environment],
    chunks: &[Option<OpenChunk>],
    core: &Core,
) -> Result<()> {
    let Checked { schema, steps, .. } = *input;
    for &SharedObservation { before, after } in schema.shared_observations() {
        let Some((group, field)) = schema.place_of(after) else { continue };
        let stride = schema.groups()[group].stride();
        for (step, (number, environment)) in
            (0..steps.len()).zip(environments.iter().enumerate().cycle())
        {
            if !matches!(kinds[step], StepKind::Stored { starts_episode: false, .. }) {
                continue;
            }
            let given = steps.value(before, field.size, step);
            let in_open_chunk = || {
                let row = environment.newest_row? as usize;
                let row = chunks[number].as_ref()?.published_row(group, row, stride)?;
                Some(&row[field.offset..][..field.size])
            };
            let follows = match previous_step(kinds, step, environments.len()) {
                Some(previous) => copy::same(steps.value(after, field.size, previous), given),
                None => match in_open_chunk() {
                    Some(reached) => copy::same(reached, given),
                    None => {
                        core.newest_row(environment.lane, group)?[field.offset..].starts_with(given)
                    }
                },
            };
            if !follows {
                return Err(Error::Discontinuous { key: schema.path(before).to_owned() });
            }
        }
    }
    Ok(())
}
