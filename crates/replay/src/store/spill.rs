//! Segments in files.
//!
//! Files are read by position and never mapped, so a failing disk gives an error and not a signal.
//! They are opened for each read, since a large replay has more of them than a process may hold.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use stepwell_streams::ScratchFolder;
use stepwell_streams::checkpoint::FileRange;

use crate::error::{Error, Result};
use crate::mem::{self, RowEnds};

/// A file that can be overwritten has a checksum for each *stretch* of this many bytes.
const STRETCH_BYTES: usize = 16 << 10;

/// One replay's own folder inside the user's directory.
pub(crate) struct SpillFolder {
    folder: Arc<ScratchFolder>,
    files_made: u64,
}

impl SpillFolder {
    /// Also removes the folders of processes that have died.
    pub(super) fn create(directory: &Path) -> Result<Self> {
        let folder = ScratchFolder::create(directory, "stepwell-spill-")
            .map_err(Error::io("prepare the spill directory", directory))?;
        Ok(Self { folder: Arc::new(folder), files_made: 0 })
    }

    /// Writes the bytes of a segment that took `memory_before` to a file of their own.
    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        row_ends: Option<RowEnds>,
        memory_before: usize,
        is_updatable: bool,
    ) -> Result<SpillFile> {
        let mut path = self.folder.path().join(self.files_made.to_string());
        path.shrink_to_fit();
        self.files_made += 1;
        let checked_bytes =
            if is_updatable { bytes.chunks(STRETCH_BYTES) } else { bytes.chunks(usize::MAX) };
        // Made first, so that it removes what a failed write leaves.
        let file = SpillFile {
            path,
            len: bytes.len(),
            checksums: Mutex::new(checked_bytes.map(crc_fast::crc32_iscsi).collect()),
            row_ends,
            memory_before,
            _folder: self.folder.clone(),
        };
        fs::write(&file.path, bytes).map_err(Error::io("write", &file.path))?;
        Ok(file)
    }
}

/// A segment's file, which is removed when this is dropped.
pub(super) struct SpillFile {
    path: PathBuf,
    len: usize,
    /// One for each stretch if it can be overwritten, and otherwise one for all. A save checks them, so that it
    /// never vouches for damage.
    checksums: Mutex<SmallVec<[u32; 4]>>,
    row_ends: Option<RowEnds>,
    memory_before: usize,
    _folder: Arc<ScratchFolder>,
}

impl SpillFile {
    /// Where each row ends, if they differ in size.
    pub(super) fn row_ends(&self) -> Option<&RowEnds> {
        self.row_ends.as_ref()
    }

    /// The memory that the segment took before it was spilled.
    pub(super) fn memory_before(&self) -> usize {
        self.memory_before
    }

    /// The whole file, for a checkpoint to link to.
    pub(super) fn whole(&self) -> FileRange {
        FileRange::new(
            &self.path,
            0,
            self.len as u64,
            self.checksums.lock().first().copied().unwrap_or(0),
        )
    }

    /// Asks the system to start reading `bytes`, without waiting for them. A failure shows in `read`.
    pub(super) fn start_reading(&self, bytes: Range<usize>) {
        #[cfg(target_os = "linux")]
        if let (Ok(len), Ok(file)) = ((bytes.len() as u64).try_into(), File::open(&self.path)) {
            _ = rustix::fs::fadvise(
                file,
                bytes.start as u64,
                Some(len),
                rustix::fs::Advice::WillNeed,
            );
        }
        #[cfg(not(target_os = "linux"))]
        let _ = bytes;
    }

    pub(super) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let read = |mut file: File| {
            file.seek(SeekFrom::Start(offset as u64))?;
            file.read_exact(out)
        };
        File::open(&self.path).and_then(read).map_err(Error::io("read", &self.path))
    }

    /// The whole stretches that have `bytes` in them, and the number of the first.
    fn read_stretches(&self, bytes: Range<usize>, checksums: &[u32]) -> Result<(usize, Vec<u8>)> {
        let (first, end) = (bytes.start / STRETCH_BYTES, bytes.end.next_multiple_of(STRETCH_BYTES));
        let mut stretches = mem::filled(0, end.min(self.len) - first * STRETCH_BYTES)?;
        self.read(first * STRETCH_BYTES, &mut stretches)?;
        let mut pairs = stretches.chunks(STRETCH_BYTES).zip(&checksums[first..]);
        if pairs.any(|(stretch, &checksum)| crc_fast::crc32_iscsi(stretch) != checksum) {
            let changed = io::Error::new(io::ErrorKind::InvalidData, "it is not as it was written");
            return Err(Error::io("read", &self.path)(changed));
        }
        Ok((first, stretches))
    }

    /// Some bytes of a file that can be overwritten.
    pub(super) fn checked_copy(&self, bytes: Range<usize>) -> Result<Vec<u8>> {
        let (_, mut copy) = self.read_stretches(bytes.clone(), &self.checksums.lock())?;
        copy.drain(..bytes.start % STRETCH_BYTES);
        copy.truncate(bytes.len());
        Ok(copy)
    }

    pub(super) fn overwrite(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut checksums = self.checksums.lock();
        let (first, mut stretches) =
            self.read_stretches(offset..offset + bytes.len(), &checksums)?;
        let write = |mut file: File| {
            file.seek(SeekFrom::Start(offset as u64))?;
            file.write_all(bytes)
        };
        let opened = File::options().write(true).open(&self.path);
        opened.and_then(write).map_err(Error::io("write", &self.path))?;
        stretches[offset % STRETCH_BYTES..][..bytes.len()].copy_from_slice(bytes);
        for (stretch, checksum) in stretches.chunks(STRETCH_BYTES).zip(&mut checksums[first..]) {
            *checksum = crc_fast::crc32_iscsi(stretch);
        }
        Ok(())
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
