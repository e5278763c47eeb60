//! Opening and sealing chunks within the budget. The slow parts run on the writer's thread, without the lock.

use super::{Core, Locked, State};
use crate::error::Result;
use crate::index::LaneId;
use crate::schema::Schema;
use crate::store::{Budget, OpenChunk, RawGroups, SpillTurn, rows_of_next_chunk};
use crate::sync::Deadline;

impl State {
    /// The bytes that it takes to keep track of the chunks held, and of one more with `more_rows`.
    pub(super) fn bookkeeping_bytes(&self, schema: &Schema, more_rows: usize) -> usize {
        let index_bytes = self.index.memory_bytes(self.store.peak_rows(more_rows));
        index_bytes.saturating_add(self.store.header_bytes(schema))
    }

    /// What a new chunk of `rows` and all bookkeeping add to the chunks held.
    fn bytes_beside_chunks(&self, schema: &Schema, rows: usize) -> usize {
        self.bookkeeping_bytes(schema, rows).saturating_add(rows.saturating_mul(schema.row_bytes()))
    }
}

impl Core {
    /// Seals a lane's `chunk`, if it has one, and opens the next in its place.
    #[cold]
    pub(crate) fn replace_chunk(
        &self,
        chunk: &mut Option<OpenChunk>,
        lane: LaneId,
        deadline: &mut Deadline,
    ) -> Result<()> {
        let caught_up = self.storage.save_buffer().wait_for_room(deadline);
        if let Some(time) = deadline.take_waited() {
            self.lock().counters.add_wait += time;
        }
        caught_up?;
        let raw_groups = chunk.take().map(|full| self.seal_chunk(full)).unwrap_or_default();
        *chunk = Some(self.open_chunk(lane, &raw_groups)?);
        Ok(())
    }

    fn open_chunk(&self, lane: LaneId, raw_groups: &RawGroups) -> Result<OpenChunk> {
        let (schema, mut spill_turn) = (self.schema(), self.storage.spill_turn());
        let mut state = self.lock();
        let timeline = state.index.timeline();
        let rows =
            rows_of_next_chunk(&self.settings, schema, timeline.len(), timeline.open_lanes());
        let writer = timeline.writer_of(lane);
        if let Some(budget) = self.settings.memory_budget() {
            // Neither evicting nor spilling frees open chunks or the index's tables.
            let index_bytes = state.index.memory_bytes(state.store.peak_rows(0).max(rows));
            let open_bytes =
                state.store.open_bytes().saturating_add(rows.saturating_mul(schema.row_bytes()));
            Budget::new(budget).require(open_bytes.saturating_add(index_bytes))?;
            self.evict_to_make_room(&mut state, rows);
        }
        if let Some(turn) = &mut spill_turn {
            drop(state);
            self.spill_to_make_room(turn, rows)?;
            state = self.lock();
        }
        self.storage.open(schema, &mut state.store, writer, rows, raw_groups)
    }

    /// Under a capacity in bytes, evicts until a chunk of `rows` fits.
    pub(super) fn evict_to_make_room(&self, state: &mut State, rows: usize) {
        let Some(budget) = self.settings.capacity_bytes().map(Budget::new) else { return };
        let schema = self.schema();
        let needed = |state: &State| {
            state
                .store
                .memory_and_disk_bytes()
                .saturating_add(state.bytes_beside_chunks(schema, rows))
        };
        while needed(state) > budget.usable() && state.index.evict_oldest() {
            state.release_evicted_rows(schema);
        }
    }

    /// Spills the oldest chunks until one of `rows` fits in memory. Fails if what it takes to keep
    /// track of them leaves no room.
    pub(super) fn spill_to_make_room(&self, turn: &mut SpillTurn<'_>, rows: usize) -> Result<()> {
        let (schema, budget) =
            (self.schema(), Budget::new(self.settings.memory_budget().unwrap_or(usize::MAX)));
        loop {
            let _no_updates = self.read_permit(&Deadline::never())?;
            let state = self.lock();
            let needed =
                state.store.memory_bytes().saturating_add(state.bytes_beside_chunks(schema, rows));
            let Some(oldest) = state.store.oldest_spillable().filter(|_| needed > budget.usable())
            else {
                return budget.require(needed.saturating_sub(state.store.compacting_bytes()));
            };
            drop(state);
            let spilled = turn.spill(oldest)?;
            self.lock().store.end_spilling(schema, spilled);
        }
    }

    /// Takes a chunk from its writer, which adds no more to it.
    pub(crate) fn seal_chunk(&self, chunk: OpenChunk) -> RawGroups {
        let number = chunk.number();
        drop(chunk);
        let _no_updates = self.read_permit(&Deadline::never());
        let mut state = self.lock();
        state.store.seal(self.schema(), number);
        self.compact(state, number)
    }

    /// Puts a sealed chunk in its smallest form, and lets it be spilled. No update may run meanwhile.
    pub(super) fn compact(&self, mut state: Locked<'_>, number: u32) -> RawGroups {
        let Some(chunk) = state.store.begin_compaction(number) else { return RawGroups::default() };
        drop(state);
        let compacted = self.storage.compact(self.schema(), chunk);
        let raw_groups = RawGroups::of(self.schema(), &compacted);
        let may_spill = self.settings.spill_directory().is_some();
        self.lock().store.end_compaction(self.schema(), compacted, may_spill);
        raw_groups
    }

    /// A copy of one group of the lane's newest row, wherever that is kept.
    #[cold]
    pub(crate) fn newest_row(&self, lane: LaneId, group: usize) -> Result<Vec<u8>> {
        let state = self.lock();
        let timeline = state.index.timeline();
        let location = timeline.location(timeline.slot(lane, timeline.rows(lane).end - 1));
        let segment = state.store.segments(location.chunk)[group].clone();
        drop(state);
        segment.copy_of_row(location.row as usize, self.schema().groups()[group].stride())
    }
}
