//! One group of columns over the rows of one chunk, in whichever form it is kept.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use super::codec;
use super::spill::SpillFile;
use crate::error::Result;
use crate::format::Codec;
use crate::mem::{self, Log, Ragged, RowEnds};

/// Clones share the rows.
#[derive(Clone)]
pub(crate) struct Segment {
    pub(super) codec: Codec,
    pub(super) bytes: Bytes,
}

/// Where a segment's bytes are.
#[derive(Clone)]
pub(super) enum Bytes {
    /// In memory, under [`Codec::Raw`].
    Log(Arc<Log>),
    /// In memory, under any other codec.
    Ragged(Arc<RwLock<Ragged>>),
    File(Arc<SpillFile>),
}

impl Segment {
    pub(super) fn raw(log: &Arc<Log>) -> Self {
        Self { codec: Codec::Raw, bytes: Bytes::Log(log.clone()) }
    }

    pub(super) fn encoded(codec: Codec, rows: Ragged) -> Self {
        Self { codec, bytes: Bytes::Ragged(Arc::new(RwLock::new(rows))) }
    }

    /// Its rows as they were added, if they are in memory.
    #[inline]
    pub(crate) fn log(&self) -> Option<&Arc<Log>> {
        if let Bytes::Log(log) = &self.bytes { Some(log) } else { None }
    }

    /// The rows in place, if nothing has to be locked, decoded or read to see them.
    #[inline]
    pub(crate) fn in_place(&self) -> Option<&[u8]> {
        self.log()?.immutable()
    }

    pub(super) fn file(&self) -> Option<&SpillFile> {
        if let Bytes::File(file) = &self.bytes { Some(file) } else { None }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.bytes, &other.bytes) {
            (Bytes::Log(a), Bytes::Log(b)) => Arc::ptr_eq(a, b),
            (Bytes::Ragged(a), Bytes::Ragged(b)) => Arc::ptr_eq(a, b),
            (Bytes::File(a), Bytes::File(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// Runs `read` on the ends of the rows, unless they are all of one size.
    pub(super) fn with_row_ends<T>(&self, read: impl FnOnce(&RowEnds) -> T) -> Option<T> {
        match &self.bytes {
            Bytes::Log(_) => None,
            Bytes::Ragged(rows) => Some(read(rows.read().ends())),
            Bytes::File(file) => file.row_ends().map(read),
        }
    }

    /// The bytes that `rows` take up as they are kept.
    pub(super) fn bytes_of(&self, rows: Range<usize>, stride: usize) -> Range<usize> {
        let raw = rows.start * stride..rows.end * stride;
        self.with_row_ends(|ends| ends.bytes_of(rows)).unwrap_or(raw)
    }

    /// The rows as they are kept that it takes to read `rows`. The first range may be empty.
    pub(super) fn rows_needed_for(&self, rows: Range<usize>) -> [Range<usize>; 2] {
        if self.codec == Codec::Delta { codec::needed_for(rows) } else { [0..0, rows] }
    }

    /// Asks the system to start reading `rows`, if they are in a file.
    pub(crate) fn start_reading(&self, rows: Range<usize>, stride: usize) {
        let Some(file) = self.file() else { return };
        for rows in self.rows_needed_for(rows).into_iter().filter(|rows| !rows.is_empty()) {
            file.start_reading(self.bytes_of(rows, stride));
        }
    }

    /// A copy of `rows` in the segment's codec, end to end.
    pub(super) fn copy_as_kept(&self, rows: Range<usize>, stride: usize) -> Result<Vec<u8>> {
        let bytes = self.bytes_of(rows, stride);
        let mut copy = mem::filled(0, bytes.len())?;
        self.read_bytes(bytes.start, &mut copy)?;
        Ok(copy)
    }

    /// The same for an updatable segment, and an error if its file is not as it was written.
    pub(super) fn checked_copy(&self, rows: Range<usize>, stride: usize) -> Result<Vec<u8>> {
        match self.file() {
            Some(file) => file.checked_copy(self.bytes_of(rows, stride)),
            None => self.copy_as_kept(rows, stride),
        }
    }

    pub(super) fn read_bytes(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut copy_from = |bytes: &[u8]| out.copy_from_slice(&bytes[offset..][..out.len()]);
        match &self.bytes {
            Bytes::Log(log) => log.read(copy_from),
            Bytes::Ragged(rows) => copy_from(rows.read().data()),
            Bytes::File(file) => file.read(offset, out)?,
        }
        Ok(())
    }

    /// Replaces bytes of an updatable segment.
    pub(crate) fn overwrite(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.bytes {
            Bytes::Log(log) => log.overwrite(offset, bytes),
            Bytes::File(file) => file.overwrite(offset, bytes)?,
            Bytes::Ragged(_) => {
                unreachable!("updatable columns are neither strings nor compressed")
            }
        }
        Ok(())
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match &self.bytes {
            Bytes::Log(log) => log.capacity(),
            Bytes::Ragged(rows) => rows.read().memory_bytes(),
            Bytes::File(file) => file.row_ends().map_or(0, RowEnds::memory_bytes),
        }
    }

    /// The bytes that it takes in memory and on disk together. Spilling does not change them.
    pub(super) fn total_bytes(&self) -> usize {
        self.file().map_or_else(|| self.memory_bytes(), SpillFile::memory_before)
    }
}
