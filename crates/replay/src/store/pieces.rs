//! A chunk as checkpoints hold it.
//!
//! A segment is saved in *pieces*, each of which is one blob. A blob's number stands for the same bytes
//! for ever, so a later save writes only the pieces that have no number yet:
//!
//! ```text
//! first save, 5 rows      | blob 1: rows 0..5 |
//! 3 more rows, and a save | blob 1 (shared)   | blob 2: rows 5..8 |
//! an update of row 6      | blob 1            | no number         |
//! third save              | blob 1 (shared)   | blob 3: rows 5..8 |
//! ```
//!
//! A save runs in the background and must show its own moment. So each [`UnsavedPiece`] keeps its segment
//! alive until it is written, and an update first has it copy the rows that are about to change.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use stepwell_streams::checkpoint::Snapshot;

use super::save_buffer::SaveBuffer;
use super::segment::Segment;
use crate::error::Result;
use crate::format::{self, Codec, sizes_blob};
use crate::mem::words;
use crate::schema::{Group, GroupKind, Schema};

/// An update makes the next save write whole pieces again, so those of updatable columns are short.
const UPDATABLE_PIECE_BYTES: usize = 128 << 10;

/// The pieces of one chunk.
#[derive(Default)]
pub(super) struct Pieces {
    /// A list for each group, or none before the first save.
    of_groups: Vec<Vec<Piece>>,
    unsaved: Vec<Weak<UnsavedPiece>>,
}

/// It starts where the piece before ends.
#[derive(Clone, Copy)]
struct Piece {
    end: usize,
    blob: Option<u64>,
}

impl Pieces {
    /// Takes up the next group's pieces from a checkpoint. `None` if its codec has changed since.
    pub(super) fn push_saved(&mut self, saved: Option<&format::Segment>) {
        let pieces = saved.into_iter().flat_map(|saved| &saved.pieces);
        self.of_groups.push(pieces.map(|&(end, blob)| Piece { end, blob: Some(blob) }).collect());
    }

    /// Takes note that `rows` of a group are about to be overwritten, and returns the pieces that saves
    /// have yet to write of them.
    pub(super) fn before_update(
        &mut self,
        schema: &Schema,
        group: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Arc<UnsavedPiece>> {
        let is_saved_again = schema.groups()[group].kind() != GroupKind::Cache;
        if let Some(pieces) = self.of_groups.get_mut(group).filter(|_| is_saved_again) {
            let first = pieces.partition_point(|piece| piece.end <= rows.start);
            let last = pieces.partition_point(|piece| piece.end < rows.end);
            pieces.iter_mut().take(last + 1).skip(first).for_each(|piece| piece.blob = None);
        }
        self.unsaved.retain(|piece| piece.strong_count() > 0);
        self.unsaved.iter().filter_map(Weak::upgrade).filter(move |piece| {
            piece.group == group && piece.rows.start < rows.end && rows.start < piece.rows.end
        })
    }

    /// Takes note that the chunk's segments `old` have become `new`, or with none, that it is freed.
    pub(super) fn after_replacing(&mut self, schema: &Schema, old: &[Segment], new: &[Segment]) {
        let groups = self.of_groups.iter_mut().zip(schema.groups()).zip(old.iter().zip(new));
        for ((pieces, group), (old, new)) in groups {
            // A file that never changes is saved whole, by a link.
            if new.codec != old.codec || (new.file().is_some() && !group.kind().is_updatable()) {
                pieces.clear();
            }
        }
        // A segment that only a save still holds lives until its last piece is written.
        let mut last_pieces: Vec<Arc<UnsavedPiece>> = Vec::new();
        self.unsaved.retain(|piece| {
            let Some(piece) = piece.upgrade() else { return false };
            let is_kept = new.get(piece.group).is_some_and(|new| new.is_same_as(&piece.segment));
            if !is_kept {
                last_pieces.retain(|earlier| earlier.group != piece.group);
                last_pieces.push(piece);
            }
            is_kept
        });
        for piece in last_pieces {
            piece.charge(&mut piece.held.lock(), piece.segment.memory_bytes());
        }
    }

    /// Divides the chunk's first `rows` into pieces, and hands those that are not on disk to `save`.
    pub(super) fn freeze(
        &mut self,
        schema: &Schema,
        segments: &[Segment],
        rows: usize,
        save: &mut Save<'_, '_>,
    ) -> Vec<format::Segment> {
        self.of_groups.resize_with(segments.len(), Vec::new);
        self.unsaved.retain(|piece| piece.strong_count() > 0);
        let mut saved = Vec::with_capacity(segments.len());
        for (number, (group, segment)) in schema.groups().iter().zip(segments).enumerate() {
            let pieces = &mut self.of_groups[number];
            cover(pieces, group, rows);
            let (mut start, mut listed) = (0, Vec::with_capacity(pieces.len()));
            for piece in pieces {
                let blob = *piece.blob.get_or_insert_with(|| save.name_blob());
                if !save.reuse(blob, segment) {
                    let unsaved = save.add(blob, number, group, segment, start..piece.end);
                    self.unsaved.push(unsaved);
                }
                listed.push((piece.end, blob));
                start = piece.end;
            }
            saved.push(format::Segment {
                codec: Some(segment.codec),
                varied: false,
                pieces: listed,
            });
        }
        saved
    }
}

/// Adds pieces until they cover `rows`.
fn cover(pieces: &mut Vec<Piece>, group: &Group, rows: usize) {
    let is_updatable = group.kind().is_updatable();
    let longest = if is_updatable { UPDATABLE_PIECE_BYTES.div_ceil(group.stride()) } else { rows };
    while let covered = pieces.last().map_or(0, |piece| piece.end)
        && covered < rows
    {
        pieces.push(Piece { end: rows.min(covered + longest), blob: None });
    }
}

/// One save, while the chunks describe themselves to it.
pub(super) struct Save<'a, 'b> {
    pub(super) snapshot: &'a mut Snapshot<'b>,
    pub(super) save_buffer: &'a SaveBuffer,
    pub(super) blobs_named: &'a mut u64,
    /// The serial of the chunk that is describing itself.
    pub(super) serial: u64,
    pub(super) unsaved: UnsavedPieces,
}

impl Save<'_, '_> {
    fn name_blob(&mut self) -> u64 {
        *self.blobs_named += 1;
        *self.blobs_named
    }

    fn reuse(&mut self, blob: u64, segment: &Segment) -> bool {
        let name = blob.to_string();
        self.snapshot.holds(&name)
            && (segment.codec == Codec::Raw || self.snapshot.reuse(&sizes_blob(blob)))
            && self.snapshot.reuse(&name)
    }

    fn add(
        &mut self,
        blob: u64,
        group_number: usize,
        group: &Group,
        segment: &Segment,
        rows: Range<usize>,
    ) -> Weak<UnsavedPiece> {
        let piece = Arc::new(UnsavedPiece {
            blob,
            group: group_number,
            stride: group.stride(),
            is_updatable: group.kind().is_updatable(),
            segment: segment.clone(),
            rows,
            held: Mutex::default(),
            save_buffer: self.save_buffer.clone(),
        });
        let weak = Arc::downgrade(&piece);
        self.unsaved.0.push((self.serial, piece));
        weak
    }
}

/// The pieces that one save has to write, each with its chunk's serial.
#[derive(Default)]
pub(crate) struct UnsavedPieces(Vec<(u64, Arc<UnsavedPiece>)>);

impl UnsavedPieces {
    /// Has the save write the oldest first, since they are the first to be evicted.
    pub(crate) fn add_to(mut self, snapshot: &mut Snapshot<'_>) {
        self.0.sort_by_key(|(serial, _)| *serial);
        for (_, piece) in self.0 {
            if piece.segment.codec != Codec::Raw {
                let piece = piece.clone();
                snapshot.blob(sizes_blob(piece.blob), move |out| piece.write_sizes(out));
            }
            let name = piece.blob.to_string();
            match piece.segment.file().filter(|_| !piece.is_updatable) {
                Some(file) => snapshot.file_blob(name, file.whole(), piece.clone()),
                None => snapshot.blob(name, move |out| piece.write(out)),
            }
        }
    }
}

/// One piece of a segment as it was at the snapshot.
pub(crate) struct UnsavedPiece {
    blob: u64,
    group: usize,
    stride: usize,
    is_updatable: bool,
    segment: Segment,
    rows: Range<usize>,
    held: Mutex<Held>,
    save_buffer: SaveBuffer,
}

#[derive(Default)]
struct Held {
    /// The rows, once they have been copied out of an updatable segment.
    copy: Option<Arc<Vec<u8>>>,
    /// What this piece has added to the save buffer.
    charged: usize,
}

impl UnsavedPiece {
    /// Copies the rows, so that the segment may be overwritten.
    pub(crate) fn preserve(&self) -> Result<Arc<Vec<u8>>> {
        let mut held = self.held.lock();
        if let Some(copy) = &held.copy {
            return Ok(copy.clone());
        }
        let copy = self.segment.copy_as_kept(self.rows.clone(), self.stride)?;
        self.charge(&mut held, copy.len());
        Ok(held.copy.insert(Arc::new(copy)).clone())
    }

    fn charge(&self, held: &mut Held, bytes: usize) {
        held.charged += bytes;
        self.save_buffer.add(bytes);
    }

    fn write_sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        let sizes = self.segment.with_row_ends(|ends| words::encode(ends.sizes(self.rows.clone())));
        out.write_all(&sizes.unwrap_or_default())
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(rows) = self.segment.in_place() {
            out.write_all(&rows[self.rows.start * self.stride..self.rows.end * self.stride])
        } else if self.is_updatable {
            out.write_all(&self.preserve().map_err(io::Error::other)?)
        } else {
            // A copy, so that a writer of strings never waits for the disk.
            let copy = self.segment.copy_as_kept(self.rows.clone(), self.stride);
            out.write_all(&copy.map_err(io::Error::other)?)
        }
    }
}

impl Drop for UnsavedPiece {
    fn drop(&mut self) {
        self.save_buffer.remove(self.held.get_mut().charged);
    }
}
