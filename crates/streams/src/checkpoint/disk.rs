//! Every change that a save makes to the file system.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::manifest::data_path;
use crate::claim::Claim;
use crate::error::catch_panic;
use crate::{Error, Result};

/// What a save is about to do to a file: see [`before_io`](super::CheckpointsBuilder::before_io).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Create it.
    Create,
    /// Append to it.
    Write,
    /// Wait until it, or a directory's list of names, is on the disk.
    Sync,
    /// Give the new manifest this name, which commits the checkpoint.
    Rename,
    /// Make it a hard link to a part's own file. If that fails, the bytes are copied.
    Link,
    /// Remove it, since no checkpoint needs it. If that fails, the next save tries again.
    Remove,
}

pub(super) type Hook = Arc<dyn Fn(Operation, &Path) -> io::Result<()> + Send + Sync>;

pub(super) struct Disk {
    root: PathBuf,
    claim: Claim,
    /// Taken away when it panics.
    hook: Mutex<Option<Hook>>,
}

impl Disk {
    pub(super) fn new(root: PathBuf, claim: Claim, hook: Option<Hook>) -> Self {
        Self { root, claim, hook: Mutex::new(hook) }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn data(&self, name: &str) -> PathBuf {
        data_path(&self.root, name)
    }

    fn run<T>(
        &self,
        operation: Operation,
        path: &Path,
        work: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        let action = match operation {
            Operation::Create => "create",
            Operation::Write => "write",
            Operation::Sync => "sync",
            Operation::Rename => "rename a file to",
            Operation::Link => "link",
            Operation::Remove => "remove",
        };
        let hook = self.hook.lock().clone();
        if let Some(hook) = hook {
            let verdict = catch_panic(|| Ok(hook(operation, path)));
            verdict.inspect_err(|_| *self.hook.lock() = None)?.map_err(Error::io(action, path))?;
        }
        // A writer that was taken for dead must not touch the names of the one that took over.
        if matches!(operation, Operation::Create | Operation::Rename | Operation::Remove)
            && !self.claim.is_held().map_err(Error::io("read the lock of", &self.root))?
        {
            return Err(Error::locked(&self.root, None));
        }
        work().map_err(Error::io(action, path))
    }

    pub(super) fn create(&self, path: &Path) -> Result<File> {
        self.run(Operation::Create, path, || File::create(path))
    }

    pub(super) fn write(&self, mut file: &File, path: &Path, bytes: &[u8]) -> Result<()> {
        self.run(Operation::Write, path, || file.write_all(bytes))
    }

    pub(super) fn sync(&self, file: &File, path: &Path) -> Result<()> {
        self.run(Operation::Sync, path, || file.sync_all())
    }

    /// Syncs a file that someone else wrote. Windows allows that only to a writer.
    pub(super) fn sync_path(&self, path: &Path) -> Result<()> {
        self.run(Operation::Sync, path, || {
            File::options().read(true).write(cfg!(windows)).open(path)?.sync_all()
        })
    }

    /// Makes a directory's names durable, where that can be done. Windows cannot open a directory for
    /// it, and some FUSE, CIFS and VirtualBox mounts refuse.
    pub(super) fn sync_directory(&self, path: &Path) -> Result<()> {
        use io::ErrorKind::{InvalidInput, Unsupported};
        if cfg!(windows) {
            return Ok(());
        }
        match self.sync_path(path) {
            Err(Error::Io { error, .. }) if matches!(error.kind(), InvalidInput | Unsupported) => {
                tracing::debug!(%error, "the file system cannot sync a directory");
                Ok(())
            }
            result => result,
        }
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.run(Operation::Rename, to, || fs::rename(from, to))
    }

    pub(super) fn link(&self, original: &Path, link: &Path) -> Result<()> {
        self.run(Operation::Link, link, || fs::hard_link(original, link))
    }

    /// Whether the file is gone. A failure costs only space, so it is logged and no more.
    pub(super) fn remove(&self, path: &Path) -> bool {
        let removed = self.run(Operation::Remove, path, || match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        });
        removed
            .inspect_err(|error| tracing::warn!(%error, "an unused checkpoint file stays for now"))
            .is_ok()
    }
}

/// Syncs the directory that `path` is in, if that can be done. It is not ours, and may not even be readable.
pub(super) fn sync_parent(path: &Path) {
    let Some(parent) = path.parent() else { return };
    if let Err(error) = File::open(parent).and_then(|parent| parent.sync_all()) {
        tracing::debug!(%error, directory = %parent.display(), "cannot sync a directory");
    }
}
