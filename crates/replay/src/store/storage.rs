//! The memory and the disk behind chunks, and the slow work that changes their form.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use stepwell_streams::checkpoint::PartReader;

use super::budget::Budget;
use super::chunks::{Detached, Store};
use super::codec;
use super::open::{OpenChunk, OpenSegment};
use super::pieces::Pieces;
use super::reader::RowReader;
use super::save_buffer::SaveBuffer;
use super::segment::{Bytes, Segment};
use super::spill::SpillFolder;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::format::{self, Codec, sizes_blob};
use crate::mem::{Appender, Pool, Ragged, SlabSizes, words};
use crate::schema::{Group, GroupKind, Schema};

pub(crate) struct Storage {
    pool: Arc<Pool>,
    /// Writers take turns to spill, so that none goes past the budget while another makes room.
    spill_folder: Option<Mutex<SpillFolder>>,
    save_buffer: SaveBuffer,
}

/// The right to spill, which one thread has at a time.
pub(crate) struct SpillTurn<'a>(MutexGuard<'a, SpillFolder>);

/// The compressed groups whose frames did not shrink in a writer's last chunk.
///
/// Its next chunk keeps those raw, so that noise costs only one look at each chunk, when it is sealed.
#[derive(Default)]
pub(crate) struct RawGroups(Vec<usize>);

impl RawGroups {
    pub(crate) fn of(schema: &Schema, compacted: &Detached) -> Self {
        let is_raw = |&group: &usize| {
            schema.groups()[group].kind() == GroupKind::Compressed
                && compacted.segments[group].codec == Codec::Raw
        };
        Self((0..schema.groups().len()).filter(is_raw).collect())
    }
}

/// A chunk's rows as they were read from a checkpoint.
pub(crate) struct LoadedChunk {
    segments: Vec<Segment>,
    /// The writer's side of those, if they are all still as it left them.
    open_segments: Vec<OpenSegment>,
    pieces: Pieces,
}

impl Storage {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let budget = settings.memory_budget().map(Budget::new);
        let slab_sizes =
            budget.map(Budget::idle_chunks).map_or(SlabSizes::Growing, SlabSizes::Exact);
        let spill_folder = settings.spill_directory().map(SpillFolder::create).transpose()?;
        let most_saving = budget.map_or(usize::MAX, Budget::save_buffer);
        Ok(Self {
            pool: Pool::new(slab_sizes),
            spill_folder: spill_folder.map(Mutex::new),
            save_buffer: SaveBuffer::new(settings.choices().save_buffer.min(most_saving)),
        })
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn save_buffer(&self) -> &SaveBuffer {
        &self.save_buffer
    }

    /// `None` if the replay does not spill.
    pub(crate) fn spill_turn(&self) -> Option<SpillTurn<'_>> {
        self.spill_folder.as_ref().map(|folder| SpillTurn(folder.lock()))
    }

    /// Opens a chunk with room for `capacity` rows of the `writers`.
    pub(crate) fn open(
        &self,
        schema: &Schema,
        store: &mut Store,
        writers: Range<u64>,
        capacity: usize,
        raw_groups: &RawGroups,
    ) -> Result<OpenChunk> {
        let open = |(number, group): (usize, &Group)| match group.kind() {
            GroupKind::Compressed if !raw_groups.0.contains(&number) => {
                OpenSegment::frames(group, Arc::default())
            }
            GroupKind::Strings => Ok(OpenSegment::Strings(Arc::default())),
            _ => self.appender(group, capacity).map(OpenSegment::Numbers),
        };
        let segments = schema.groups().iter().enumerate().map(open).collect::<Result<Vec<_>>>()?;
        let number = store.open(schema, writers, OpenChunk::segments_of(&segments), capacity);
        Ok(OpenChunk::new(number, segments, 0, capacity))
    }

    fn appender(&self, group: &Group, capacity: usize) -> Result<Appender> {
        let block = self.pool.take(capacity.saturating_mul(group.stride()))?;
        Ok(Appender::new(block, group.kind().is_updatable()))
    }

    /// A sealed chunk in its smallest form, or as it is if there is no memory for that.
    ///
    /// Compacting it again changes nothing, so a restored chunk counts toward a budget as it did.
    pub(crate) fn compact(&self, schema: &Schema, chunk: Detached) -> Detached {
        let (mut compacted, rows) = (chunk.clone(), chunk.rows);
        compacted.capacity = capacity_once_sealed(rows, chunk.capacity);
        let compact =
            |(segment, group)| self.compact_segment(segment, group, rows, compacted.capacity);
        match chunk.segments.iter().zip(schema.groups()).map(compact).collect() {
            Ok(segments) => compacted.segments = segments,
            Err(_) => return chunk,
        }
        compacted
    }

    fn compact_segment(
        &self,
        segment: &Segment,
        group: &Group,
        rows: usize,
        capacity: usize,
    ) -> Result<Segment> {
        match &segment.bytes {
            Bytes::Log(log) => log.read(|raw| {
                if group.kind() == GroupKind::Compressed
                    && let Some(compressed) = codec::compress(raw, group.stride())?
                {
                    return Ok(Segment::encoded(Codec::Delta, compressed));
                }
                if log.capacity() == capacity * group.stride() {
                    return Ok(segment.clone());
                }
                let mut smaller = self.appender(group, capacity)?;
                smaller.spare()[..raw.len()].copy_from_slice(raw);
                smaller.publish(raw.len());
                Ok(Segment::raw(smaller.log()))
            }),
            Bytes::Ragged(ragged) => {
                ragged.write().truncate(rows);
                if segment.codec == Codec::Delta
                    && !codec::is_worth_keeping(&ragged.read(), group.stride())
                {
                    return Ok(Segment::raw(self.decode(segment, group, rows, capacity)?.log()));
                }
                ragged.write().shrink().map(|()| segment.clone())
            }
            Bytes::File(_) => Ok(segment.clone()),
        }
    }

    /// The first `rows` of a compressed segment, in a block with room for `capacity`.
    fn decode(
        &self,
        segment: &Segment,
        group: &Group,
        rows: usize,
        capacity: usize,
    ) -> Result<Appender> {
        let (mut appender, bytes) = (self.appender(group, capacity)?, rows * group.stride());
        RowReader::new(group.stride()).read(segment, 0, &mut appender.spare()[..bytes])?;
        appender.publish(bytes);
        Ok(appender)
    }

    /// Reads a saved chunk, which is to go on being filled if it `is_open`.
    pub(crate) fn load(
        &self,
        schema: &Schema,
        part: &PartReader,
        saved: &format::Chunk,
        is_open: bool,
    ) -> Result<LoadedChunk> {
        let (segments, open_segments, pieces) = Default::default();
        let mut loaded = LoadedChunk { segments, open_segments, pieces };
        for (group, segment) in schema.groups().iter().zip(&saved.segments) {
            let codec = saved_codec(group, segment)?;
            let load_ragged = || load_ragged(part, segment).map(|rows| Arc::new(RwLock::new(rows)));
            let open = match codec {
                Codec::Raw => OpenSegment::Numbers(self.load_raw(part, group, saved, segment)?),
                Codec::Strings => OpenSegment::Strings(load_ragged()?),
                Codec::Delta if is_open && group.kind() == GroupKind::Compressed => {
                    OpenSegment::frames(group, load_ragged()?)?
                }
                Codec::Delta | Codec::Lz4 => {
                    let compressed = Segment { codec, bytes: Bytes::Ragged(load_ragged()?) };
                    // Compressed rows stay so, unless raw ones have to be written among them.
                    if !is_open && !group.kind().is_updatable() {
                        loaded.pieces.push_saved(Some(segment));
                        loaded.segments.push(compressed);
                        continue;
                    }
                    OpenSegment::Numbers(self.decode(
                        &compressed,
                        group,
                        saved.rows,
                        saved.capacity,
                    )?)
                }
            };
            loaded.pieces.push_saved(Some(segment).filter(|_| open.segment().codec == codec));
            loaded.segments.push(open.segment());
            loaded.open_segments.push(open);
        }
        Ok(loaded)
    }

    /// Reads a segment straight into its block.
    fn load_raw(
        &self,
        part: &PartReader,
        group: &Group,
        chunk: &format::Chunk,
        segment: &format::Segment,
    ) -> Result<Appender> {
        let (mut appender, stride) = (self.appender(group, chunk.capacity)?, group.stride());
        let mut start = 0;
        for &(end, blob) in &segment.pieces {
            let rows = &mut appender.spare()[start * stride..end * stride];
            part.read_into(&blob.to_string(), rows)?;
            start = end;
        }
        appender.publish(chunk.rows * stride);
        Ok(appender)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // Saves and borrowed rows may keep the pool alive.
        self.pool.stop_recycling();
    }
}

fn saved_codec(group: &Group, segment: &format::Segment) -> Result<Codec> {
    if (group.kind() == GroupKind::Strings) != (segment.codec == Codec::Strings) {
        return Err(Error::damaged("strings are saved as numbers, or numbers as strings"));
    }
    Ok(segment.codec)
}

fn load_ragged(part: &PartReader, segment: &format::Segment) -> Result<Ragged> {
    let mut rows = Ragged::default();
    for &(end, blob) in &segment.pieces {
        let (sizes, data) = (part.read(&sizes_blob(blob))?, part.read(&blob.to_string())?);
        if rows.push_many(words::decode(&sizes), &data)?.is_none() || rows.ends().len() != end {
            return Err(Error::damaged(format_args!("blob {blob} is not as long as its rows")));
        }
    }
    Ok(rows)
}

impl LoadedChunk {
    /// Gives the rows to the store's chunk `number`, and returns the writer's side if that is open.
    pub(crate) fn fill(
        self,
        schema: &Schema,
        store: &mut Store,
        number: u32,
        saved: &format::Chunk,
    ) -> Option<OpenChunk> {
        store.fill(schema, number, self.segments.into(), self.pieces);
        let open = || OpenChunk::new(number, self.open_segments, saved.rows, saved.capacity);
        store.is_open(number)?.then(open)
    }
}

impl SpillTurn<'_> {
    /// The chunk with each of its segments in a file.
    pub(crate) fn spill(&mut self, schema: &Schema, mut chunk: Detached) -> Result<Detached> {
        let spill = |(segment, group): (&Segment, &Group)| {
            let memory = segment.total_bytes();
            let file = match &segment.bytes {
                Bytes::Log(log) => {
                    log.read(|rows| self.0.write(rows, None, memory, group.kind().is_updatable()))?
                }
                Bytes::Ragged(rows) => {
                    let rows = rows.read();
                    self.0.write(rows.data(), Some(rows.ends().clone()), memory, false)?
                }
                Bytes::File(_) => return Ok(segment.clone()),
            };
            Ok(Segment { codec: segment.codec, bytes: Bytes::File(Arc::new(file)) })
        };
        chunk.segments =
            chunk.segments.iter().zip(schema.groups()).map(spill).collect::<Result<_>>()?;
        Ok(chunk)
    }
}

/// A copy has to free a quarter. A full shared chunk would otherwise be copied to free its slack.
fn capacity_once_sealed(rows: usize, capacity: usize) -> usize {
    let smaller = rows.next_power_of_two();
    if smaller <= capacity - capacity / 4 { smaller } else { capacity }
}

#[cfg(test)]
mod tests {
    use super::capacity_once_sealed;

    #[test]
    fn only_a_chunk_with_much_unused_room_is_copied() {
        assert_eq!(capacity_once_sealed(31 * 1034, 32 * 1024 + 256), 32 * 1024 + 256);
        assert_eq!(capacity_once_sealed(300, 1024), 512);
        assert_eq!(capacity_once_sealed(300, 512), 512);
    }
}
