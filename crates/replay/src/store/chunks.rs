//! The table of chunks, and the bytes that they take.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::budget::chunk_header_bytes;
use super::owners::Owners;
use super::pieces::Pieces;
use super::save::{Save, UnsavedPiece};
use super::segment::Segment;
use crate::format;
use crate::id::Run;
use crate::schema::Schema;

/// A chunk's segments, one for each group. Whoever has a clone can read them, even after eviction.
pub(crate) type Segments = Arc<[Segment]>;

#[derive(Default)]
pub(crate) struct Store {
    /// By number. A freed chunk's number is used again.
    chunks: Vec<Option<Chunk>>,
    free_numbers: Vec<u32>,
    /// The numbers of the sealed chunks that are in memory, by serial. Kept only by a replay that spills.
    spillable: BTreeMap<u64, u32>,
    /// Segments to drop once the lock is let go, since that may unmap memory or remove files.
    garbage: Vec<Segments>,
    sizes: Sizes,
    /// The most rows that chunks ever had room for. The index keeps memory for as many.
    peak_rows: usize,
    /// The memory of open chunks.
    open_bytes: usize,
    /// The memory of sealed chunks that are being compacted, and can be spilled after that.
    compacting_bytes: usize,
    /// The rows of shared chunks that the index has released.
    released_shared_rows: usize,
    chunks_made: u64,
    /// For each chunk number, the last [`HeldChunks`] to hold it, and its place there.
    last_held: Vec<(u64, u32)>,
    holders_made: u64,
}

struct Chunk {
    segments: Segments,
    /// Chunks count up in the order in which they were opened.
    serial: u64,
    /// Those whose rows it has.
    writers: Range<u64>,
    /// Present if it is shared.
    owners: Option<Owners>,
    is_open: bool,
    rows: usize,
    /// How many of its rows the index has not released.
    rows_in_use: usize,
    sizes: Sizes,
    pieces: Pieces,
}

#[derive(Clone, Copy, Default)]
struct Sizes {
    memory: usize,
    memory_and_disk: usize,
    /// The rows that there is room for.
    capacity: usize,
    /// Those of them that are in shared chunks.
    shared_capacity: usize,
}

impl Sizes {
    fn new(memory: usize, memory_and_disk: usize, capacity: usize, is_shared: bool) -> Self {
        Self {
            memory,
            memory_and_disk,
            capacity,
            shared_capacity: if is_shared { capacity } else { 0 },
        }
    }

    fn replace(&mut self, old: Self, new: Self) {
        self.memory = self.memory - old.memory + new.memory;
        self.memory_and_disk = self.memory_and_disk - old.memory_and_disk + new.memory_and_disk;
        self.capacity = self.capacity - old.capacity + new.capacity;
        self.shared_capacity = self.shared_capacity - old.shared_capacity + new.shared_capacity;
    }
}

/// A sealed chunk that is being worked on without the lock. It may be freed meanwhile.
#[derive(Clone)]
pub(crate) struct Detached {
    number: u32,
    serial: u64,
    memory: usize,
    pub(super) segments: Segments,
    pub(super) rows: usize,
    pub(super) capacity: usize,
}

impl Store {
    /// Enters a new open chunk with room for `capacity` rows, and returns its number.
    pub(super) fn open(
        &mut self,
        schema: &Schema,
        writers: Range<u64>,
        segments: Segments,
        capacity: usize,
    ) -> u32 {
        let bytes = capacity * schema.row_bytes();
        self.chunks_made += 1;
        let sizes = Sizes::new(bytes, bytes, capacity, writers.end - writers.start > 1);
        self.insert(Chunk::new(segments, self.chunks_made - 1, writers, sizes))
    }

    fn insert(&mut self, chunk: Chunk) -> u32 {
        self.sizes.replace(Sizes::default(), chunk.sizes);
        self.peak_rows = self.peak_rows.max(self.sizes.capacity);
        self.open_bytes += if chunk.is_open { chunk.sizes.memory } else { 0 };
        let number = self.free_numbers.pop().unwrap_or_else(|| {
            self.chunks.push(None);
            self.last_held.push((0, 0));
            self.chunks.len() as u32 - 1
        });
        self.chunks[number as usize] = Some(chunk);
        number
    }

    #[inline(always)]
    fn chunk(&self, number: u32) -> &Chunk {
        self.chunks[number as usize].as_ref().expect("a chunk in use is never freed")
    }

    #[inline(always)]
    fn chunk_mut(&mut self, number: u32) -> &mut Chunk {
        self.chunks[number as usize].as_mut().expect("a chunk in use is never freed")
    }

    pub(crate) fn segments(&self, number: u32) -> &Segments {
        &self.chunk(number).segments
    }

    #[inline(always)]
    pub(super) fn add_rows(&mut self, number: u32, count: usize) {
        let chunk = self.chunk_mut(number);
        chunk.rows += count;
        chunk.rows_in_use += count;
    }

    /// Takes note of whose the newest rows of a shared chunk are.
    pub(crate) fn add_owners(
        &mut self,
        number: u32,
        environments: impl Iterator<Item = Range<usize>>,
    ) {
        self.chunk_mut(number).owners.as_mut().expect("it is shared").extend(environments);
    }

    pub(crate) fn owners(&self, number: u32) -> Option<&Owners> {
        self.chunk(number).owners.as_ref()
    }

    /// The rows that shared chunks have room for.
    pub(crate) fn shared_rows(&self) -> usize {
        self.sizes.shared_capacity
    }

    /// The rows that are in memory only because other environments still need rows of their chunks.
    pub(crate) fn released_shared_rows(&self) -> usize {
        self.released_shared_rows
    }

    /// Takes note that the index has no more use for `count` rows of a chunk.
    #[inline(always)]
    pub(crate) fn release_rows(&mut self, schema: &Schema, number: u32, count: usize) {
        let chunk = self.chunk_mut(number);
        chunk.rows_in_use -= count;
        let is_unused = chunk.rows_in_use == 0 && !chunk.is_open;
        if chunk.owners.is_some() {
            self.released_shared_rows += count;
        }
        if is_unused {
            self.free(schema, number);
        }
    }

    #[cold]
    fn free(&mut self, schema: &Schema, number: u32) {
        let mut chunk = self.chunks[number as usize].take().expect("it is freed once");
        self.free_numbers.push(number);
        self.released_shared_rows -= if chunk.owners.is_some() { chunk.rows } else { 0 };
        self.spillable.remove(&chunk.serial);
        self.sizes.replace(chunk.sizes, Sizes::default());
        chunk.pieces.after_replacing(schema, &chunk.segments, &[]);
        self.garbage.push(chunk.segments);
    }

    /// What has been freed or replaced since the last call, to be dropped without the lock.
    #[inline(always)]
    pub(crate) fn take_garbage(&mut self) -> Option<Vec<Segments>> {
        (!self.garbage.is_empty()).then(|| std::mem::take(&mut self.garbage))
    }

    /// Takes note that a chunk gets no more rows. It is freed if none is in use.
    pub(crate) fn seal(&mut self, schema: &Schema, number: u32) {
        let chunk = self.chunk_mut(number);
        chunk.is_open = false;
        chunk.owners.iter_mut().for_each(Owners::give_up_spare_room);
        self.open_bytes -= self.chunk(number).sizes.memory;
        self.release_rows(schema, number, 0);
    }

    /// Whether the chunk with this number is open, or `None` if there is none.
    pub(crate) fn is_open(&self, number: u32) -> Option<bool> {
        self.chunks[number as usize].as_ref().map(|chunk| chunk.is_open)
    }

    fn detach(&self, number: u32) -> Option<Detached> {
        let Chunk { ref segments, serial, rows, sizes, .. } =
            *self.chunks[number as usize].as_ref()?;
        let (segments, memory, capacity) = (segments.clone(), sizes.memory, sizes.capacity);
        Some(Detached { number, serial, memory, segments, rows, capacity })
    }

    /// The chunk that was just sealed, if it is still there, to be given to [`Self::end_compaction`].
    pub(crate) fn begin_compaction(&mut self, number: u32) -> Option<Detached> {
        self.detach(number).inspect(|chunk| self.compacting_bytes += chunk.memory)
    }

    pub(crate) fn end_compaction(&mut self, schema: &Schema, chunk: Detached, may_spill: bool) {
        self.compacting_bytes -= chunk.memory;
        let (serial, number) = (chunk.serial, chunk.number);
        if self.replace(schema, chunk) && may_spill {
            self.spillable.insert(serial, number);
        }
    }

    /// The oldest sealed chunk that is in memory, to be given to [`Self::end_spilling`].
    pub(crate) fn oldest_spillable(&self) -> Option<Detached> {
        self.detach(*self.spillable.values().next()?)
    }

    pub(crate) fn end_spilling(&mut self, schema: &Schema, chunk: Detached) {
        self.spillable.remove(&chunk.serial);
        self.replace(schema, chunk);
    }

    /// Puts the same rows in another form in a chunk's place. False if it has been freed.
    fn replace(&mut self, schema: &Schema, new: Detached) -> bool {
        let Detached { number, serial, segments, capacity, .. } = new;
        let chunk = self.chunks[number as usize].as_mut().filter(|chunk| chunk.serial == serial);
        let Some(chunk) = chunk else {
            self.garbage.push(segments);
            return false;
        };
        let owners_bytes = chunk.owners.as_ref().map_or(0, Owners::memory_bytes);
        let sum = |bytes_of: fn(&Segment) -> usize| {
            owners_bytes + segments.iter().map(bytes_of).sum::<usize>()
        };
        let sizes = Sizes::new(
            sum(Segment::memory_bytes),
            sum(Segment::total_bytes),
            capacity,
            chunk.owners.is_some(),
        );
        self.sizes.replace(std::mem::replace(&mut chunk.sizes, sizes), sizes);
        chunk.pieces.after_replacing(schema, &chunk.segments, &segments);
        self.garbage.push(std::mem::replace(&mut chunk.segments, segments));
        true
    }

    /// Takes note that a run of one group is about to be overwritten, and returns the pieces that saves
    /// have yet to write of it.
    pub(crate) fn before_update(
        &mut self,
        schema: &Schema,
        group: usize,
        run: Run,
    ) -> impl Iterator<Item = Arc<UnsavedPiece>> {
        self.chunk_mut(run.chunk).pieces.before_update(schema, group, run.rows())
    }

    /// Starts a list of the chunks that one read needs.
    pub(crate) fn hold_chunks(&mut self) -> HeldChunks<'_> {
        self.holders_made += 1;
        HeldChunks {
            number: self.holders_made,
            chunks: &self.chunks,
            last_held: &mut self.last_held,
            segments: Vec::new(),
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.sizes.memory
    }

    pub(crate) fn memory_and_disk_bytes(&self) -> usize {
        self.sizes.memory_and_disk
    }

    /// What the rows of one group take as they are kept, over all chunks.
    pub(crate) fn bytes_of_group(&self, schema: &Schema, group: usize) -> u64 {
        let stride = schema.groups()[group].stride();
        let bytes =
            |chunk: &Chunk| chunk.segments[group].bytes_of(0..chunk.rows, stride).len() as u64;
        self.chunks.iter().flatten().filter(|chunk| chunk.rows > 0).map(bytes).sum()
    }

    pub(crate) fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub(crate) fn compacting_bytes(&self) -> usize {
        self.compacting_bytes
    }

    /// What it takes to keep track of the chunks, and of one more.
    pub(crate) fn header_bytes(&self, schema: &Schema) -> usize {
        (self.chunks.len() - self.free_numbers.len() + 1) * chunk_header_bytes(schema)
    }

    /// The most rows that chunks will have had room for, once there is room for `more`.
    pub(crate) fn peak_rows(&self, more: usize) -> usize {
        self.peak_rows.max(self.sizes.capacity.saturating_add(more))
    }

    /// Forgets the peak so far, for a restored index that keeps memory for only `rows`.
    pub(crate) fn reset_peak_rows(&mut self, rows: usize) {
        self.peak_rows = rows;
    }

    /// Describes every chunk in `saved`, and hands its rows to `save`. The oldest come first, since they are the
    /// first to be evicted.
    pub(crate) fn freeze(
        &mut self,
        schema: &Schema,
        save: &mut Save<'_, '_>,
        saved: &mut format::Metadata,
    ) {
        let mut chunks = Vec::from_iter(self.chunks.iter_mut().flatten());
        chunks.sort_unstable_by_key(|chunk| chunk.serial);
        saved.chunks.extend(chunks.into_iter().map(|chunk| format::Chunk {
            serial: chunk.serial,
            writer: chunk.writers.start,
            environments: (chunk.writers.end - chunk.writers.start) as usize,
            owners: chunk.owners.as_mut().map(|owners| owners.freeze(save)),
            rows: chunk.rows,
            capacity: chunk.sizes.capacity,
            open: chunk.is_open,
            bytes: chunk.sizes.memory_and_disk,
            segments: chunk.pieces.freeze(
                schema,
                &chunk.segments,
                chunk.rows,
                !chunk.is_open,
                save,
            ),
        }));
        (saved.chunks_made, saved.peak_rows) = (self.chunks_made, self.peak_rows);
    }

    pub(crate) fn restore(saved: &format::Metadata) -> Self {
        let format::Metadata { chunks_made, peak_rows, .. } = *saved;
        Self { chunks_made, peak_rows, ..Self::default() }
    }

    /// Enters a saved chunk with all its rows in use, and with no segments until [`Self::fill`].
    pub(crate) fn insert_saved(&mut self, saved: &format::Chunk, owners: Option<Owners>) -> u32 {
        // An open chunk counts as memory from the start.
        let memory = if saved.open { saved.bytes } else { 0 };
        let sizes = Sizes::new(memory, saved.bytes, saved.capacity, owners.is_some());
        let writers = saved.writer..saved.writer + saved.environments as u64;
        let chunk = Chunk::new(Segments::default(), saved.serial, writers, sizes);
        self.insert(Chunk {
            is_open: saved.open,
            owners,
            rows: saved.rows,
            rows_in_use: saved.rows,
            ..chunk
        })
    }

    /// Gives a restored chunk its rows.
    pub(super) fn fill(
        &mut self,
        schema: &Schema,
        number: u32,
        segments: Segments,
        pieces: Pieces,
    ) {
        match self.detach(number).filter(|_| !self.chunk(number).is_open) {
            Some(sealed) => _ = self.replace(schema, Detached { segments, ..sealed }),
            None => self.chunk_mut(number).segments = segments,
        }
        self.chunk_mut(number).pieces = pieces;
    }
}

impl Chunk {
    fn new(segments: Segments, serial: u64, writers: Range<u64>, sizes: Sizes) -> Self {
        Self {
            segments,
            serial,
            owners: (writers.end - writers.start > 1).then(Owners::default),
            writers,
            is_open: true,
            rows: 0,
            rows_in_use: 0,
            sizes,
            pieces: Pieces::default(),
        }
    }
}

/// The chunks that one read needs, each listed once.
pub(crate) struct HeldChunks<'a> {
    number: u64,
    chunks: &'a [Option<Chunk>],
    last_held: &'a mut [(u64, u32)],
    segments: Vec<Segments>,
}

impl HeldChunks<'_> {
    /// Lists the chunks of `runs`, and replaces the number of each with its place in the list.
    #[inline(never)]
    pub(crate) fn hold(&mut self, runs: &mut [Run]) {
        let (number, last_held) = (self.number, &mut *self.last_held);
        for run in runs {
            // Padding is in no chunk.
            let Some((holder, place)) = last_held.get_mut(run.chunk as usize) else { continue };
            if *holder != number {
                let chunk = self.chunks[run.chunk as usize].as_ref();
                (*holder, *place) = (number, self.segments.len() as u32);
                self.segments.push(chunk.expect("a chunk in use is never freed").segments.clone());
            }
            run.chunk = *place;
        }
    }

    pub(crate) fn into_list(self) -> Vec<Segments> {
        self.segments
    }
}
