//! One save: the blobs that it shares with earlier ones, and those that it has yet to write.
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
use crate::format::{Codec, sizes_blob};
use crate::mem::{Frozen, Section, words};
use crate::schema::Group;

/// A save, while the replay describes itself to it. Blobs are written in the order in which they come.
pub(crate) struct Save<'a, 'b> {
    snapshot: &'a mut Snapshot<'b>,
    save_buffer: &'a SaveBuffer,
    blobs_named: &'a mut u64,
}

impl<'a, 'b> Save<'a, 'b> {
    pub(crate) fn new(
        snapshot: &'a mut Snapshot<'b>,
        save_buffer: &'a SaveBuffer,
        blobs_named: &'a mut u64,
    ) -> Self {
        Self { snapshot, save_buffer, blobs_named }
    }

    pub(super) fn name_blob(&mut self) -> u64 {
        *self.blobs_named += 1;
        *self.blobs_named
    }

    /// Includes a blob, which `write` gives if it is not on disk already.
    pub(super) fn add_blob(
        &mut self,
        blob: u64,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) {
        let name = blob.to_string();
        if !self.snapshot.reuse(&name) {
            self.snapshot.blob(name, write);
        }
    }

    /// Includes a table, and returns the numbers of its blobs.
    pub(crate) fn add_table(&mut self, table: &Frozen) -> Vec<u64> {
        let add_section = |section: &Arc<Section>| {
            let section = section.clone();
            let blob = section.blob(|| self.name_blob());
            self.add_blob(blob, move |out| section.write(out));
            blob
        };
        table.sections().map(add_section).collect()
    }

    /// Includes `rows` of a segment, and returns the piece that writes them if they are not on disk already.
    pub(super) fn add_piece(
        &mut self,
        blob: u64,
        group_number: usize,
        group: &Group,
        segment: &Segment,
        rows: Range<usize>,
    ) -> Option<Weak<UnsavedPiece>> {
        let (name, has_sizes) = (blob.to_string(), segment.codec != Codec::Raw);
        if self.snapshot.holds(&name)
            && (!has_sizes || self.snapshot.reuse(&sizes_blob(blob)))
            && self.snapshot.reuse(&name)
        {
            return None;
        }
        let piece = Arc::new(UnsavedPiece {
            group: group_number,
            stride: group.stride(),
            is_updatable: group.kind().is_updatable(),
            segment: segment.clone(),
            rows,
            held: Mutex::default(),
            save_buffer: self.save_buffer.clone(),
        });
        let weak = Arc::downgrade(&piece);
        if has_sizes {
            let piece = piece.clone();
            self.snapshot.blob(sizes_blob(blob), move |out| piece.write_sizes(out));
        }
        match segment.file().filter(|_| !piece.is_updatable) {
            Some(file) => self.snapshot.file_blob(name, file.whole(), piece),
            None => self.snapshot.blob(name, move |out| piece.write(out)),
        }
        Some(weak)
    }
}

/// One piece of a segment as it was at the snapshot.
pub(crate) struct UnsavedPiece {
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
    pub(super) fn group(&self) -> usize {
        self.group
    }

    pub(super) fn overlaps(&self, group: usize, rows: &Range<usize>) -> bool {
        self.group == group && self.rows.start < rows.end && rows.start < self.rows.end
    }

    pub(super) fn is_of_one_of(&self, segments: &[Segment]) -> bool {
        segments.get(self.group).is_some_and(|segment| segment.is_same_as(&self.segment))
    }

    /// Takes note that only this piece still keeps its segment in memory.
    pub(super) fn charge_for_segment(&self) {
        self.charge(&mut self.held.lock(), self.segment.memory_bytes());
    }

    /// Copies the rows, so that the segment may be overwritten.
    pub(crate) fn preserve(&self) -> Result<Arc<Vec<u8>>> {
        let mut held = self.held.lock();
        if let Some(copy) = &held.copy {
            return Ok(copy.clone());
        }
        let copy = self.segment.checked_copy(self.rows.clone(), self.stride)?;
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
