//! Placing, staging and publishing as many whole time steps of an add as go in at once.

use std::ops::Range;

use super::classify::StepKind;
use super::{Checked, Environment};
use crate::config::Autoreset;
use crate::core::{Core, Publishing};
use crate::error::Result;
use crate::id::Location;
use crate::index::NewStep;
use crate::store::{OpenChunk, Placement};
use crate::sync::Deadline;

/// A block takes no further time step once it has this many steps, so that the lock is soon free again.
const MOST_STEPS: usize = 256;

#[derive(Default)]
pub(super) struct Block {
    /// Its steps, among those of the add.
    steps: Range<usize>,
    /// Where those that are stored go, chunk by chunk.
    placements: Vec<Placement>,
    /// For each chunk, where its placements end.
    chunk_ends: Vec<usize>,
    /// Scratch space for some of one chunk's placements.
    chosen: Vec<Placement>,
}

impl Block {
    /// Makes a block of the steps from `first` on, and gives each a row.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    pub(super) fn place(
        &mut self,
        input: &Checked<'_, '_>,
        kinds: &[StepKind],
        first: usize,
        environments: &mut [Environment],
        chunks: &mut [Option<OpenChunk>],
        core: &Core,
        deadline: &mut Deadline,
    ) -> Result<Range<usize>> {
        let schema = input.schema;
        // The first observation of an episode goes into the row before its first step's.
        let rows_of = |kind| match kind {
            StepKind::Stored { starts_episode, .. } => {
                1 + usize::from(starts_episode && schema.shares_observations())
            }
            _ => 0,
        };
        // Strings fill a chunk by their length, which is looked at between blocks. They and compressed
        // frames are also staged in the order of their rows.
        let is_one_time_step =
            environments.len() > 1 || schema.has_strings() || schema.has_compressed_keys();
        let steps_per_chunk =
            if is_one_time_step { 1 } else { MOST_STEPS.min(kinds.len() - first) };
        self.placements.clear();
        self.chunk_ends.clear();
        self.steps = first..first;
        for (chunk, environment) in chunks.iter_mut().zip(environments) {
            let room =
                |chunk: &Option<OpenChunk>| chunk.as_ref().map_or(0, |chunk| chunk.room(schema));
            if room(chunk) < rows_of(kinds[self.steps.end]) {
                environment.newest_row = None;
                core.replace_chunk(chunk, environment.lane, deadline)?;
            }
            let (mut room, mut end) = (room(chunk), chunk.as_ref().map_or(0, OpenChunk::end));
            for (step, &kind) in kinds.iter().enumerate().skip(self.steps.end).take(steps_per_chunk)
            {
                let Some(left) = room.checked_sub(rows_of(kind)) else { break };
                if left < room {
                    end += (room - left) as u32;
                    self.placements.push(Placement { step, row: end - 1 });
                }
                (room, self.steps.end) = (left, step + 1);
            }
            self.chunk_ends.push(self.placements.len());
        }
        Ok(self.steps.clone())
    }

    /// Copies the steps' values to their rows.
    #[inline(always)]
    pub(super) fn stage(
        &mut self,
        input: &Checked<'_, '_>,
        kinds: &[StepKind],
        chunks: &mut [Option<OpenChunk>],
    ) -> Result<()> {
        let Checked { schema, steps, final_steps, .. } = *input;
        let last_time_step = steps.len() - chunks.len();
        let mut start = 0;
        for (chunk, &end) in chunks.iter_mut().zip(&self.chunk_ends) {
            let placements = &self.placements[std::mem::replace(&mut start, end)..end];
            let Some(chunk) = chunk else { continue };
            let kind_of = |place: &&Placement| kinds[place.step];
            if schema.shares_observations() {
                let starts = placements.iter().filter(|place| {
                    matches!(kind_of(place), StepKind::Stored { starts_episode: true, .. })
                });
                self.chosen.clear();
                self.chosen.extend(starts.map(|&place| Placement { row: place.row - 1, ..place }));
                if !self.chosen.is_empty() {
                    chunk.stage_first_observations(schema, steps, &self.chosen)?;
                }
            }
            chunk.stage_steps(schema, steps, placements, last_time_step)?;
            if let Some(final_steps) = final_steps {
                let ends = placements.iter().filter(|place| {
                    matches!(kind_of(place), StepKind::Stored { ends_episode: true, .. })
                });
                self.chosen.clear();
                self.chosen.extend(ends);
                chunk.stage_steps(schema, final_steps, &self.chosen, usize::MAX)?;
            }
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
        environments: &mut [Environment],
        chunks: &mut [Option<OpenChunk>],
        autoreset: Autoreset,
    ) {
        let (reward_of, mut start) = (input.steps.rewards(input.schema), 0);
        for (number, (chunk, &end)) in chunks.iter_mut().zip(&self.chunk_ends).enumerate() {
            let placements = &self.placements[std::mem::replace(&mut start, end)..end];
            let environment = &mut environments[number];
            if kinds[self.steps.start + number] == StepKind::Reset {
                environment.awaits_reset = false;
                publishing.set_awaits_reset(environment.lane, false);
            }
            let (Some(chunk), Some(last)) = (chunk, placements.last()) else { continue };
            publishing.publish_rows(chunk, last.row + 1);
            for &Placement { step, row } in placements {
                let StepKind::Stored { starts_episode, ends_episode } = kinds[step] else {
                    continue;
                };
                publishing.publish_step(NewStep {
                    lane: environment.lane,
                    location: Location { chunk: chunk.number(), row },
                    starts_episode,
                    ends_episode,
                    reward: reward_of(step),
                    priority: input.priorities.map(|priorities| priorities[step]),
                });
                (environment.is_in_episode, environment.newest_row) = (!ends_episode, Some(row));
                if ends_episode && autoreset == Autoreset::NextStep {
                    environment.awaits_reset = true;
                    publishing.set_awaits_reset(environment.lane, true);
                }
            }
        }
    }
}
