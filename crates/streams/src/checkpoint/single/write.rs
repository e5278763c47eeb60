//! Writing a part to one file.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::{Extent, MAGIC, Table, VERSION};
use crate::checkpoint::checksum;
use crate::checkpoint::disk::sync_parent;
use crate::checkpoint::pack::{Pack, Sink};
use crate::checkpoint::part::{Content, Lineage, Part, Snapshot, place_blobs};
use crate::checkpoint::range::RangeReader;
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
    sync_parent(&path);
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

    let mut pack = Pack::new(Output { out, path });
    let header = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
    let Extent(.., header_sum) = append(&mut pack, Content::bytes(header))?;
    let blobs = place_blobs("the part", snapshot.blobs, |content| {
        interrupt::check()?;
        append(&mut pack, content)
    })?;
    let metadata = append(&mut pack, Content::bytes(snapshot.metadata))?;

    let table = rmp_serde::to_vec_named(&Table { metadata, blobs });
    let mut tail = table.map_err(|error| Error::serde("the table of blobs", error))?;
    tail.extend((tail.len() as u64).to_le_bytes());
    tail.extend(checksum::append(header_sum, &tail).to_le_bytes());
    append(&mut pack, Content::bytes(tail))?;
    pack.finish()?.out.flush().map_err(Error::io("write", path))
}

fn append(pack: &mut Pack<impl Sink>, content: Content) -> Result<Extent> {
    let offset = pack.len();
    let sum = pack.append(|out| match content {
        Content::Produced(produce) => produce(out),
        Content::Linked(range, _guard) => RangeReader::open(&range)?.copy_to(out),
        Content::Shared(..) | Content::Written(_) => {
            unreachable!("only a directory of checkpoints has data files")
        }
    })?;
    Ok(Extent(offset, pack.len() - offset, sum))
}

struct Output<'a, W> {
    out: W,
    path: &'a Path,
}

impl<W: Write> Sink for Output<'_, W> {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(Error::io("write", self.path))
    }
}
