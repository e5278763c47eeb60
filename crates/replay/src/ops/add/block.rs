//! Placing, staging and publishing the steps that go in at once: a time step of a vector writer, or a run of a
//! plain one.
//!
//! Steps are handled in *runs*, each of which is one copy for each column and one call of the index. Only a run's
//! first step may start an episode, and only its last may end one. For one time step of six environments that
//! share a chunk:
//!
//! ```text
//! environment   0   1     2   3        4        5
//! step              ends      masked   starts
//! run           a   a     b   c        d        d
//! row           0   1     2            4        5     row 3 has the first observation of environment 4
//! ```

use super::Checked;
use super::classify::StepKind;
use super::environments::Environments;
use crate::core::Publishing;
use crate::error::Result;
use crate::id::Location;
use crate::index::NewSteps;
use crate::mem;
use crate::store::{OpenChunk, Placement};

/// A plain writer's run has at most this many steps, so that the lock is soon free again.
const MOST_STEPS: usize = 256;

/// Stored steps with their rows, or one step that is not stored.
#[derive(Clone, Copy)]
pub(super) struct Run {
    placement: Placement,
    /// That of its first step.
    environment: usize,
    /// A place among the writer's chunks.
    chunk: usize,
}

impl Run {
    #[inline(always)]
    pub(super) fn end(&self) -> usize {
        self.placement.step + self.placement.len
    }
}

/// The run that starts at `step` and ends before `end` at the latest, in a chunk that is filled up to `row`.
#[inline(always)]
fn place_run(
    input: &Checked<'_>,
    kinds: &[StepKind],
    step: usize,
    end: usize,
    row: u32,
) -> Placement {
    let (first, rest) = (kinds[step], &kinds[step + 1..end]);
    let mut len = 1;
    if first.is_stored() && !first.ends_episode() {
        let words = rest.as_chunks::<8>().0.iter();
        let skipped = 8 * words
            .take_while(|word| word.map(StepKind::bits) == [StepKind::ORDINARY.bits(); 8])
            .count();
        let ordinary = skipped
            + rest[skipped..].iter().take_while(|&&kind| kind == StepKind::ORDINARY).count();
        len +=
            ordinary + usize::from(rest.get(ordinary).is_some_and(|last| last.continues_episode()));
    }
    Placement { step, row: row + input.reset_rows_before(first), len }
}

/// The next block of a plain writer, whose chunk has room for the step `first`.
#[inline(always)]
pub(super) fn place_one_run(
    input: &Checked<'_>,
    kinds: &[StepKind],
    first: usize,
    environments: &Environments,
) -> Run {
    let (row, room) = environments.chunks[0]
        .as_ref()
        .map_or((0, 0), |chunk| (chunk.end(), chunk.room(input.schema)));
    let room = room.saturating_sub(input.reset_rows_before(kinds[first]) as usize);
    // Strings fill a chunk by their length, which is looked at between blocks.
    let most = if input.schema.has_strings() { 1 } else { room.clamp(1, MOST_STEPS) };
    let end = first + most.min(kinds.len() - first);
    Run { placement: place_run(input, kinds, first, end, row), environment: 0, chunk: 0 }
}

/// Fills `runs` with the time step from `first` on, for which the chunks have room.
pub(super) fn place_time_step(
    input: &Checked<'_>,
    kinds: &[StepKind],
    first: usize,
    environments: &Environments,
    runs: &mut Vec<Run>,
) -> Result<()> {
    let ((_, sharing), mut step) = (environments.layout(input), first);
    runs.clear();
    for (number, chunk) in environments.chunks.iter().enumerate() {
        let (mut row, end) = (chunk.as_ref().map_or(0, OpenChunk::end), step + sharing);
        while step < end {
            let placement = place_run(input, kinds, step, end, row);
            mem::push(runs, Run { placement, environment: step - first, chunk: number })?;
            row = placement.row + if kinds[step].is_stored() { placement.len as u32 } else { 0 };
            step += placement.len;
        }
    }
    Ok(())
}

impl Run {
    /// Copies the steps' values to their rows.
    #[inline(always)]
    pub(super) fn stage(
        self,
        input: &Checked<'_>,
        kinds: &[StepKind],
        environments: &mut Environments,
    ) -> Result<()> {
        let (Checked { schema, steps, .. }, Placement { step, row, len }) = (input, self.placement);
        let (Some(chunk), true) = (&mut environments.chunks[self.chunk], kinds[step].is_stored())
        else {
            return Ok(());
        };
        if input.reset_rows_before(kinds[step]) > 0 {
            chunk.stage_first_observation(schema, *steps, step, row - 1)?;
        }
        let is_last_time_step = self.end() + input.environments > kinds.len();
        chunk.stage_steps(schema, steps, self.placement, is_last_time_step)?;
        if let Some(final_steps) = &input.final_steps
            && kinds[self.end() - 1].ends_episode()
        {
            let last = Placement { step: self.end() - 1, row: row + len as u32 - 1, len: 1 };
            chunk.stage_steps(schema, final_steps, last, false)?;
        }
        Ok(())
    }

    /// Makes the steps part of the replay.
    #[inline(always)]
    pub(super) fn publish(
        self,
        publishing: &mut Publishing<'_>,
        input: &Checked<'_>,
        kinds: &[StepKind],
        environments: &mut Environments,
    ) {
        let (Placement { step, row, len }, (_, sharing)) =
            (self.placement, environments.layout(input));
        let (kinds, is_plain) = (&kinds[step..step + len], input.environments == 1);
        // The run's environments, each of which has one of its last steps.
        let own = self.environment..self.environment + if is_plain { 1 } else { len };
        let (lanes, last_steps) = (&environments.lanes[own.clone()], len - own.len()..len);
        environments.latest_kinds[own.clone()].copy_from_slice(&kinds[last_steps.clone()]);

        if let (Some(chunk), true) = (&mut environments.chunks[self.chunk], kinds[0].is_stored()) {
            publishing.publish_rows(chunk, row + len as u32);
            if sharing > 1 {
                let of_reset_row =
                    own.start..own.start + input.reset_rows_before(kinds[0]) as usize;
                publishing.publish_owners(chunk, [of_reset_row, own.clone()]);
            }
            let first_newest_row = row + last_steps.start as u32;
            for (place, newest_row) in environments.newest_rows[own].iter_mut().enumerate() {
                *newest_row = first_newest_row + place as u32;
            }

            let (reward_of, mut done) = (input.steps.rewards(input.schema), 0);
            while done < len {
                let end =
                    len.min(done + if is_plain { 1 } else { publishing.most_steps_at_once() });
                let steps = NewSteps {
                    lanes: if is_plain { lanes } else { &lanes[done..end] },
                    location: Location { chunk: chunk.number(), row: row + done as u32 },
                    starts_episode: kinds[done].starts_episode(),
                    ends_episode: kinds[end - 1].ends_episode(),
                    priorities: input
                        .priorities
                        .map(|priorities| &priorities[step + done..step + end]),
                };
                let first = step + done;
                publishing.publish_steps(steps, move |place| reward_of(first + place));
                done = end;
            }
        }
        if kinds[len - 1].is_reset_or_end() {
            publishing.set_awaits_reset(lanes[lanes.len() - 1], kinds[len - 1].awaits_reset());
        }
    }
}
