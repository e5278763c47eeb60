//! Runs of bytes in files, and reading them against their checksums.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::checksum::{self, BYTES_READ_AT_ONCE};
use crate::{Error, Result};

/// Bytes are summed and moved in pieces of this size, which stay in the cache between the two.
pub(super) const PIECE: usize = 1 << 20;

/// A run of bytes in a file that will not change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileRange {
    /// The file.
    pub path: PathBuf,
    /// Where the bytes start.
    pub offset: u64,
    /// How many there are.
    pub len: u64,
    /// Their CRC-32C.
    pub crc32c: u32,
}

impl FileRange {
    /// The `len` bytes at `offset` of `path`, whose CRC-32C is `crc32c`.
    pub fn new(path: impl Into<PathBuf>, offset: u64, len: u64, crc32c: u32) -> Self {
        Self { path: path.into(), offset, len, crc32c }
    }

    /// Fails unless `sum` is the checksum that the bytes should have.
    pub(super) fn check(&self, sum: u32) -> Result<()> {
        let Self { path, offset, len, crc32c } = self;
        if sum == *crc32c {
            return Ok(());
        }
        Err(Error::damaged(
            path,
            format!("the {len} bytes at offset {offset} do not match their checksum"),
        ))
    }
}

/// An open file that is long enough for a range, positioned at its start.
pub(super) struct RangeReader {
    file: File,
    range: FileRange,
}

impl RangeReader {
    pub(super) fn open(range: &FileRange) -> Result<Self> {
        let path = &range.path;
        let mut file = File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::damaged(path, "it is missing"),
            _ => Error::io("open", path)(error),
        })?;
        let (len, end) = (
            file.metadata().map_err(Error::io("read", path))?.len(),
            range.offset.saturating_add(range.len),
        );
        if len < end {
            return Err(Error::damaged(
                path,
                format!("it has {len} bytes, and should have at least {end}"),
            ));
        }
        file.seek(SeekFrom::Start(range.offset)).map_err(Error::io("read", path))?;
        Ok(Self { file, range: range.clone() })
    }

    pub(super) fn read_to_vec(self) -> Result<Vec<u8>> {
        let mut bytes = zeros(&self.range.path, self.range.len)?;
        self.read_into(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn read_into(self, out: &mut [u8]) -> Result<()> {
        let sum =
            out.chunks_mut(BYTES_READ_AT_ONCE).try_fold(0, |sum, piece| self.fill(piece, sum))?;
        self.check(sum)
    }

    /// Shows `visit` the bytes piece by piece, and returns their checksum.
    pub(super) fn for_each_piece(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<u32> {
        let (mut left, mut sum) = (self.range.len, 0);
        let mut buffer = zeros(&self.range.path, left.min(PIECE as u64))?;
        while left > 0 {
            let piece = &mut buffer[..left.min(PIECE as u64) as usize];
            sum = self.fill(piece, sum)?;
            visit(piece)?;
            left -= piece.len() as u64;
        }
        Ok(sum)
    }

    pub(super) fn verify(self) -> Result<()> {
        self.copy_to(&mut io::sink())
    }

    /// Writes the bytes to `out`, and then fails if they were not the right ones.
    pub(super) fn copy_to(self, out: &mut dyn Write) -> Result<()> {
        self.check(self.for_each_piece(|piece| out.write_all(piece).map_err(Error::other))?)
    }

    fn fill(&self, piece: &mut [u8], sum: u32) -> Result<u32> {
        (&self.file)
            .read_exact(piece)
            .inspect_err(|_| _ = self.mark_damaged())
            .map_err(Error::io("read", &self.range.path))?;
        Ok(checksum::append(sum, piece))
    }

    fn check(&self, sum: u32) -> Result<()> {
        self.range.check(sum).inspect_err(|_| _ = self.mark_damaged())
    }

    /// Moves the file's modification time, which tells a writer in any process to stop sharing it.
    fn mark_damaged(&self) -> io::Result<()> {
        // The coarsest file systems count in steps of two seconds.
        let later = self.file.metadata()?.modified()? + Duration::from_secs(2);
        File::options().write(true).open(&self.range.path)?.set_modified(later)
    }
}

/// Room to read `len` bytes of `path`, unless the system has none.
pub(super) fn zeros(path: &Path, len: u64) -> Result<Vec<u8>> {
    let (mut bytes, len) = (Vec::new(), usize::try_from(len).unwrap_or(usize::MAX));
    bytes.try_reserve_exact(len).map_err(|error| Error::io("read", path)(error.into()))?;
    bytes.resize(len, 0);
    Ok(bytes)
}
