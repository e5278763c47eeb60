//! Reading a part back, from a checkpoint or from a file of its own.

use std::io::{Read, Seek};
use std::path::Path;

use super::part::Lineage;
use super::range::FileRange;
use super::read::Checkpoint;
use super::single::SingleFile;
use crate::{Error, Result};

/// A saved [`Part`](super::Part): its metadata and its blobs. Many threads may read at once.
#[derive(Debug)]
pub struct PartReader {
    source: Source,
    metadata: Vec<u8>,
}

#[derive(Debug)]
enum Source {
    /// With the part's name.
    Checkpoint(Checkpoint, String),
    File(SingleFile),
}

impl Checkpoint {
    /// What [`Draft::part`](super::Draft::part) saved, for the part's own code to restore from.
    pub fn part(&self, name: &str) -> Result<PartReader> {
        let metadata = self.part_metadata(name)?;
        Ok(PartReader { source: Source::Checkpoint(self.clone(), name.to_owned()), metadata })
    }
}

impl PartReader {
    /// The part that [`save_part`](super::save_part) wrote to `path`. Blobs are read when they are asked for.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::of_file(SingleFile::open(path.as_ref())?)
    }

    /// The part that [`write_part`](super::write_part) wrote, which must be all of `input`. For bytes
    /// in memory, give a [`Cursor`](std::io::Cursor).
    pub fn from_reader(input: impl Read + Seek + Send + 'static) -> Result<Self> {
        Self::of_file(SingleFile::new(Box::new(input), Path::new("the input"))?)
    }

    fn of_file(file: SingleFile) -> Result<Self> {
        Ok(Self { metadata: file.read(&file.metadata())?, source: Source::File(file) })
    }

    /// What [`Snapshot::set_metadata`](super::Snapshot::set_metadata) was given.
    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    /// The lineage for the restored part, with which its next save shares this checkpoint's blobs.
    /// Nothing is shared with a part's own file.
    pub fn lineage(&self) -> Lineage {
        match &self.source {
            Source::Checkpoint(checkpoint, name) => checkpoint.lineage(name),
            Source::File(_) => Lineage::new(),
        }
    }

    /// The length of a blob, or `None` if there is none of that name.
    pub fn blob_len(&self, blob: &str) -> Option<u64> {
        self.locate(blob).ok().map(|range| range.len)
    }

    /// Where a blob is and how long. The file may be hard-linked, but never changed. After
    /// [`from_reader`](Self::from_reader) the path names no file.
    pub fn locate(&self, blob: &str) -> Result<FileRange> {
        let range = match &self.source {
            Source::Checkpoint(checkpoint, name) => checkpoint.blob(name, blob),
            Source::File(file) => file.blob(blob),
        };
        range.ok_or_else(|| Error::invalid(self.describe(blob), "a blob", "nothing"))
    }

    /// Reads a blob and verifies it.
    pub fn read(&self, blob: &str) -> Result<Vec<u8>> {
        let range = self.locate(blob)?;
        match &self.source {
            Source::Checkpoint(checkpoint, _) => checkpoint.reader(&range)?.read_to_vec(),
            Source::File(file) => file.read(&range),
        }
    }

    /// Reads a blob straight into `out`, which must have its length, and verifies it.
    pub fn read_into(&self, blob: &str, out: &mut [u8]) -> Result<()> {
        let range = self.locate(blob)?;
        if range.len != out.len() as u64 {
            let expected = format!("{} bytes", out.len());
            return Err(Error::invalid(self.describe(blob), expected, range.len));
        }
        match &self.source {
            Source::Checkpoint(checkpoint, _) => checkpoint.reader(&range)?.read_into(out),
            Source::File(file) => file.read_into(&range, out),
        }
    }

    fn describe(&self, blob: &str) -> String {
        match &self.source {
            Source::Checkpoint(checkpoint, name) => {
                format!("`{blob}` of `{name}` in `{}`", checkpoint.path().display())
            }
            Source::File(file) => format!("`{blob}` in `{}`", file.path().display()),
        }
    }
}
