//! Temporary folders that are cleaned up even after a kill.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use crate::claim::{Claim, Holder, LEASE, LockFile, is_tag, random_tag};

/// How long a job on another node must have been silent to lose its folder. A scheduler may suspend
/// a job for days, and the job cannot go on without its files.
const SILENCE_OF_ANOTHER_NODE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A folder for one process's temporary files, in a directory that many jobs may share.
///
/// It is removed when this is dropped. If the process is killed, the next one that creates a folder
/// with the same prefix in that directory removes it.
///
/// A live job's folder is left alone, also on a cluster file system whose locks are missing or seen
/// on one node only. The price is that a folder left on another node stays until its job has given
/// no sign of life for a week.
///
/// ```
/// use stepwell_streams::ScratchFolder;
///
/// # let directory = tempfile::tempdir()?;
/// let folder = ScratchFolder::create(&directory, "frames-")?;
/// let file = folder.path().join("0");
/// std::fs::write(&file, [1, 2, 3])?;
/// drop(folder);
/// assert!(!file.exists());
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct ScratchFolder {
    path: PathBuf,
    _claim: Claim,
}

impl ScratchFolder {
    /// Removes the folders that dead processes have left in `directory` under `prefix`, and creates
    /// a new one. Its name is `prefix` and 16 hexadecimal digits, and `NAME.lock` beside it says who
    /// owns it. `directory` is created if need be.
    pub fn create(directory: impl AsRef<Path>, prefix: &str) -> io::Result<Self> {
        fs::create_dir_all(&directory)?;
        let directory = fs::canonicalize(directory)?;
        let path = directory.join(format!("{prefix}{}", random_tag()));
        // Silence is measured by the file system's clock, which need not agree with this node's.
        let now = File::create_new(lock_path(&path))?.metadata()?.modified()?;
        let create = || {
            remove_abandoned(&directory, prefix, now)?;
            let claim = LockFile::open(&lock_path(&path), false)?.claim()?;
            fs::create_dir(&path)?;
            Ok(Self { path: path.clone(), _claim: claim })
        };
        create().inspect_err(|_| remove(&path))
    }

    /// The folder, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

impl fmt::Debug for ScratchFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScratchFolder").field(&self.path).finish()
    }
}

fn lock_path(folder: &Path) -> PathBuf {
    folder.with_added_extension("lock")
}

fn remove_abandoned(directory: &Path, prefix: &str, now: SystemTime) -> io::Result<()> {
    for entry in fs::read_dir(directory)?.flatten() {
        let name = entry.file_name();
        let tag = name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_suffix(".lock"));
        let folder = entry.path().with_extension("");
        // What cannot be examined, such as another user's folder, stays.
        if tag.is_some_and(is_tag) && is_abandoned(&folder, now).unwrap_or(false) {
            remove(&folder);
        }
    }
    Ok(())
}

fn is_abandoned(folder: &Path, now: SystemTime) -> io::Result<bool> {
    let is_silent = |since, limit| now.duration_since(since).is_ok_and(|silence| silence > limit);
    // A folder is made after its claim, so without one the owner may be just about to write its line.
    if !folder.exists() {
        let created = fs::metadata(lock_path(folder))?.modified()?;
        return Ok(is_silent(created, SILENCE_OF_ANOTHER_NODE));
    }
    let file = LockFile::open(&lock_path(folder), false)?;
    let limit = match file.holder()? {
        Holder::Nobody => return Ok(true),
        Holder::Alive(_) | Holder::Exiting(_) | Holder::OutOfSightWithLock(_) => return Ok(false),
        Holder::OutOfSight(owner) if file.would_see_lock_of(&owner) => LEASE,
        Holder::OutOfSight(_) => SILENCE_OF_ANOTHER_NODE,
    };
    Ok(is_silent(file.last_heartbeat()?, limit))
}

/// The lock goes last, so that whatever cannot be removed now is tried again by the next process.
fn remove(folder: &Path) {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, folder = %folder.display(), "cannot remove a scratch folder");
        }
        _ => _ = fs::remove_file(lock_path(folder)),
    }
}
