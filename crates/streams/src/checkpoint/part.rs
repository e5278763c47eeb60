//! What a large, slowly changing thing implements to be saved incrementally.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs};

use parking_lot::Mutex;

use super::manifest::{DataFile, Location, Manifest, data_path};
use super::range::FileRange;
use crate::{Error, Result};

/// Something large that is saved as metadata and named blobs, which later checkpoints share.
///
/// ```
/// use std::sync::Arc;
/// use stepwell_streams::checkpoint::{Lineage, Part, Snapshot};
/// use stepwell_streams::{Checkpoints, Result};
///
/// /// Pages are appended and never changed.
/// #[derive(Default)]
/// struct Log {
///     pages: Vec<Arc<[u8]>>,
///     lineage: Lineage,
/// }
///
/// impl Part for Log {
///     fn lineage(&self) -> &Lineage {
///         &self.lineage
///     }
///
///     fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> Result<()> {
///         snapshot.set_metadata(self.pages.len().to_string().into_bytes());
///         for (number, page) in self.pages.iter().enumerate() {
///             let name = number.to_string();
///             if !snapshot.reuse(&name) {
///                 let page = page.clone();
///                 snapshot.blob(name, move |out| out.write_all(&page));
///             }
///         }
///         Ok(())
///     }
/// }
///
/// # let directory = tempfile::tempdir()?;
/// let mut checkpoints = Checkpoints::open(&directory)?;
/// let mut log = Log::default();
/// for step in 0..3 {
///     log.pages.push(vec![step as u8; 10_000].into());
///     let saved = checkpoints.begin(step).part("log", &log).commit()?.wait()?;
///     assert_eq!(saved.bytes_shared, step * 10_000);
/// }
///
/// let reader = checkpoints.latest()?.expect("three were saved").part("log")?;
/// assert_eq!(reader.metadata(), b"3");
/// assert_eq!(reader.read("1")?, [1; 10_000]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Part {
    /// The part's record of what it has saved: new for a new part, and [`PartReader::lineage`] for
    /// a restored one.
    ///
    /// [`PartReader::lineage`]: super::PartReader::lineage
    fn lineage(&self) -> &Lineage;

    /// Describes the part as it is now. It runs on the caller's thread, so it should copy little.
    fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> Result<()>;
}

/// Which blobs one [`Part`] has on disk: those of its last completed save to each directory, or of
/// the checkpoint that it was restored from.
///
/// A blob's name need only mean the same bytes within one lineage. A new part under an old name, or
/// a run that fell back to an earlier checkpoint, never shares a blob that merely has the same name.
#[derive(Debug, Default)]
pub struct Lineage(Arc<Mutex<HashMap<PathBuf, Base>>>);

/// One part in one checkpoint.
#[derive(Clone, Debug)]
struct Base {
    manifest: Arc<Manifest>,
    part: String,
    /// For each of the manifest's files, its [`stamp`] when it was last known to be whole.
    stamps: Vec<Option<SystemTime>>,
}

/// When a data file was last modified, or `None` if it is gone or too short. Nothing modifies a
/// healthy one: a new time means that someone has written to it, or that a reader has found damage.
fn stamp(root: &Path, file: &DataFile) -> Option<SystemTime> {
    let metadata = fs::metadata(data_path(root, &file.name)).ok()?;
    metadata.modified().ok().filter(|_| metadata.len() >= file.len)
}

impl Base {
    fn stamped_files(&self) -> impl Iterator<Item = (&DataFile, Option<SystemTime>)> {
        self.manifest.files.iter().zip(self.stamps.iter().copied())
    }

    fn blob(&self, name: &str) -> Option<Location> {
        self.manifest.entries.get(&self.part)?.blobs.get(name).copied()
    }
}

impl Lineage {
    /// The lineage of a part that has never been saved.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn forget(&self, directory: &Path) {
        self.0.lock().remove(directory);
    }

    pub(super) fn record(&self, root: &Path, manifest: &Arc<Manifest>, part: &str) {
        // A shared file keeps its stamp, or a change during the save would go unnoticed.
        let old = self.0.lock().remove(root);
        let known: HashMap<_, _> = old.iter().flat_map(Base::stamped_files).collect();
        let stamp = |file| known.get(file).copied().unwrap_or_else(|| stamp(root, file));
        let stamps = manifest.files.iter().map(stamp).collect();
        let base = Base { manifest: manifest.clone(), part: part.to_owned(), stamps };
        self.0.lock().insert(root.to_owned(), base);
    }
}

pub(super) type Producer = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send>;

/// Where the save finds some bytes.
pub(super) enum Content {
    /// They are in this directory already.
    Shared(DataFile, Location),
    Produced(Producer),
    /// They are in a part's own file, which exists while the guard does.
    Linked(FileRange, Box<dyn Send>),
    /// They are the whole of a data file that the user has just written.
    Written(String),
}

impl Content {
    pub(super) fn bytes(bytes: Vec<u8>) -> Self {
        Self::Produced(Box::new(move |out| out.write_all(&bytes).map_err(Error::other)))
    }
}

/// Has `place` store each blob of the part that errors call `part`, and returns where each went.
pub(super) fn place_blobs<T>(
    part: &str,
    blobs: Vec<(String, Content)>,
    mut place: impl FnMut(Content) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let mut places = BTreeMap::new();
    for (name, content) in blobs {
        if places.contains_key(&name) {
            return Err(Error::invalid(part, "each blob once", format!("`{name}` twice")));
        }
        places.insert(name, place(content)?);
    }
    Ok(places)
}

/// What a [`Part`] fills in. The checkpoint holds exactly the blobs that are named here.
///
/// No other save to the directory is running meanwhile, and one that failed has left no trace.
pub struct Snapshot<'a> {
    root: &'a Path,
    base: Option<Base>,
    /// For each of the base's files, whether it is still as it was.
    intact: Vec<bool>,
    pub(super) metadata: Vec<u8>,
    pub(super) blobs: Vec<(String, Content)>,
    pub(super) kept_until_start: Vec<Box<dyn Send + Sync>>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(root: &'a Path, lineage: &Lineage) -> Self {
        let base = lineage.0.lock().get(root).cloned();
        // Asked now, so that the part makes no system call while it holds its locks.
        let files = base.iter().flat_map(Base::stamped_files);
        let intact = files.map(|(file, old)| old.is_some() && stamp(root, file) == old).collect();
        Self {
            root,
            base,
            intact,
            metadata: Vec::new(),
            blobs: Vec::new(),
            kept_until_start: Vec::new(),
        }
    }

    /// Drops `guard` when the save starts to write, or is given up. Until then no blob is produced, so
    /// nothing should wait for one.
    pub fn keep_until_start(&mut self, guard: impl Send + Sync + 'static) {
        self.kept_until_start.push(Box::new(guard));
    }

    /// Sets the bytes that [`PartReader::metadata`](super::PartReader::metadata) gives back.
    pub fn set_metadata(&mut self, metadata: Vec<u8>) {
        self.metadata = metadata;
    }

    fn held(&self, name: &str) -> Option<(&DataFile, Location)> {
        let base = self.base.as_ref()?;
        let at = base.blob(name)?;
        self.intact[at.file].then(|| (&base.manifest.files[at.file], at))
    }

    /// Whether [`reuse`](Self::reuse) would succeed.
    pub fn holds(&self, name: &str) -> bool {
        self.held(name).is_some()
    }

    /// Includes the blob `name` of the part's [`Lineage`] without writing it again. If it returns
    /// false there is no such blob, and the part has to supply the bytes.
    #[must_use]
    pub fn reuse(&mut self, name: &str) -> bool {
        let Some((file, at)) = self.held(name) else { return false };
        self.blobs.push((name.to_owned(), Content::Shared(file.clone(), at)));
        true
    }

    /// Includes a new blob, which replaces any of that name in the lineage.
    ///
    /// The background thread calls the producers in the order given, and drops each as soon as it
    /// returns. If the save fails or is abandoned, the others are dropped without being called.
    /// Small writes are buffered, and large ones go straight to the file.
    pub fn blob(
        &mut self,
        name: impl Into<String>,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) {
        self.blobs.push((
            name.into(),
            Content::Produced(Box::new(|out| produce(out).map_err(Error::other))),
        ));
    }

    /// Includes a new blob that is in a file already: by a hard link, or else by a checked copy.
    ///
    /// The file must exist until `guard` is dropped, and the range must never change. The save checks
    /// and syncs it.
    pub fn file_blob(
        &mut self,
        name: impl Into<String>,
        range: FileRange,
        guard: impl Send + 'static,
    ) {
        self.blobs.push((name.into(), Content::Linked(range, Box::new(guard))));
    }
}

impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("directory", &self.root)
            .field("blobs", &self.blobs.len())
            .finish()
    }
}
