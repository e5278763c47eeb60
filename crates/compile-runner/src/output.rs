//! The directory in which a search leaves its results.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A directory for a search's results, which one run at a time may use. Each file in it is replaced
/// whole, so that a run can be killed at any moment.
///
/// ```
/// use stepwell_compile_runner::OutputDirectory;
///
/// let folder = tempfile::tempdir()?;
/// let output = OutputDirectory::open(folder.path())?;
/// output.write("best/flags.txt", "-Oz")?;
/// assert_eq!(std::fs::read_to_string(output.path("best/flags.txt"))?, "-Oz");
///
/// assert!(OutputDirectory::open(folder.path()).is_err());
/// drop(output);
/// assert!(OutputDirectory::open(folder.path()).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct OutputDirectory {
    directory: PathBuf,
    /// Keeps other runs out until this one ends.
    _lock: File,
}

impl OutputDirectory {
    /// Makes the directory if it is missing. Fails while another run has it open, unless its file
    /// system has no locks.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let unusable = |error| Error::file("write to", directory, error);
        fs::create_dir_all(directory).map_err(unusable)?;
        let lock = File::create(directory.join(".lock")).map_err(unusable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::invalid(format!("another run is using {}", directory.display())));
        }
        Ok(Self { directory: directory.canonicalize().map_err(unusable)?, _lock: lock })
    }

    /// The absolute path of `name` in this directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.join(name)
    }

    /// Replaces the file `name`, and makes the directories that lead to it.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(name);
        let replace = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.directory))?;
            let partial =
                tempfile::Builder::new().make_in(&self.directory, |at| File::create_new(at))?;
            fs::write(&partial, contents)?;
            Ok(partial.persist(&path).map(drop)?)
        };
        replace().map_err(|error| Error::file("write", &path, error))
    }
}
