//! Filling a new core from a checkpoint: first the index, then eviction, and only then the rows that remain.

use stepwell_streams::checkpoint::PartReader;

use super::seeds::SamplerSeeds;
use super::writers::NamedWriter;
use super::{Core, State};
use crate::error::{Error, Result};
use crate::format;
use crate::id::Location;
use crate::index::{Index, LaneId};
use crate::store::Store;

/// A saved chunk that has its place in the store, and whose rows are yet to be read.
#[derive(Clone, Copy)]
pub(crate) struct EmptyChunk<'a> {
    number: u32,
    lane: LaneId,
    saved: &'a format::Chunk,
}

impl Core {
    /// Restores all but the rows. Writers that are not among the `resumed` are closed.
    pub(crate) fn restore_index<'a>(
        &self,
        saved: &'a format::Metadata,
        blobs: &format::IndexBlobs,
        resumed: &[String],
    ) -> Result<Vec<EmptyChunk<'a>>> {
        let mut chunks = Vec::new();
        for (place, lane) in saved.lanes.iter().enumerate() {
            let empty = |saved| EmptyChunk { number: 0, lane: Index::restored_lane(place), saved };
            chunks.extend(lane.chunks.iter().map(empty));
        }
        chunks.sort_by_key(|chunk| chunk.saved.serial);
        let rows =
            |chunk: &EmptyChunk<'_>| chunk.saved.base..chunk.saved.base + chunk.saved.rows as u64;

        let state = &mut *self.lock();
        state.index.restore(
            saved,
            blobs,
            &Vec::from_iter(chunks.iter().map(|chunk| (chunk.lane, rows(chunk)))),
        )?;
        state.counters = saved.counters.into();
        state.sampler_seeds = SamplerSeeds::restore(&saved.sampler_seeds);
        state
            .limiter
            .iter_mut()
            .for_each(|limiter| limiter.resume(saved.limiter, saved.counters.inserts));
        state.store = Store::restore(saved);
        for chunk in &mut chunks {
            let timeline = state.index.timeline();
            let held = timeline.held_among(chunk.lane, rows(chunk));
            chunk.number =
                state.store.insert_saved(timeline.writer_of(chunk.lane), chunk.saved, held.clone());
            for row in held {
                let location =
                    Location { chunk: chunk.number, row: (row - chunk.saved.base) as u32 };
                state.index.restore_location(chunk.lane, row, location);
            }
        }
        for chunk in &chunks {
            state.store.release_rows(self.schema(), chunk.number, 0);
        }
        self.restore_writers(state, saved, &chunks, resumed);
        state.index.fit_capacity();
        Ok(chunks)
    }

    fn restore_writers(
        &self,
        state: &mut State,
        saved: &format::Metadata,
        chunks: &[EmptyChunk<'_>],
        resumed: &[String],
    ) {
        let is_resumed =
            |lane: &format::Lane| lane.name.as_ref().is_some_and(|name| resumed.contains(name));
        let mut closed_lanes = Vec::new();
        for (place, lane) in saved.lanes.iter().enumerate().filter(|(_, lane)| lane.open) {
            let Some(name) = lane.name.clone().filter(|_| is_resumed(lane)) else {
                closed_lanes.push(Index::restored_lane(place));
                continue;
            };
            let empty = NamedWriter { lanes: Vec::new(), unclaimed_chunks: None };
            let named = state.named_writers.entry(name).or_insert(empty);
            named.lanes.push(Index::restored_lane(place));
            named.unclaimed_chunks.get_or_insert_default().push(None);
        }
        for chunk in chunks.iter().filter(|chunk| chunk.saved.open) {
            if closed_lanes.binary_search(&chunk.lane).is_ok() {
                state.store.seal(self.schema(), chunk.number);
            }
        }
        closed_lanes.into_iter().for_each(|lane| state.index.close_lane(lane));
    }

    /// Evicts down to a new capacity in bytes, if there is one. Chunks keep the size that they were saved
    /// with, so it fails if that leaves no step.
    pub(crate) fn fit_restored_to_budget(&self, chunks: &[EmptyChunk<'_>]) -> Result<()> {
        let (Some(budget), false) = (self.settings.capacity_bytes(), chunks.is_empty()) else {
            return Ok(());
        };
        let (state, schema) = (&mut *self.lock(), self.schema());
        let had_steps = state.index.timeline().len() > 0;
        state.store.reset_peak_rows(state.index.rows_with_slots());
        self.evict_to_make_room(state, 0);
        state.store.reset_peak_rows(state.store.peak_rows(0).max(state.index.rows_with_slots()));
        if state.index.timeline().len() > 0 || !had_steps {
            return Ok(());
        }
        let sizes = chunks.iter().map(|chunk| (chunk.saved.bytes, chunk.saved.capacity));
        let (bytes, rows) = sizes.max().unwrap_or_default();
        let chunk_bytes = bytes.max(rows.saturating_mul(schema.row_bytes()));
        let needed =
            chunk_bytes.saturating_add(state.bookkeeping_bytes(schema, rows)).saturating_mul(2);
        Err(Error::Budget { budget, needed: needed.max(budget.saturating_add(1)) })
    }

    /// Reads a chunk's rows, unless it has been evicted.
    pub(crate) fn load_chunk(&self, part: &PartReader, chunk: &EmptyChunk<'_>) -> Result<()> {
        let (schema, EmptyChunk { number, lane, saved }) = (self.schema(), *chunk);
        let Some(is_open) = self.lock().store.is_open(number) else { return Ok(()) };
        if let Some(mut turn) = self.storage.spill_turn() {
            self.spill_to_make_room(&mut turn, saved.capacity)?;
        }
        let loaded = self.storage.load(schema, part, saved, is_open)?;
        let mut state = self.lock();
        let Some(open) = loaded.fill(schema, &mut state.store, number, saved) else {
            self.compact(state, number);
            return Ok(());
        };
        let mut writers = state.named_writers.values_mut();
        let place = writers.find_map(|named| {
            let environment = named.lanes.binary_search(&lane).ok()?;
            Some(&mut named.unclaimed_chunks.as_mut()?[environment])
        });
        *place.expect("only resumed writers stay open") = Some(open);
        Ok(())
    }
}
