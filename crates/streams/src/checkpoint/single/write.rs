//! Writing a part to one file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{Extent, MAGIC, Table, VERSION};
use crate::checkpoint::part::{Content, Lineage, Part, Snapshot};
use crate::checkpoint::range::{PIECE, RangeReader};
use crate::claim::random_tag;
use crate::{Error, Result, interrupt};

/// Writes all of `part` to the file at `path`, for [`PartReader::open`](super::super::PartReader::open).
///
/// The bytes go to `.stepwell-*.tmp` beside it, which is synced and then renamed. So whenever the
/// process is killed, `path` is the old file or the new one, whole. Blobs are written as the part
/// produces them, on this thread, and an [`Interrupt`](crate::Interrupt) is answered between them.
///
/// ```
/// use stepwell_streams::checkpoint::{Lineage, Part, PartReader, Snapshot, save_part};
///
/// struct Greeting(Lineage);
///
/// impl Part for Greeting {
///     fn lineage(&self) -> &Lineage {
///         &self.0
///     }
///
///     fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> stepwell_streams::Result<()> {
///         snapshot.blob("text", |out| out.write_all(b"hello"));
///         Ok(())
///     }
/// }
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("greeting");
/// save_part(&Greeting(Lineage::new()), &path)?;
/// assert_eq!(PartReader::open(&path)?.read("text")?, b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn save_part(part: &(impl Part + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let given = path.as_ref();
    // A symbolic link stays one, and its target is replaced.
    let path = fs::canonicalize(given).or_else(|_| std::path::absolute(given));
    let path = path.map_err(Error::io("write", given))?;
    let old = fs::metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        let name = format!("`{}`", given.display());
        return Err(Error::invalid(name, "the path of a file", "a directory or a device"));
    }

    let draft = path.with_file_name(format!(".stepwell-{}.tmp", random_tag()));
    let file = File::create_new(&draft).map_err(Error::io("write", given))?;
    if let Some(old) = old {
        // Some file systems have no permissions to set.
        _ = file.set_permissions(old.permissions());
    }
    let commit = |file: File| {
        file.sync_all()?;
        drop(file);
        fs::rename(&draft, &path)
    };
    write(part, &file, given)
        .and_then(|()| commit(file).map_err(Error::io("write", given)))
        .inspect_err(|_| _ = fs::remove_file(&draft))?;

    let directory = path.parent().expect("a file is in a directory");
    if let Err(error) = File::open(directory).and_then(|directory| directory.sync_all()) {
        tracing::debug!(%error, "the file system cannot sync a directory");
    }
    Ok(())
}

/// Writes to `out` the bytes that [`save_part`] would, for
/// [`PartReader::from_reader`](super::super::PartReader::from_reader). It buffers them itself.
pub fn write_part(part: &(impl Part + ?Sized), out: impl Write) -> Result<()> {
    write(part, out, Path::new("the output"))
}

/// `path` is what errors call the output.
fn write(part: &(impl Part + ?Sized), out: impl Write, path: &Path) -> Result<()> {
    // With a new lineage nothing can be reused, so the part supplies every blob.
    let mut snapshot = Snapshot::new(path, &Lineage::new());
    part.snapshot(&mut snapshot)?;
    snapshot.kept_until_start.clear();

    let mut out =
        Output { out: BufWriter::with_capacity(PIECE, out), len: 0, sum: 0, failure: None };
    let written = out.write_file(snapshot);
    // After a failure the buffer is left unwritten.
    _ = out.out.into_parts();
    out.failure.map_or(written, |error| Err(Error::io("write", path)(error)))
}

/// Counts and sums the bytes on their way out.
struct Output<W: Write> {
    out: BufWriter<W>,
    len: u64,
    /// The checksum of the blob so far.
    sum: u32,
    /// The output's error, kept here because a producer may swallow or reword the one it is given.
    failure: Option<io::Error>,
}

impl<W: Write> Output<W> {
    fn write_file(&mut self, snapshot: Snapshot<'_>) -> Result<()> {
        let header = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
        self.write_all(&header).map_err(Error::other)?;

        let mut blobs = BTreeMap::new();
        for (name, content) in snapshot.blobs {
            interrupt::check()?;
            if blobs.contains_key(&name) {
                return Err(Error::invalid(
                    "the part",
                    "each blob once",
                    format!("`{name}` twice"),
                ));
            }
            blobs.insert(name, self.append(content)?);
        }
        let metadata = self.append(Content::bytes(snapshot.metadata))?;

        let table = rmp_serde::to_vec_named(&Table { metadata, blobs });
        let mut tail = table.map_err(|error| Error::serde("the table of blobs", error))?;
        tail.extend((tail.len() as u64).to_le_bytes());
        tail.extend(crc32c::crc32c_append(crc32c::crc32c(&header), &tail).to_le_bytes());
        self.write_all(&tail).and_then(|()| self.flush()).map_err(Error::other)
    }

    fn append(&mut self, content: Content) -> Result<Extent> {
        let offset = self.len;
        self.sum = 0;
        match content {
            Content::Produced(produce) => produce(self)?,
            Content::Linked(range, _guard) => RangeReader::open(&range)?
                .verify_with(|piece| self.write_all(piece).map_err(Error::other))?,
            Content::Shared(..) | Content::Written(_) => {
                unreachable!("only a directory of checkpoints has data files")
            }
        }
        Ok(Extent(offset, self.len - offset, self.sum))
    }

    /// Runs `operation` unless an earlier one has failed.
    fn attempt(
        &mut self,
        operation: impl FnOnce(&mut BufWriter<W>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.failure.is_none() {
            self.failure = operation(&mut self.out).err();
        }
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::other(error.to_string())))
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.sum = crc32c::crc32c_append(self.sum, piece);
        self.len += piece.len() as u64;
        self.attempt(|out| out.write_all(piece)).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(BufWriter::flush)
    }
}
