//! Reading a part from one file, on disk or in memory.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Extent, HEADER_BYTES, MAGIC, TRAILER_BYTES, Table, VERSION};
use crate::checkpoint::checksum::{self, BYTES_READ_AT_ONCE};
use crate::checkpoint::range::{FileRange, zeros};
use crate::{Error, Result};

pub(crate) trait Input: Read + Seek + Send {}

impl<T: Read + Seek + Send> Input for T {}

/// A file whose table has been read and checked.
#[derive(Debug)]
pub(crate) struct SingleFile {
    bytes: Bytes,
    table: Table,
}

/// The input stays open, so a save that replaces the file meanwhile changes nothing here.
struct Bytes {
    input: Mutex<Box<dyn Input>>,
    /// What errors call the input.
    path: PathBuf,
}

// Every read seeks first, so one that panicked leaves nothing for the next to see.
impl std::panic::UnwindSafe for Bytes {}
impl std::panic::RefUnwindSafe for Bytes {}

impl SingleFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::new(Box::new(File::open(path).map_err(Error::io("open", path))?), path)
    }

    pub(crate) fn new(mut input: Box<dyn Input>, path: &Path) -> Result<Self> {
        let len = input.seek(SeekFrom::End(0)).map_err(Error::io("read", path))?;
        let bytes = Bytes { input: Mutex::new(input), path: path.to_owned() };
        let table = bytes.table(len)?;
        Ok(Self { bytes, table })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.bytes.path
    }

    pub(crate) fn metadata(&self) -> FileRange {
        self.range(self.table.metadata)
    }

    pub(crate) fn blob(&self, name: &str) -> Option<FileRange> {
        self.table.blobs.get(name).map(|&extent| self.range(extent))
    }

    pub(crate) fn read(&self, range: &FileRange) -> Result<Vec<u8>> {
        let mut out = zeros(self.path(), range.len)?;
        self.read_into(range, &mut out)?;
        Ok(out)
    }

    pub(crate) fn read_into(&self, range: &FileRange, out: &mut [u8]) -> Result<()> {
        let mut sum = 0;
        let offsets = (range.offset..).step_by(BYTES_READ_AT_ONCE);
        for (piece, offset) in out.chunks_mut(BYTES_READ_AT_ONCE).zip(offsets) {
            self.bytes.fill(offset, piece)?;
            sum = checksum::append(sum, piece);
        }
        range.check(sum)
    }

    fn range(&self, Extent(offset, len, sum): Extent) -> FileRange {
        FileRange::new(self.path(), offset, len, sum)
    }
}

impl Bytes {
    /// The table of a file of `len` bytes.
    fn table(&self, len: u64) -> Result<Table> {
        let mut header = [0; HEADER_BYTES];
        self.fill(0, &mut header[..len.min(HEADER_BYTES as u64) as usize])?;
        let Some(&version) = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else {
            let (name, expected) =
                (format!("`{}`", self.path.display()), "a file that `save` wrote");
            return Err(Error::invalid(name, expected, "another kind of file"));
        };

        let cut_short = || Error::damaged(&self.path, "its end is missing or altered");
        let end = len.checked_sub(TRAILER_BYTES as u64).ok_or_else(cut_short)?;
        let (mut table_len, mut sum) = ([0; 8], [0; 4]);
        self.fill(end, &mut table_len)?;
        self.fill(end + 8, &mut sum)?;
        let start = end.checked_sub(u64::from_le_bytes(table_len)).ok_or_else(cut_short)?;
        let mut table = zeros(&self.path, end - start)?;
        self.fill(start, &mut table)?;
        let covered = [header.as_slice(), &table, &table_len];
        if covered.into_iter().fold(0, checksum::append) != u32::from_le_bytes(sum) {
            return Err(cut_short());
        }

        let found = u32::from_le_bytes(version);
        if found > VERSION {
            return Err(Error::Version { path: self.path.clone(), found, supported: VERSION });
        }
        let table: Table =
            rmp_serde::from_slice(&table).map_err(|error| Error::damaged(&self.path, error))?;
        let is_inside = |&Extent(offset, len, _): &Extent| offset.saturating_add(len) <= start;
        if !table.blobs.values().chain([&table.metadata]).all(is_inside) {
            return Err(Error::damaged(&self.path, "it refers to bytes outside itself"));
        }
        Ok(table)
    }

    fn fill(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut input = self.input.lock();
        let read = input.seek(SeekFrom::Start(offset)).and_then(|_| input.read_exact(out));
        read.map_err(Error::io("read", &self.path))
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
