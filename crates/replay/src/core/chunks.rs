//! Opening and sealing chunks within the budget. The slow parts run on the writer's thread, without the lock.

use super::{Core, Locked, State};
use crate::config::Capacity;
use crate::error::{Error, Result};
use crate::index::{LaneId, LaneRange};
use crate::mem;
use crate::schema::Schema;
use crate::store::{Budget, OpenChunk, RawGroups, SpillTurn, may_share_chunks, rows_of_next_chunk};
use crate::sync::Deadline;

/// Memory may grow by this much before the system is asked for headroom again.
const GROWTH_WITHIN_HEADROOM: usize = 256 << 10;

impl State {
    /// The bytes that it takes to keep track of the chunks held, and of one more with `more_rows`.
    pub(super) fn bookkeeping_bytes(&self, schema: &Schema, more_rows: usize) -> usize {
        let index_bytes = self.index.memory_bytes(self.store.peak_rows(more_rows));
        let location_bytes = match self.store.shared_rows() {
            0 => 0,
            rows => self.index.location_bytes(rows.saturating_add(more_rows)),
        };
        let other_bytes = self.store.header_bytes(schema) + self.unfilled_tables_bytes;
        index_bytes.saturating_add(location_bytes).saturating_add(other_bytes)
    }

    /// What a new chunk of `rows` and all bookkeeping add to the chunks held.
    fn bytes_beside_chunks(&self, schema: &Schema, rows: usize) -> usize {
        self.bookkeeping_bytes(schema, rows).saturating_add(rows.saturating_mul(schema.row_bytes()))
    }

    /// What a capacity in bytes counts, with a new chunk of `rows`.
    pub(super) fn counted_bytes(&self, schema: &Schema, rows: usize) -> usize {
        self.store.memory_and_disk_bytes().saturating_add(self.bytes_beside_chunks(schema, rows))
    }

    /// Fails unless the index can grow to serve the chunks that are open. Any of its lists may have to double.
    fn require_headroom(&mut self, schema: &Schema) -> Result<()> {
        let bookkeeping = self.bookkeeping_bytes(schema, 0);
        let bytes = self.store.memory_bytes().saturating_add(bookkeeping);
        if bytes > self.bytes_with_headroom + GROWTH_WITHIN_HEADROOM {
            mem::require_headroom(bookkeeping)?;
            self.bytes_with_headroom = bytes;
        }
        Ok(())
    }
}

impl Core {
    /// Waits until saves in progress have let go of enough memory for a writer to open chunks.
    pub(crate) fn wait_for_saves(&self, deadline: &mut Deadline) -> Result<()> {
        let caught_up = self.storage.save_buffer().wait_for_room(deadline);
        if let Some(time) = deadline.take_waited() {
            self.lock().counters.add_wait += time;
        }
        caught_up
    }

    /// Whether a writer's `environments` should share their next chunk.
    ///
    /// A shared chunk stays until its last row is evicted. Where environments lose their steps at different
    /// times, as when some are masked for long, that wastes memory, and they get chunks of their own.
    pub(crate) fn should_share_chunk(&self, environments: usize) -> bool {
        let (settings, schema) = (&self.settings, self.schema());
        if !may_share_chunks(settings, schema, environments, environments) {
            return false;
        }
        let state = self.lock();
        let (steps, writers) =
            (state.index.timeline().len(), state.index.timeline().open_lane_count());
        let rows = rows_of_next_chunk(settings, schema, environments, steps, writers);
        // Spilling does not free the rows' locations.
        let location_bytes = state.index.location_bytes(state.store.shared_rows() + rows);
        let most_location_bytes = settings
            .spill_directory()
            .and(settings.memory_budget())
            .map_or(usize::MAX, |budget| budget / 8);
        may_share_chunks(settings, schema, environments, writers)
            && location_bytes <= most_location_bytes
            && state.store.released_shared_rows() <= steps / 4 + 2 * rows
    }

    /// Seals the `chunk` of `lanes`, if they have one, and opens the next in its place.
    pub(crate) fn replace_chunk(
        &self,
        chunk: &mut Option<OpenChunk>,
        lanes: LaneRange,
    ) -> Result<()> {
        let raw_groups = chunk.take().map(|full| self.seal_chunk(full)).unwrap_or_default();
        *chunk = Some(self.open_chunk(lanes, &raw_groups)?);
        Ok(())
    }

    fn open_chunk(&self, lanes: LaneRange, raw_groups: &RawGroups) -> Result<OpenChunk> {
        let (schema, mut spill_turn) = (self.schema(), self.storage.spill_turn());
        let mut state = self.lock();
        let timeline = state.index.timeline();
        let rows = rows_of_next_chunk(
            &self.settings,
            schema,
            lanes.len(),
            timeline.len(),
            timeline.open_lane_count(),
        );
        let first_writer = timeline.writer_of(lanes.first());
        if let Some(budget) = self.settings.memory_budget().map(Budget::new) {
            // Neither evicting nor spilling frees open chunks or the index's tables.
            let index_bytes = state.index.memory_bytes(state.store.peak_rows(0).max(rows));
            let open_bytes =
                state.store.open_bytes().saturating_add(rows.saturating_mul(schema.row_bytes()));
            let lasting_bytes = open_bytes.saturating_add(index_bytes);
            if lasting_bytes > budget.usable() {
                return Err(self.refusal(&state, budget, lasting_bytes));
            }
            if let Some(capacity) = self.settings.capacity_bytes().map(Budget::new) {
                self.evict_to_make_room(&mut state, rows, capacity.usable());
            }
            if let Some(turn) = &mut spill_turn {
                drop(state);
                let needed = self.spill_to_make_room(turn, rows)?;
                state = self.lock();
                if needed > budget.usable() {
                    return Err(self.refusal(&state, budget, needed));
                }
            }
        }
        let writers = first_writer..first_writer + lanes.len() as u64;
        let chunk = self.storage.open(schema, &mut state.store, writers, rows, raw_groups)?;
        state.require_headroom(schema).inspect_err(|_| state.store.seal(schema, chunk.number()))?;
        Ok(chunk)
    }

    /// The error for a `budget` that cannot spare `needed` bytes now. A replay that spills needs more memory
    /// with each step that it holds, so the budget that this names is the one for when it is full.
    fn refusal(&self, state: &State, budget: Budget, needed: usize) -> Error {
        let (schema, timeline) = (self.schema(), state.index.timeline());
        let steps = timeline.len().max(1);
        let share_held = match self.settings.choices().capacity {
            _ if self.settings.spill_directory().is_none() => return budget.refusal(needed),
            Capacity::Steps(most) => steps as f64 / most as f64,
            Capacity::StepsPerWriter(most) => {
                steps as f64 / most as f64 / timeline.open_lane_count() as f64
            }
            Capacity::Items(most) => state.index.len().max(1) as f64 / most as f64,
            Capacity::Bytes(most) => state.counted_bytes(schema, 1) as f64 / most as f64,
            Capacity::Unbounded => 0.5,
        };
        let growing =
            state.bookkeeping_bytes(schema, 0).saturating_sub(state.index.memory_bytes(0));
        let when_full = (growing as f64 / share_held.min(1.0)) as usize;
        // A larger budget has larger chunks open.
        let needed = needed.saturating_add(when_full.saturating_sub(growing));
        budget.refusal(needed.saturating_add(needed / 4))
    }

    /// Evicts until a chunk of `rows` fits into `limit` bytes.
    pub(super) fn evict_to_make_room(&self, state: &mut State, rows: usize, limit: usize) {
        let schema = self.schema();
        while state.counted_bytes(schema, rows) > limit && state.index.evict_oldest_step() {
            state.release_evicted_rows(schema);
        }
    }

    /// Spills the oldest chunks until one of `rows` fits in memory, or none is left. Returns the memory that it
    /// then takes, which is more than the budget allows if keeping track of the chunks leaves no room.
    pub(super) fn spill_to_make_room(
        &self,
        turn: &mut SpillTurn<'_>,
        rows: usize,
    ) -> Result<usize> {
        let (schema, budget) =
            (self.schema(), Budget::new(self.settings.memory_budget().unwrap_or(usize::MAX)));
        loop {
            let _no_updates = self.read_permit(&Deadline::never())?;
            let state = self.lock();
            let needed =
                state.store.memory_bytes().saturating_add(state.bytes_beside_chunks(schema, rows));
            let lacks_room =
                needed.saturating_add(state.index.spare_order_bytes()) > budget.usable();
            let Some(oldest) = state.store.oldest_spillable().filter(|_| lacks_room) else {
                return Ok(needed.saturating_sub(state.store.compacting_bytes()));
            };
            drop(state);
            let spilled = turn.spill(schema, oldest)?;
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
