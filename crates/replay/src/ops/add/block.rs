//! Placing, staging and publishing the rows that go in at once: a time step of a vector writer, or a run of a
//! plain one.
//!
//! Steps are handled in *runs*, each of which is one copy for each column. Only a run's first step may start an
//! episode. For one time step of six environments that share a chunk:
//!
//! ```text
//! environment   0   1     2   3        4        5
//! step              ends      masked   starts
//! run           a   a     a   b        c        c
//! row           0   1     2            4        5     row 3 has the first observation of environment 4
//! ```

use std::ops::Range;

use super::Checked;
use super::classify::{StepKind, count_continuing};
use super::environments::Environments;
use crate::core::Publishing;
use crate::error::Result;
use crate::id::Location;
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
    pub(super) fn steps(&self) -> Range<usize> {
        self.placement.step..self.placement.step + self.placement.len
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
    let len = 1 + if first.is_stored() { count_continuing(rest) } else { 0 };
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
        let (Checked { schema, steps, .. }, Placement { step, row, .. }) = (input, self.placement);
        let (Some(chunk), true) = (&mut environments.chunks[self.chunk], kinds[step].is_stored())
        else {
            return Ok(());
        };
        if input.reset_rows_before(kinds[step]) > 0 {
            chunk.stage_first_observation(schema, *steps, step, row - 1)?;
        }
        let is_last_time_step = self.steps().end + input.environments > kinds.len();
        chunk.stage_steps(schema, steps, self.placement, is_last_time_step)?;
        if let Some(final_steps) = &input.final_steps {
            for (step, row) in
                self.steps().zip(row..).filter(|&(step, _)| kinds[step].ends_episode())
            {
                chunk.stage_steps(schema, final_steps, Placement { step, row, len: 1 }, false)?;
            }
        }
        Ok(())
    }

    /// Shows readers the rows, and notes them as their environments' newest.
    #[inline(always)]
    pub(super) fn publish_rows(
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
        let last_steps = len - own.len()..len;
        environments.latest_kinds[own.clone()].copy_from_slice(&kinds[last_steps.clone()]);

        if let (Some(chunk), true) = (&mut environments.chunks[self.chunk], kinds[0].is_stored()) {
            publishing.publish_rows(chunk, row + len as u32);
            if sharing > 1 {
                let of_reset_row =
                    own.start..own.start + input.reset_rows_before(kinds[0]) as usize;
                publishing.publish_owners(chunk, [of_reset_row, own.clone()]);
            }
            let (chunk, first_newest_row) = (chunk.number(), row + last_steps.start as u32);
            for (place, newest_row) in environments.newest_rows[own].iter_mut().enumerate() {
                *newest_row = Location { chunk, row: first_newest_row + place as u32 };
            }
        }
    }
}
