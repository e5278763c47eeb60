//! Placing, staging and publishing as many whole time steps of an add as go in at once.
//!
//! Steps are handled in runs, each of which is one copy for each column and one call of the index. Only a run's
//! first step may start an episode, and only its last may end one. For one time step of six environments that
//! share a chunk:
//!
//! ```text
//! environment   0   1     2   3        4        5
//! step              ends      masked   starts
//! run           a   a     b            c        c
//! row           0   1     2            4        5     row 3 has the first observation of environment 4
//! ```

use std::ops::Range;

use super::Checked;
use super::classify::StepKind;
use super::environments::Environments;
use crate::core::Publishing;
use crate::error::Result;
use crate::id::Location;
use crate::index::NewSteps;
use crate::mem;
use crate::store::Placement;

/// A block of a plain writer has at most this many steps, so that the lock is soon free again.
const MOST_STEPS: usize = 256;

/// It is kept so that an add allocates nothing.
#[derive(Default)]
pub(super) struct Block {
    /// Its steps, among those of the add.
    steps: Range<usize>,
    /// Where its runs go, chunk by chunk.
    placements: Vec<Placement>,
    /// For each chunk, where its placements end.
    chunk_ends: Vec<usize>,
    /// The steps after which an environment starts or stops awaiting its reset.
    around_resets: Vec<usize>,
    /// Single steps of some of one chunk's placements.
    chosen: Vec<Placement>,
}

/// How many of `kinds`, the first of which is stored, make a run.
#[inline(always)]
fn run_length(kinds: &[StepKind]) -> usize {
    if kinds[0].ends_episode() {
        return 1;
    }
    let (words, _) = kinds[1..].as_chunks::<8>();
    let skipped = 1 + 8 * words.iter().take_while(|&&word| word == [StepKind::ORDINARY; 8]).count();
    let len =
        skipped + kinds[skipped..].iter().take_while(|&&kind| kind == StepKind::ORDINARY).count();
    len + usize::from(kinds.get(len).is_some_and(|last| last.continues_episode()))
}

impl Block {
    /// Makes a block of the steps from `first` on, and gives each a row. The chunks have room for one time step.
    #[inline(always)]
    pub(super) fn place(
        &mut self,
        input: &Checked<'_, '_>,
        kinds: &[StepKind],
        first: usize,
        environments: &Environments,
    ) -> Result<Range<usize>> {
        let (schema, (chunk_count, sharing)) = (input.schema, environments.layout(input));
        // Strings fill a chunk by their length, which is looked at between blocks. They and compressed
        // frames are also staged in the order of their rows.
        let is_one_time_step =
            input.environments > 1 || schema.has_strings() || schema.has_compressed_keys();
        let steps_per_chunk =
            if is_one_time_step { sharing } else { MOST_STEPS.min(kinds.len() - first) };
        self.placements.clear();
        self.chunk_ends.clear();
        self.around_resets.clear();
        let mut step = first;
        for chunk in &environments.chunks[..chunk_count] {
            let (mut row, room) =
                chunk.as_ref().map_or((0, 0), |chunk| (chunk.end(), chunk.room(schema)));
            let (end_row, end_step) = (row + room as u32, step + steps_per_chunk);
            while step < end_step {
                let mut len = 1;
                if kinds[step].is_stored() {
                    row += input.reset_rows_before(kinds[step]);
                    if row >= end_row {
                        break;
                    }
                    len = run_length(&kinds[step..end_step]).min((end_row - row) as usize);
                    mem::push(&mut self.placements, Placement { step, row, len: len as u32 })?;
                    row += len as u32;
                }
                step += len;
                if kinds[step - 1].changes_awaiting_reset() {
                    mem::push(&mut self.around_resets, step - 1)?;
                }
            }
            mem::push(&mut self.chunk_ends, self.placements.len())?;
        }
        self.steps = first..step;
        Ok(first..step)
    }

    /// Copies the steps' values to their rows.
    #[inline(always)]
    pub(super) fn stage(
        &mut self,
        input: &Checked<'_, '_>,
        kinds: &[StepKind],
        environments: &mut Environments,
    ) -> Result<()> {
        let Checked { schema, steps, final_steps, .. } = *input;
        let (last_time_step, (chunk_count, _)) =
            (steps.len() - input.environments, environments.layout(input));
        let mut start = 0;
        for (chunk, &end) in environments.chunks[..chunk_count].iter_mut().zip(&self.chunk_ends) {
            let placements = &self.placements[std::mem::replace(&mut start, end)..end];
            let Some(chunk) = chunk else { continue };
            self.chosen.clear();
            for place in
                placements.iter().filter(|place| input.reset_rows_before(kinds[place.step]) > 0)
            {
                mem::push(&mut self.chosen, Placement { row: place.row - 1, len: 1, ..*place })?;
            }
            if !self.chosen.is_empty() {
                chunk.stage_first_observations(schema, steps, &self.chosen)?;
            }
            chunk.stage_steps(schema, steps, placements, last_time_step)?;
            let Some(final_steps) = final_steps else { continue };
            self.chosen.clear();
            for &Placement { step, row, len } in placements {
                let last = Placement { step: step + len as usize - 1, row: row + len - 1, len: 1 };
                if kinds[last.step].ends_episode() {
                    mem::push(&mut self.chosen, last)?;
                }
            }
            chunk.stage_steps(schema, final_steps, &self.chosen, usize::MAX)?;
        }
        Ok(())
    }

    /// Makes the steps part of the replay.
    #[inline(always)]
    pub(super) fn publish(
        &self,
        publishing: &mut Publishing<'_>,
        input: &Checked<'_, '_>,
        kinds: &[StepKind],
        environments: &mut Environments,
    ) {
        let ((chunk_count, sharing), reward_of) =
            (environments.layout(input), input.steps.rewards(input.schema));
        let Environments { lanes, latest_kinds, newest_rows, chunks } = environments;
        let is_plain = input.environments == 1;
        let environment_of = |step: usize| if is_plain { 0 } else { step - self.steps.start };
        let most_at_once = if is_plain { 1 } else { publishing.most_steps_at_once() };

        let mut start = 0;
        for (chunk, &end) in chunks[..chunk_count].iter_mut().zip(&self.chunk_ends) {
            let placements = &self.placements[std::mem::replace(&mut start, end)..end];
            let (Some(chunk), Some(last)) = (chunk, placements.last()) else { continue };
            publishing.publish_rows(chunk, last.row + last.len);
            if sharing > 1 {
                let owners = |place: &Placement| {
                    let (first, reset_rows) =
                        (environment_of(place.step), input.reset_rows_before(kinds[place.step]));
                    [first..first + reset_rows as usize, first..first + place.len as usize]
                };
                publishing.publish_owners(chunk, placements.iter().flat_map(owners));
            }
            for &Placement { mut step, mut row, len } in placements {
                let end = step + len as usize;
                while step < end {
                    let count = most_at_once.min(end - step);
                    let own = environment_of(step)..environment_of(step) + count;
                    let steps = NewSteps {
                        lanes: &lanes[own.clone()],
                        location: Location { chunk: chunk.number(), row },
                        starts_episode: kinds[step].starts_episode(),
                        ends_episode: kinds[step + count - 1].ends_episode(),
                        priorities: input
                            .priorities
                            .map(|priorities| &priorities[step..step + count]),
                    };
                    publishing.publish_steps(steps, |place| reward_of(step + place));
                    (row..).zip(&mut newest_rows[own]).for_each(|(row, newest)| *newest = row);
                    (step, row) = (step + count, row + count as u32);
                }
            }
        }

        for time_step in kinds[self.steps.clone()].chunks_exact(input.environments) {
            for (kind, latest) in time_step.iter().zip(&mut *latest_kinds) {
                *latest = kind.or_if_masked(*latest);
            }
        }
        for &step in &self.around_resets {
            publishing.set_awaits_reset(lanes[environment_of(step)], kinds[step].awaits_reset());
        }
    }
}
