//! A writer's own copy of what the index knows of its lanes, so that it needs no lock to stage, and its chunks.

use super::Checked;
use super::classify::StepKind;
use crate::core::{Core, OpenWriter};
use crate::error::Result;
use crate::id::Location;
use crate::index::LaneRange;
use crate::mem;
use crate::store::OpenChunk;
use crate::sync::Deadline;

/// In the place of a row that is in no open chunk.
const NO_ROW: Location = Location { chunk: u32::MAX, row: u32::MAX };

/// Each list has an entry for each environment, but for `chunks`, which may have one that all share.
pub(super) struct Environments {
    pub(super) lanes: LaneRange,
    /// The last step, which says in what state it left the environment.
    pub(super) latest_kinds: Vec<StepKind>,
    /// The row of the newest step in the environment's open chunk, or one past any chunk's end.
    pub(super) newest_rows: Vec<Location>,
    pub(super) chunks: Vec<Option<OpenChunk>>,
}

impl Environments {
    pub(super) fn open(core: &Core, name: Option<&str>, count: usize) -> Result<Self> {
        let (mut latest_kinds, mut newest_rows) =
            (mem::with_capacity(count)?, mem::with_capacity(count)?);
        let OpenWriter { lanes, chunks } = core.open_writer(name, count)?;
        newest_rows.resize(count, NO_ROW);
        core.ask(|index| {
            let latest =
                |lane| StepKind::leaving(index.is_in_episode(lane), index.awaits_reset(lane));
            latest_kinds.extend(lanes.iter().map(latest));
        });
        Ok(Self { lanes, latest_kinds, newest_rows, chunks })
    }

    pub(super) fn close(&mut self, core: &Core, name: Option<&str>) {
        self.seal_chunks(core);
        core.close_writer(name, self.lanes);
    }

    fn seal_chunks(&mut self, core: &Core) {
        self.chunks
            .iter_mut()
            .filter_map(Option::take)
            .for_each(|chunk| _ = core.seal_chunk(chunk));
        self.newest_rows.fill(NO_ROW);
    }

    /// How many chunks there are, and how many environments each has. Both are constants for a single step.
    #[inline(always)]
    pub(super) fn layout(&self, input: &Checked<'_>) -> (usize, usize) {
        if input.environments == 1 || self.chunks.len() == 1 {
            (1, input.environments)
        } else {
            (input.environments, 1)
        }
    }

    /// Sees to it that the open chunks have room for one time step of these `kinds`.
    #[inline(always)]
    pub(super) fn make_room(
        &mut self,
        input: &Checked<'_>,
        kinds: &[StepKind],
        core: &Core,
        deadline: &mut Deadline,
    ) -> Result<()> {
        let (chunk_count, sharing) = self.layout(input);
        let mut chunks = self.chunks[..chunk_count].iter().zip(kinds.chunks_exact(sharing));
        if chunks.all(|(chunk, kinds)| has_room(input, chunk, kinds)) {
            return Ok(());
        }
        self.replace_full_chunks(*input, kinds, core, deadline)
    }

    #[cold]
    fn replace_full_chunks(
        &mut self,
        input: Checked<'_>,
        kinds: &[StepKind],
        core: &Core,
        deadline: &mut Deadline,
    ) -> Result<()> {
        core.wait_for_saves(deadline)?;
        let chunk_count =
            if core.should_share_chunk(input.environments) { 1 } else { input.environments };
        if chunk_count != self.chunks.len() {
            self.seal_chunks(core);
            self.chunks = mem::collect((0..chunk_count).map(|_| None))?;
        }
        let (_, sharing) = self.layout(&input);
        for (number, chunk) in self.chunks.iter_mut().enumerate() {
            let own = number * sharing..(number + 1) * sharing;
            if !has_room(&input, chunk, &kinds[own.clone()]) {
                self.newest_rows[own.clone()].fill(NO_ROW);
                core.replace_chunk(chunk, self.lanes.part(own))?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn has_room(input: &Checked<'_>, chunk: &Option<OpenChunk>, kinds: &[StepKind]) -> bool {
    let room = chunk.as_ref().map_or(0, |chunk| chunk.room(input.schema));
    let rows_of = |&kind: &StepKind| u32::from(kind.is_stored()) + input.reset_rows_before(kind);
    room >= 2 * kinds.len() || room >= kinds.iter().map(rows_of).sum::<u32>() as usize
}
