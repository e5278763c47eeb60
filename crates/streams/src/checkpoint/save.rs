//! The background half of a save: data files first, then the manifest that commits them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::{self, Scope, ScopedJoinHandle};

use super::disk::Disk;
use super::manifest::{self, DATA, DRAFT, DataFile, Entry, Kind, Location, Manifest};
use super::pack::{Pack, Sink};
use super::part::{Content, Lineage, place_blobs};
use super::range::{FileRange, RangeReader};
use super::saving::Saved;
use super::upkeep::{self, Patrol, SharedBlob};
use crate::{Error, Result};

/// A pack is closed at the first blob that takes it past this size. A pack is freed only as a
/// whole, and each costs a sync.
const PACK_BYTES: u64 = 32 << 20;

/// Each full pack is synced on a thread of its own while the next is filled. One sync at a time
/// would leave the disk idle during every commit of the file system's journal.
const SYNCS_AT_ONCE: usize = 16;

/// Everything that the background thread needs.
pub(super) struct Plan {
    pub number: u64,
    pub step: u64,
    pub entries: Vec<Planned>,
    pub lineages: Vec<(String, Lineage)>,
}

/// An entry whose bytes are yet to be written.
pub(super) struct Planned {
    pub name: String,
    pub kind: Kind,
    pub data: Content,
    pub blobs: Vec<(String, Content)>,
}

/// Writes checkpoint `number`. When this returns `Ok`, the checkpoint is on the disk.
pub(super) fn save(
    disk: &Disk,
    number: u64,
    step: u64,
    planned: Vec<Planned>,
    patrol: &mut Patrol,
) -> Result<(Manifest, Saved)> {
    let shared = shared_blobs(&planned);
    for (file, at) in patrol.next(&shared) {
        RangeReader::open(&file.range(disk.root(), at))?.verify()?;
    }
    let to_empty = upkeep::packs_to_empty(&shared);
    let (manifest, mut saved) = thread::scope(|threads| {
        Writer::new(disk, number, step, threads, to_empty).write_all(planned)
    })?;
    disk.sync_directory(&disk.root().join(DATA))?;

    let (draft, path) = (disk.root().join(DRAFT), manifest::manifest_path(disk.root(), number));
    let bytes = manifest.encode()?;
    let file = disk.create(&draft)?;
    disk.write(&file, &draft, &bytes)?;
    disk.sync(&file, &draft)?;
    drop(file);
    disk.rename(&draft, &path)?;
    disk.sync_directory(disk.root()).inspect_err(|_| _ = disk.remove(&path))?;
    saved.bytes_written += bytes.len() as u64;
    Ok((manifest, saved))
}

fn shared_blobs(planned: &[Planned]) -> Vec<SharedBlob<'_>> {
    let contents = planned.iter().flat_map(|entry| &entry.blobs);
    let shared = contents.filter_map(|(_, content)| match content {
        Content::Shared(file, at) => Some((file, *at)),
        _ => None,
    });
    shared.collect()
}

struct PackFile<'a> {
    disk: &'a Disk,
    file: File,
    path: PathBuf,
}

impl Sink for PackFile<'_> {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.disk.write(&self.file, &self.path, bytes)
    }
}

struct Writer<'a, 'env> {
    disk: &'a Disk,
    number: u64,
    files: Vec<DataFile>,
    /// Where in `files` each shared data file is.
    shared: HashMap<String, usize>,
    /// Where in `files` the link to each part's file is, or `None` if it cannot be linked.
    links: HashMap<PathBuf, Option<usize>>,
    to_empty: HashSet<String>,
    open: Option<(usize, Pack<PackFile<'a>>)>,
    threads: &'a Scope<'a, 'env>,
    syncing: VecDeque<ScopedJoinHandle<'a, Result<()>>>,
    saved: Saved,
}

impl<'a, 'env> Writer<'a, 'env> {
    fn new(
        disk: &'a Disk,
        number: u64,
        step: u64,
        threads: &'a Scope<'a, 'env>,
        to_empty: HashSet<String>,
    ) -> Self {
        Self {
            disk,
            number,
            files: Vec::new(),
            shared: HashMap::new(),
            links: HashMap::new(),
            to_empty,
            open: None,
            threads,
            syncing: VecDeque::new(),
            saved: Saved { step, bytes_written: 0, bytes_shared: 0 },
        }
    }

    fn write_all(mut self, planned: Vec<Planned>) -> Result<(Manifest, Saved)> {
        let mut entries = BTreeMap::new();
        for Planned { name, kind, data, blobs } in planned {
            let blobs = place_blobs(&format!("`{name}`"), blobs, |content| self.place(content))?;
            entries.insert(name, Entry { kind, data: self.place(data)?, blobs });
        }
        self.close_pack()?;
        self.await_syncs(0)?;
        Ok((Manifest { step: self.saved.step, files: self.files, entries }, self.saved))
    }

    fn place(&mut self, content: Content) -> Result<Location> {
        match content {
            Content::Produced(produce) => self.append(produce),
            Content::Shared(file, at) if self.to_empty.contains(&file.name) => {
                self.copy(&file.range(self.disk.root(), at))
            }
            Content::Shared(file, at) => {
                self.saved.bytes_shared += at.len;
                let index = *self
                    .shared
                    .entry(file.name.clone())
                    .or_insert_with(|| push(&mut self.files, file));
                Ok(Location { file: index, ..at })
            }
            Content::Linked(range, _guard) => match self.link(&range.path)? {
                Some(file) => {
                    RangeReader::open(&range)?.verify()?;
                    self.saved.bytes_shared += range.len;
                    self.files[file].len = self.files[file].len.max(range.offset + range.len);
                    Ok(Location {
                        file,
                        offset: range.offset,
                        len: range.len,
                        crc32c: range.crc32c,
                    })
                }
                None => self.copy(&range),
            },
            Content::Written(name) => {
                let path = self.disk.data(&name);
                let len = fs::metadata(&path).map_err(Error::io("read", &path))?.len();
                let crc32c = RangeReader::open(&FileRange::new(&path, 0, len, 0))?
                    .for_each_piece(|_| Ok(()))?;
                self.disk.sync_path(&path)?;
                self.saved.bytes_written += len;
                Ok(Location {
                    file: push(&mut self.files, DataFile { name, len }),
                    offset: 0,
                    len,
                    crc32c,
                })
            }
        }
    }

    fn link(&mut self, original: &Path) -> Result<Option<usize>> {
        if let Some(known) = self.links.get(original) {
            return Ok(*known);
        }
        let name = manifest::data_name(self.number, "link");
        let path = self.disk.data(&name);
        let index = match self.disk.link(original, &path) {
            Ok(()) => {
                self.disk.sync_path(&path)?;
                Some(push(&mut self.files, DataFile { name, len: 0 }))
            }
            Err(error) => {
                tracing::debug!(%error, "copying a file into the checkpoint instead");
                None
            }
        };
        self.links.insert(original.to_owned(), index);
        Ok(index)
    }

    fn copy(&mut self, range: &FileRange) -> Result<Location> {
        let reader = RangeReader::open(range)?;
        self.append(|out| reader.copy_to(out))
    }

    fn append(&mut self, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Location> {
        let (file, pack) = match &mut self.open {
            Some(open) => open,
            closed @ None => {
                let name = manifest::data_name(self.number, "pack");
                let (disk, path) = (self.disk, self.disk.data(&name));
                let pack = Pack::new(PackFile { disk, file: disk.create(&path)?, path });
                closed.insert((push(&mut self.files, DataFile { name, len: 0 }), pack))
            }
        };
        let offset = pack.len();
        let crc32c = pack.append(produce)?;
        let at = Location { file: *file, offset, len: pack.len() - offset, crc32c };
        self.files[at.file].len = pack.len();
        self.saved.bytes_written += at.len;
        if pack.len() >= PACK_BYTES {
            self.close_pack()?;
        }
        Ok(at)
    }

    fn close_pack(&mut self) -> Result<()> {
        let Some((_, pack)) = self.open.take() else { return Ok(()) };
        let PackFile { disk, file, path } = pack.finish()?;
        self.await_syncs(SYNCS_AT_ONCE - 1)?;
        let sync = thread::Builder::new()
            .name("stepwell-sync".into())
            .spawn_scoped(self.threads, move || disk.sync(&file, &path));
        self.syncing.push_back(sync.map_err(Error::other)?);
        Ok(())
    }

    /// Waits for the oldest syncs, until only `left` are under way.
    fn await_syncs(&mut self, left: usize) -> Result<()> {
        let oldest = ..self.syncing.len().saturating_sub(left);
        self.syncing.drain(oldest).try_for_each(|sync| sync.join().map_err(Error::panic)?)
    }
}

fn push(files: &mut Vec<DataFile>, file: DataFile) -> usize {
    files.push(file);
    files.len() - 1
}
