//! Which of a replay's steps make which of DreamerV3's chunks.
//!
//! Adding a step costs nothing here. A writer's chunks follow from its indices and from where saves
//! have cut them, and a chunk's UUID is the id of its first step under a random mask.

use std::collections::HashMap;
use std::ops::Range;

use jiff::civil::DateTime;
use parking_lot::Mutex;
use stepwell_replay::{Replay, StepId};

use crate::name::Uuid;

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) replay: Replay,
    pub(crate) chunk_steps: u64,
    /// Whether the replay holds each chunk whole for as long as it needs any of it.
    pub(crate) has_history: bool,
    mask: u128,
    pub(crate) entries: Mutex<Entries>,
    /// Held for the length of a load.
    pub(crate) loading: Mutex<()>,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    /// For each writer, the indices at which saves have ended its open chunk.
    pub(crate) cuts: HashMap<u64, Vec<u64>>,
    /// The chunks of each writer whose steps came from files, with the index of row 0.
    loaded: HashMap<u64, Vec<(i64, Uuid)>>,
    /// The same by UUID. The index is negative if the first rows were left out.
    places: HashMap<Uuid, (u64, i64)>,
    /// What a save was to write, and did not.
    pub(crate) unwritten: Vec<Planned>,
    /// The time of the newest file planned.
    pub(crate) latest: Option<DateTime>,
}

/// A chunk that is to be written.
#[derive(Clone, Debug)]
pub(crate) struct Planned {
    pub(crate) writer: u64,
    pub(crate) indices: Range<u64>,
    pub(crate) time: DateTime,
}

impl Entries {
    pub(crate) fn is_loaded(&self, writer: u64) -> bool {
        self.loaded.contains_key(&writer)
    }

    pub(crate) fn record_load(&mut self, uuid: Uuid, writer: u64, first: i64) {
        self.loaded.entry(writer).or_default().push((first, uuid));
        self.places.insert(uuid, (writer, first));
    }
}

impl Ledger {
    pub(crate) fn new(replay: &Replay, chunk_steps: usize, has_history: bool) -> Self {
        Self {
            replay: replay.clone(),
            // A `stepid` holds its row in 32 bits.
            chunk_steps: chunk_steps.clamp(1, u32::MAX as usize) as u64,
            has_history,
            mask: Uuid::random().0,
            entries: Mutex::default(),
            loading: Mutex::default(),
        }
    }

    /// A step's id, or padding if there can be no such step.
    pub(crate) fn id(&self, writer: u64, index: u64) -> [u64; 2] {
        StepId::from_parts(self.replay.identity(), writer, index).map_or([0; 2], Into::into)
    }

    /// The UUID of the chunk that starts with a step that was added here.
    pub(crate) fn uuid(&self, writer: u64, first: u64) -> Uuid {
        let [high, low] = self.id(writer, first);
        Uuid((u128::from(high) << 64 | u128::from(low)) ^ self.mask)
    }

    /// The writer and the index of row 0, if the chunk was loaded or made here.
    pub(crate) fn place(&self, entries: &Entries, uuid: Uuid) -> Option<(u64, i64)> {
        let bits = uuid.0 ^ self.mask;
        let id = StepId::from([(bits >> 64) as u64, bits as u64]);
        let own = (id.replay() == self.replay.identity()).then(|| (id.writer(), id.index() as i64));
        entries.places.get(&uuid).copied().or(own)
    }

    /// The UUID and the indices of the chunk that holds a step. The last one ends where it may yet.
    pub(crate) fn chunk(&self, entries: &Entries, writer: u64, index: u64) -> (Uuid, Range<i64>) {
        if let Some(chunks) = entries.loaded.get(&writer) {
            let after = chunks.partition_point(|&(first, _)| first <= index as i64).max(1);
            let (first, uuid) = chunks[after - 1];
            return (uuid, first..chunks.get(after).map_or(i64::MAX, |next| next.0));
        }
        let cuts = entries.cuts.get(&writer).map_or(&[][..], Vec::as_slice);
        let after = cuts.partition_point(|&cut| cut <= index);
        let cut = after.checked_sub(1).map_or(0, |before| cuts[before]);
        let first = index - (index - cut) % self.chunk_steps;
        let end = (first + self.chunk_steps).min(cuts.get(after).copied().unwrap_or(u64::MAX));
        (self.uuid(writer, first), first as i64..end as i64)
    }

    /// The parts of a writer's chunks that lie in `indices`. With a history, a chunk whose start is
    /// gone is needed no more, and is left out.
    pub(crate) fn pieces(
        &self,
        entries: &Entries,
        writer: u64,
        indices: Range<u64>,
    ) -> Vec<Range<u64>> {
        let (mut pieces, mut start) = (Vec::new(), indices.start);
        while start < indices.end {
            let (_, chunk) = self.chunk(entries, writer, start);
            let end = indices.end.min(chunk.end as u64);
            if !self.has_history || chunk.start.max(0) as u64 == start {
                pieces.push(start..end);
            }
            start = end;
        }
        pieces
    }
}
