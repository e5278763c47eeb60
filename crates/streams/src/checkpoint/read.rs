//! Reading a checkpoint back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::de::DeserializeOwned;

use super::manifest::{self, Entry, Kind, Location, Manifest};
use super::part::Lineage;
use super::range::{FileRange, RangeReader};
use crate::{Error, Result, State, Stream, interrupt};

/// One saved checkpoint. Its contents are read, and their checksums verified, when they are asked for.
///
/// While it or a clone exists, the [`Checkpoints`](super::Checkpoints) that gave it keeps its data files.
/// One from [`Checkpoint::list`] has no such hold.
///
/// ```
/// use stepwell_streams::Checkpoints;
///
/// # let directory = tempfile::tempdir()?;
/// let mut checkpoints = Checkpoints::open(&directory)?;
/// checkpoints.begin(40).value("epsilon", &0.25).bytes("note", "warm").commit()?.wait()?;
///
/// let checkpoint = checkpoints.latest()?.expect("one was saved");
/// assert_eq!(checkpoint.step(), 40);
/// assert_eq!(checkpoint.value::<f64>("epsilon")?, 0.25);
/// assert_eq!(checkpoint.bytes("note")?, b"warm");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    root: PathBuf,
    number: u64,
    manifest: Arc<Manifest>,
}

impl Checkpoint {
    /// The checkpoints in `directory`, the newest first, for a program that only reads.
    ///
    /// It takes no lock, so the writer may prune a checkpoint at any time. Reading from that one then
    /// fails with an [`Error::Io`] of the kind `NotFound`: list them again, and take the newest.
    pub fn list(directory: impl AsRef<Path>) -> Result<impl Iterator<Item = Result<Self>>> {
        let directory = directory.as_ref();
        let root = fs::canonicalize(directory).map_err(Error::io("open", directory))?;
        let numbers = manifest::manifest_numbers(&root)?;
        Ok(numbers.into_iter().filter_map(move |number| match Self::open(&root, number) {
            Err(Error::Io { error, .. }) if error.kind() == io::ErrorKind::NotFound => None,
            checkpoint => Some(checkpoint),
        }))
    }

    pub(super) fn open(root: &Path, number: u64) -> Result<Self> {
        let manifest = Arc::new(Manifest::read(&manifest::manifest_path(root, number))?);
        Ok(Self(Arc::new(Opened { root: root.to_owned(), number, manifest })))
    }

    pub(super) fn manifest(&self) -> &Arc<Manifest> {
        &self.0.manifest
    }

    /// The step that [`begin`](super::Checkpoints::begin) was given.
    pub fn step(&self) -> u64 {
        self.0.manifest.step
    }

    /// The path of its manifest.
    pub fn path(&self) -> PathBuf {
        manifest::manifest_path(&self.0.root, self.0.number)
    }

    /// The names of what it holds, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.manifest.entries.keys().map(String::as_str)
    }

    /// Whether it holds anything under `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.0.manifest.entries.contains_key(name)
    }

    /// What [`Draft::value`](super::Draft::value) saved.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.decode(name, Kind::Value)
    }

    /// What [`Draft::bytes`](super::Draft::bytes) saved.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        self.data(name, Kind::Bytes)?.read_to_vec()
    }

    /// Verifies the file that [`Draft::file`](super::Draft::file) saved, and gives its path to read from.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let range = self.range(&self.entry(name, Kind::File)?.data);
        self.reader(&range)?.verify()?;
        Ok(range.path)
    }

    /// The state that [`Draft::stream`](super::Draft::stream) saved.
    pub fn state(&self, name: &str) -> Result<State> {
        self.decode(name, Kind::Stream)
    }

    /// Puts `stream` where the one saved as `name` stood.
    pub fn load_stream(&self, name: &str, stream: &mut (impl Stream + ?Sized)) -> Result<()> {
        stream.load(&self.state(name)?)
    }

    pub(super) fn part_metadata(&self, part: &str) -> Result<Vec<u8>> {
        self.data(part, Kind::Part)?.read_to_vec()
    }

    pub(super) fn blob(&self, part: &str, blob: &str) -> Option<FileRange> {
        Some(self.range(self.0.manifest.entries.get(part)?.blobs.get(blob)?))
    }

    pub(super) fn lineage(&self, part: &str) -> Lineage {
        let lineage = Lineage::new();
        lineage.record(&self.0.root, &self.0.manifest, part);
        lineage
    }

    /// Reads all of it and checks every checksum. The error names the first file at fault.
    ///
    /// Later saves stop sharing every file in which this, or any other read, finds damage.
    pub fn verify(&self) -> Result<()> {
        let mut result = Ok(());
        for at in self.0.manifest.locations() {
            interrupt::check()?;
            result = result.and(self.reader(&self.range(at)).and_then(RangeReader::verify));
        }
        result
    }

    /// Opens one of its ranges, and tells a file that was pruned from one that was lost.
    pub(super) fn reader(&self, range: &FileRange) -> Result<RangeReader> {
        RangeReader::open(range).map_err(|error| match self.path().try_exists() {
            Ok(false) if matches!(error, Error::Damaged { .. }) => {
                let reason = "its writer has pruned this checkpoint: list them again for a newer \
                              one, or have the writer `keep` more";
                Error::io("read", &range.path)(io::Error::new(io::ErrorKind::NotFound, reason))
            }
            _ => error,
        })
    }

    fn entry(&self, name: &str, kind: Kind) -> Result<&Entry> {
        let got = match self.0.manifest.entries.get(name) {
            Some(entry) if entry.kind == kind => return Ok(entry),
            Some(entry) => entry.kind.to_string(),
            None => format!("nothing (it holds {:?})", self.names().collect::<Vec<_>>()),
        };
        Err(Error::invalid(format!("`{name}` in `{}`", self.path().display()), kind, got))
    }

    fn range(&self, at: &Location) -> FileRange {
        self.0.manifest.files[at.file].range(&self.0.root, *at)
    }

    fn data(&self, name: &str, kind: Kind) -> Result<RangeReader> {
        self.reader(&self.range(&self.entry(name, kind)?.data))
    }

    fn decode<T: DeserializeOwned>(&self, name: &str, kind: Kind) -> Result<T> {
        rmp_serde::from_slice(&self.data(name, kind)?.read_to_vec()?)
            .map_err(|error| Error::serde(name, error))
    }
}
