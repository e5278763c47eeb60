//! Filling a new core from a checkpoint: first the index, then eviction, and only then the rows that remain.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepwell_streams::checkpoint::PartReader;

use super::seeds::SamplerSeeds;
use super::writers::NamedWriter;
use super::{Core, State};
use crate::error::{Error, Result};
use crate::format::{self, Tables};
use crate::id::Location;
use crate::index::LaneId;
use crate::store::{Budget, Owners, Store};

/// A restore in progress.
pub(crate) struct Restore<'a> {
    core: &'a Core,
    saved: &'a format::Metadata,
    chunks: Vec<EmptyChunk<'a>>,
    /// The most that a capacity in bytes may count.
    most_bytes: usize,
    /// What open chunks have grown by on being sealed. That evicts nothing, as when a writer is dropped.
    sealing_bytes: AtomicUsize,
}

/// A saved chunk that has its place in the store, and whose rows are yet to be read.
struct EmptyChunk<'a> {
    number: u32,
    saved: &'a format::Chunk,
    /// If it stays open, its writer's name and its place among that writer's chunks.
    resumed_as: Option<(&'a str, usize)>,
}

impl Core {
    /// Restores all but the rows. `owners` has an entry for each chunk, and writers that are not among the
    /// `resumed` are closed.
    pub(crate) fn begin_restore<'a>(
        &'a self,
        saved: &'a format::Metadata,
        tables: &Tables,
        owners: Vec<Option<Owners>>,
        resumed: &[String],
    ) -> Result<Restore<'a>> {
        let mut locked = self.lock();
        let state = &mut *locked;
        state.index.restore(saved, tables)?;
        (state.counters, state.blobs_named) = (saved.counters.into(), saved.blobs_named);
        if let Some(limiter) = &mut state.limiter {
            limiter.resume(saved.limiter, saved.counters.inserts);
        }
        state.sampler_seeds = SamplerSeeds::restore(&saved.sampler_seeds);
        state.store = Store::restore(saved);
        let insert = |(saved, owners)| EmptyChunk {
            number: state.store.insert_saved(saved, owners),
            saved,
            resumed_as: None,
        };
        let chunks = saved.chunks.iter().zip(owners).map(insert).collect();

        let (most_bytes, sealing_bytes) = (usize::MAX, AtomicUsize::new(0));
        let mut restore = Restore { core: self, saved, chunks, most_bytes, sealing_bytes };
        restore.most_bytes = restore.most_bytes(state);
        restore.locate_rows(state)?;
        let has_smaller_capacity = state.index.is_over_capacity();
        let closed_lanes = restore.resume_writers(state, resumed)?;
        state.index.fit_capacity();
        if has_smaller_capacity {
            state.store.reset_peak_rows(state.index.rows_with_lasting_slots());
        }
        closed_lanes.into_iter().for_each(|lane| state.index.abandon_quota_of(lane));
        drop(locked);
        restore.fit_budget()?;
        Ok(restore)
    }
}

impl<'a> Restore<'a> {
    /// Between two chunks, a replay may be a little over its capacity in bytes. So one that is counted as it was
    /// may stay as large as it was saved.
    fn most_bytes(&self, state: &mut State) -> usize {
        let (Some(capacity), Some(schema)) =
            (self.core.settings.capacity_bytes(), self.core.schema.get())
        else {
            return usize::MAX;
        };
        let is_as_saved = self.saved.capacity_bytes == Some(capacity)
            && state.index.is_counted_as_saved(self.saved);
        Budget::new(capacity).usable().max(if is_as_saved {
            state.counted_bytes(schema, 0)
        } else {
            0
        })
    }

    /// Tells the index where each held row is, and the store which rows are not held.
    ///
    /// A lane's newest row is its last in the newest chunk that has any. So this goes through all rows backwards,
    /// and gives each to its lane until that has as many as it holds.
    fn locate_rows(&self, state: &mut State) -> Result<()> {
        let State { index, store, .. } = state;
        let unplaced =
            |lane| (index.timeline().writer_of(lane), lane, index.timeline().held_rows(lane));
        let mut lanes: Vec<(u64, LaneId, Range<u64>)> =
            index.timeline().lanes().map(unplaced).collect();
        for &EmptyChunk { number, saved, .. } in self.chunks.iter().rev() {
            let places =
                Vec::from_iter((saved.writer..).take(saved.environments).map(|writer| {
                    lanes.binary_search_by_key(&writer, |(writer, ..)| *writer).ok()
                }));
            let owners = store.owners(number).into_iter().flat_map(Owners::newest_first);
            let mut unheld_rows = saved.rows;
            for (row, environment) in
                (0..saved.rows as u32).rev().zip(owners.chain(std::iter::repeat(0)))
            {
                let Some((_, lane, rows)) = places[environment].map(|place| &mut lanes[place])
                else {
                    continue;
                };
                if let Some(row_of_lane) = rows.next_back() {
                    index.restore_location(*lane, row_of_lane, Location { chunk: number, row });
                    unheld_rows -= 1;
                }
            }
            store.release_rows(self.core.schema(), number, unheld_rows);
        }
        match lanes.iter().find(|(_, _, rows)| !rows.is_empty()) {
            Some((writer, ..)) => {
                Err(Error::damaged(format_args!("no chunk has some steps of writer {writer}")))
            }
            None => Ok(()),
        }
    }

    /// Keeps the `resumed` writers and their chunks open, and closes the others. Returns the lanes of those.
    fn resume_writers(&mut self, state: &mut State, resumed: &[String]) -> Result<Vec<LaneId>> {
        let (timeline, mut resumed_writers) = (state.index.timeline(), BTreeMap::new());
        for saved in self.saved.named_writers.iter().filter(|saved| resumed.contains(&saved.name)) {
            let lanes =
                timeline.open_lanes_of(saved.writer, saved.environments).ok_or_else(|| {
                    Error::damaged(format_args!("the writer `{}` is missing", saved.name))
                })?;
            let unclaimed_chunks = Some(lanes.iter().map(|_| None).collect());
            state.named_writers.insert(saved.name.clone(), NamedWriter { lanes, unclaimed_chunks });
            resumed_writers.insert(saved.writer, saved);
        }
        // The resumed writer that has the lane of `writer`, and that lane's environment.
        let resumed_with = |writer: u64| {
            let (_, &named) = resumed_writers.range(..=writer).next_back()?;
            Some((named, (writer - named.writer) as usize))
                .filter(|&(_, place)| place < named.environments)
        };
        for chunk in self.chunks.iter_mut().filter(|chunk| chunk.saved.open) {
            match (resumed_with(chunk.saved.writer), chunk.saved.environments) {
                (Some((named, environment)), 1) => {
                    chunk.resumed_as = Some((&named.name, environment))
                }
                (Some((named, 0)), shared_by) if shared_by == named.environments => {
                    chunk.resumed_as = Some((&named.name, 0));
                    state.unclaimed_chunks(&named.name).truncate(1);
                }
                _ => state.store.seal(self.core.schema(), chunk.number),
            }
        }
        let timeline = state.index.timeline();
        let is_closed = |&lane: &LaneId| {
            timeline.is_open(lane) && resumed_with(timeline.writer_of(lane)).is_none()
        };
        let closed_lanes = Vec::from_iter(timeline.lanes().filter(is_closed));
        closed_lanes.iter().for_each(|&lane| state.close_unresumed_lane(lane));
        Ok(closed_lanes)
    }

    /// Evicts down to the capacity in bytes, if there is one. Chunks keep the size that they were saved with,
    /// so it fails if that leaves no step.
    fn fit_budget(&self) -> Result<()> {
        let (Some(budget), false) = (self.core.settings.capacity_bytes(), self.chunks.is_empty())
        else {
            return Ok(());
        };
        let (state, schema) = (&mut *self.core.lock(), self.core.schema());
        let most_bytes = self.most_bytes.saturating_add(self.sealing_bytes.load(Ordering::Relaxed));
        if state.counted_bytes(schema, 0) <= most_bytes {
            return Ok(());
        }
        let had_steps = state.index.timeline().len() > 0;
        state.store.reset_peak_rows(state.index.rows_with_lasting_slots());
        self.core.evict_to_make_room(state, 0, most_bytes);
        if state.index.timeline().len() > 0 || !had_steps {
            return Ok(());
        }
        let sizes = self.saved.chunks.iter().map(|chunk| (chunk.bytes, chunk.capacity));
        let (bytes, rows) = sizes.max().unwrap_or_default();
        let chunk_bytes = bytes.max(rows.saturating_mul(schema.row_bytes()));
        let needed =
            chunk_bytes.saturating_add(state.bookkeeping_bytes(schema, rows)).saturating_mul(2);
        Err(Error::Budget { budget, needed: needed.max(budget.saturating_add(1)) })
    }

    pub(crate) fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// Reads the rows of the chunk at `place`, unless it has been evicted.
    pub(crate) fn load_chunk(&self, part: &PartReader, place: usize) -> Result<()> {
        let (core, EmptyChunk { number, saved, resumed_as }) = (self.core, &self.chunks[place]);
        let Some(is_open) = core.lock().store.is_open(*number) else { return Ok(()) };
        if let Some(mut turn) = core.storage.spill_turn() {
            core.spill_to_make_room(&mut turn, saved.capacity)?;
        }
        let loaded = core.storage.load(core.schema(), part, saved, is_open)?;
        let mut state = core.lock();
        let bytes_before = state.store.memory_and_disk_bytes();
        match loaded.fill(core.schema(), &mut state.store, *number, saved).zip(*resumed_as) {
            Some((open, (name, place))) => {
                state.unclaimed_chunks(name)[place] = Some(open);
                drop(state);
            }
            None => _ = core.compact(state, *number),
        }
        if saved.open {
            let growth = core.lock().store.memory_and_disk_bytes().saturating_sub(bytes_before);
            self.sealing_bytes.fetch_add(growth, Ordering::Relaxed);
        }
        // A chunk that had to be decoded takes more room than was saved.
        self.fit_budget()
    }

    /// Ends it, once every chunk has been loaded.
    pub(crate) fn finish(self) -> Result<()> {
        let mut state = self.core.lock();
        let peak_rows = state.store.peak_rows(0);
        state.store.reset_peak_rows(peak_rows);
        state.index.finish_restore(self.saved, peak_rows < self.saved.peak_rows)?;
        let is_counted_as_saved = state.index.is_counted_as_saved(self.saved);
        drop(state);
        let (Some(mut turn), Some(budget), false) = (
            self.core.storage.spill_turn(),
            self.core.settings.memory_budget(),
            self.chunks.is_empty(),
        ) else {
            return Ok(());
        };
        // A replay that was saved at the limit of its budget comes back. It may use the reserve, and with the
        // budget that it had even more: a new writer is never refused, so it can take a replay past that.
        let needed = self.core.spill_to_make_room(&mut turn, 0)?;
        let had_no_more = self.saved.memory_budget.is_some_and(|saved| saved <= budget);
        if needed <= budget || (had_no_more && is_counted_as_saved) {
            return Ok(());
        }
        Err(Budget::new(budget).refusal(needed))
    }
}
