//! The file that makes a checkpoint exist, and the names of the files in its directory.
//!
//! `docs/formats.md` specifies both.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::checksum;
use super::range::FileRange;
use crate::claim::{is_tag, random_tag};
use crate::{Error, Result};

/// The version of the checkpoint format that this build writes, and the latest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: &[u8; 8] = b"stepwell";

/// The directory of the files that manifests refer to.
pub(super) const DATA: &str = "data";

/// Where a manifest is written before it is renamed.
pub(super) const DRAFT: &str = "manifest.tmp";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub step: u64,
    pub files: Vec<DataFile>,
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct DataFile {
    pub name: String,
    /// No location in this file ends later.
    pub len: u64,
}

impl DataFile {
    /// The bytes `at` in this file of the directory `root`.
    pub(super) fn range(&self, root: &Path, at: Location) -> FileRange {
        FileRange::new(data_path(root, &self.name), at.offset, at.len, at.crc32c)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub kind: Kind,
    pub data: Location,
    pub blobs: BTreeMap<String, Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Value,
    Bytes,
    File,
    Stream,
    Part,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "a value",
            Self::Bytes => "bytes",
            Self::File => "a file",
            Self::Stream => "a stream",
            Self::Part => "a part",
        })
    }
}

/// A run of bytes in one of [`Manifest::files`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(usize, u64, u64, u32)", into = "(usize, u64, u64, u32)")]
pub(super) struct Location {
    pub file: usize,
    pub offset: u64,
    pub len: u64,
    pub crc32c: u32,
}

impl From<(usize, u64, u64, u32)> for Location {
    fn from((file, offset, len, crc32c): (usize, u64, u64, u32)) -> Self {
        Self { file, offset, len, crc32c }
    }
}

impl From<Location> for (usize, u64, u64, u32) {
    fn from(at: Location) -> Self {
        (at.file, at.offset, at.len, at.crc32c)
    }
}

impl Manifest {
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat();
        rmp_serde::encode::write_named(&mut bytes, self)
            .map_err(|error| Error::serde("manifest", error))?;
        bytes.extend(checksum::append(0, &bytes).to_le_bytes());
        Ok(bytes)
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(Error::io("read", path))?;
        let (version, body) = match bytes.split_last_chunk() {
            Some((covered, sum)) if checksum::append(0, covered) == u32::from_le_bytes(*sum) => {
                covered
                    .strip_prefix(MAGIC)
                    .and_then(<[u8]>::split_first_chunk)
                    .ok_or_else(|| Error::damaged(path, "it is not a manifest"))?
            }
            _ => return Err(Error::damaged(path, "its checksum does not match")),
        };
        let found = u32::from_le_bytes(*version);
        if found > FORMAT_VERSION {
            return Err(Error::Version { path: path.to_owned(), found, supported: FORMAT_VERSION });
        }
        let manifest: Self =
            rmp_serde::from_slice(body).map_err(|error| Error::damaged(path, error))?;
        if let Some(file) = manifest.files.iter().find(|file| data_number(&file.name).is_none()) {
            return Err(Error::damaged(
                path,
                format!("`{}` is not the name of a data file", file.name),
            ));
        }
        if !manifest.locations().all(|at| manifest.contains(at)) {
            return Err(Error::damaged(path, "it refers to bytes outside its files"));
        }
        Ok(manifest)
    }

    pub(super) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.entries.values().flat_map(|entry| entry.blobs.values().chain([&entry.data]))
    }

    fn contains(&self, at: &Location) -> bool {
        self.files
            .get(at.file)
            .zip(at.offset.checked_add(at.len))
            .is_some_and(|(file, end)| end <= file.len)
    }
}

pub(super) fn manifest_path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{number:010}.manifest"))
}

pub(super) fn data_path(directory: &Path, name: &str) -> PathBuf {
    directory.join(DATA).join(name)
}

/// The numbers of the checkpoints in `directory`, the newest first.
pub(super) fn manifest_numbers(directory: &Path) -> Result<Vec<u64>> {
    let mut numbers: Vec<_> = file_names(directory)?
        .iter()
        .filter_map(|name| parse_number(name.strip_suffix(".manifest")?))
        .collect();
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    Ok(numbers)
}

pub(super) fn file_names(directory: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<_>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
    };
    let names = list().map_err(Error::io("list", directory))?;
    Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

/// A name for a data file of checkpoint `number` that no other file, anywhere, has had.
///
/// A part's lineage outlives the files that it knows of, so a name must never come to mean other bytes.
pub(super) fn data_name(number: u64, extension: &str) -> String {
    format!("{number:010}-{}.{extension}", random_tag())
}

/// The checkpoint that wrote the data file `name`, or `None` if no checkpoint names a file so.
pub(super) fn data_number(name: &str) -> Option<u64> {
    let (number, rest) = name.split_once('-')?;
    let (tag, extension) = rest.split_once('.')?;
    parse_number(number).filter(|_| is_tag(tag) && is_extension(extension))
}

pub(super) fn is_extension(text: &str) -> bool {
    (1..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn parse_number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| digits.len() == 10 && !digits.starts_with('+'))
}
