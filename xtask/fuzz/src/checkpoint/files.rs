//! A checkpoint taken apart and put together again, as a directory or as a replay's one file.
//! docs/formats.md specifies both.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::edit::{Document, Edit};

const MANIFEST: &str = "0000000001.manifest";
const PACK: &str = "0000000001-0000000000000000.pack";
const FRAME: &[u8] = b"stepwell\x01\0\0\0";
const ONE_FILE_HEADER: &[u8] = b"steppart\x01\0\0\0";

type Location = (usize, usize, usize, u32);
type Extent = (usize, usize, u32);

#[derive(Serialize)]
struct Table {
    metadata: Extent,
    blobs: BTreeMap<String, Extent>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    step: u64,
    files: Vec<DataFile>,
    entries: BTreeMap<String, Entry<Location>>,
}

#[derive(Serialize, Deserialize)]
struct DataFile {
    name: String,
    len: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry<T> {
    kind: String,
    data: T,
    blobs: BTreeMap<String, T>,
}

impl<T> Entry<T> {
    fn map<U>(self, mut f: impl FnMut(T) -> U) -> Entry<U> {
        let (data, blobs) = (f(self.data), self.blobs.into_iter());
        Entry { kind: self.kind, data, blobs: blobs.map(|(name, blob)| (name, f(blob))).collect() }
    }
}

/// The content of each entry.
#[derive(Clone)]
pub(super) struct Files(BTreeMap<String, Entry<Vec<u8>>>);

impl Files {
    /// Reads the checkpoint of this `number` in `folder`.
    pub(super) fn read(folder: &Path, number: u8) -> Result<Self> {
        let manifest = fs::read(folder.join(format!("{number:010}.manifest")))?;
        let Manifest { files, entries, .. } = rmp_serde::from_slice(&manifest[FRAME.len()..])?;
        let files = files.iter().map(|file| fs::read(folder.join("data").join(&file.name)));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let bytes = |(file, offset, len, _): Location| files[file][offset..][..len].to_vec();
        Ok(Self(entries.into_iter().map(|(name, entry)| (name, entry.map(bytes))).collect()))
    }

    /// Replaces the replay with the entry `name` of `other`.
    pub(super) fn with_replay(mut self, mut other: Self, name: &str) -> Result<Self> {
        self.0.insert("replay".to_owned(), other.0.remove(name).context("no such entry")?);
        Ok(self)
    }

    pub(super) fn set_blob(&mut self, name: &str, bytes: &[u8]) {
        let blob = self.0.get_mut("replay").and_then(|replay| replay.blobs.get_mut(name));
        *blob.expect("the replay has that blob") = bytes.to_vec();
    }

    /// Changes the first string `old` in the replay's metadata.
    pub(super) fn replace_word(&mut self, old: &str, new: &str) {
        let [old, new] = [old, new].map(|word| rmp_serde::to_vec(word).expect("writing to memory"));
        let data = &mut self.0.get_mut("replay").expect("there is a replay").data;
        let at = data.windows(old.len()).position(|bytes| bytes == old).expect("it has that word");
        data.splice(at..at + old.len(), new);
    }

    /// Writes the checkpoint with `edits`, and with the checksums of what they made.
    pub(super) fn write(&self, folder: &Path, edits: &[Edit]) -> Result<()> {
        let mut pack = Vec::new();
        let mut place = |bytes: Vec<u8>| {
            let (offset, len, checksum) = append(&mut pack, &bytes);
            (0, offset, len, checksum)
        };
        let entries = self.edited(edits).0.into_iter();
        let entries = entries.map(|(name, entry)| (name, entry.map(&mut place))).collect();
        let files = vec![DataFile { name: PACK.to_owned(), len: pack.len() }];
        let mut body = rmp_serde::to_vec_named(&Manifest { step: 0, files, entries })?;
        apply(edits, Document::Contents, &mut body);
        let mut manifest = [FRAME, &body].concat();
        manifest.extend(crc32c::crc32c(&manifest).to_le_bytes());

        fs::create_dir(folder.join("data"))?;
        fs::write(folder.join("data").join(PACK), pack)?;
        Ok(fs::write(folder.join(MANIFEST), manifest)?)
    }

    /// The replay alone, as `Replay::save` lays it out, with `edits` and their checksums.
    ///
    /// It has no stream, so those edits go to the file's header and the length of its table.
    pub(super) fn one_file(&self, edits: &[Edit]) -> Result<Vec<u8>> {
        let replay = self.edited(edits).0.remove("replay").context("no replay")?;
        let mut file = ONE_FILE_HEADER.to_vec();
        let Entry { data: metadata, blobs, .. } = replay.map(|bytes| append(&mut file, &bytes));
        let mut table = rmp_serde::to_vec_named(&Table { metadata, blobs })?;
        apply(edits, Document::Contents, &mut table);

        let mut frame = [&table.len().to_le_bytes(), ONE_FILE_HEADER].concat();
        apply(edits, Document::Stream, &mut frame);
        frame.resize(8 + ONE_FILE_HEADER.len(), 0);
        let (&table_len, header) = frame.split_first_chunk().expect("it was resized");
        file[..header.len()].copy_from_slice(header);
        file.extend(table);
        let claimed_table = &file[file.len().saturating_sub(usize::from_le_bytes(table_len))..];
        let checksum = crc32c::crc32c(&[header, claimed_table, &table_len].concat());
        Ok([&file[..], &table_len, &checksum.to_le_bytes()].concat())
    }

    /// A copy with those of `edits` that are to an entry.
    fn edited(&self, edits: &[Edit]) -> Self {
        let mut edited = self.clone();
        for edit in edits {
            if let Some(bytes) = edited.bytes_of(edit.document) {
                edit.apply(bytes);
            }
        }
        edited
    }

    fn bytes_of(&mut self, document: Document) -> Option<&mut Vec<u8>> {
        match document {
            Document::Metadata => Some(&mut self.0.get_mut("replay")?.data),
            Document::Settings => self.0.get_mut("replay")?.blobs.get_mut("settings"),
            Document::Blob(number) => {
                let blobs = &mut self.0.get_mut("replay")?.blobs;
                let at = number % blobs.len();
                blobs.values_mut().nth(at)
            }
            Document::Stream => Some(&mut self.0.get_mut("stream")?.data),
            Document::Contents => None,
        }
    }
}

fn append(file: &mut Vec<u8>, bytes: &[u8]) -> Extent {
    let offset = file.len();
    file.extend(bytes);
    (offset, bytes.len(), crc32c::crc32c(bytes))
}

fn apply(edits: &[Edit], document: Document, bytes: &mut Vec<u8>) {
    edits.iter().filter(|edit| edit.document == document).for_each(|edit| edit.apply(bytes));
}
