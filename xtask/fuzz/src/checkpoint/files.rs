//! A checkpoint taken apart and put together again, as docs/formats.md says.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Edit;

const MANIFEST: &str = "0000000001.manifest";
const PACK: &str = "0000000001-0000000000000000.pack";
const FRAME: &[u8] = b"stepwell\x01\0\0\0";

type Location = (usize, usize, usize, u32);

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
    /// Reads the first checkpoint that was saved in `folder`.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let Manifest { files, entries, .. } =
            rmp_serde::from_slice(&fs::read(folder.join(MANIFEST))?[FRAME.len()..])?;
        let files = files.iter().map(|file| fs::read(folder.join("data").join(&file.name)));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let bytes = |(file, offset, len, _): Location| files[file][offset..][..len].to_vec();
        Ok(Self(entries.into_iter().map(|(name, entry)| (name, entry.map(bytes))).collect()))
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
        let (mut edited, mut of_manifest) = (self.clone(), Vec::new());
        for edit in edits {
            match edited.document(edit.document) {
                Some(document) => edit.apply(document),
                None => of_manifest.push(edit),
            }
        }
        let mut pack = Vec::new();
        let mut place = |bytes: Vec<u8>| {
            pack.extend(&bytes);
            (0, pack.len() - bytes.len(), bytes.len(), crc32c::crc32c(&bytes))
        };
        let entries =
            edited.0.into_iter().map(|(name, entry)| (name, entry.map(&mut place))).collect();
        let files = vec![DataFile { name: PACK.to_owned(), len: pack.len() }];
        let mut body = rmp_serde::to_vec_named(&Manifest { step: 0, files, entries })?;
        of_manifest.iter().for_each(|edit| edit.apply(&mut body));
        let mut manifest = [FRAME, &body].concat();
        manifest.extend(crc32c::crc32c(&manifest).to_le_bytes());

        fs::create_dir(folder.join("data"))?;
        fs::write(folder.join("data").join(PACK), pack)?;
        Ok(fs::write(folder.join(MANIFEST), manifest)?)
    }

    /// The document that a byte chooses, or `None` for the manifest.
    fn document(&mut self, choice: u8) -> Option<&mut Vec<u8>> {
        let entry = self.0.get_mut(if choice % 16 == 14 { "stream" } else { "replay" })?;
        match usize::from(choice % 16) {
            0..6 | 14 => Some(&mut entry.data),
            place @ 6..14 => {
                let at = (usize::from(choice / 16) * 8 + place - 6) % entry.blobs.len();
                entry.blobs.values_mut().nth(at)
            }
            _ => None,
        }
    }
}
