//! Temporary directories, named so that those of a killed process can be found and removed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tempfile::TempDir;

use crate::{Error, Result};

/// A new directory under `parent`, by its absolute path, that is removed on drop.
pub(crate) fn directory(parent: &Path) -> Result<TempDir> {
    let table = process_table().unwrap_or_default();
    let prefix = format!("stepwell-{table}-{}-", process::id());
    let made = tempfile::Builder::new().prefix(&prefix).tempdir_in(parent);
    made.map_err(|error| Error::file("make a temporary directory in", parent, error))
}

/// Removes what dead processes have left in the system's temporary directory.
pub(crate) fn remove_abandoned() {
    let Some(table) = process_table() else { return };
    let prefix = format!("stepwell-{table}-");
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        let owner = entry.file_name().to_str().and_then(|name| {
            let pid: u32 = name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok()?;
            Pid::from_raw(pid.try_into().ok()?)
        });
        if owner.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            // Another process may be at it too, or the directory may be another user's.
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Names the kernel and the container in which this process's id means something. Other nodes and
/// containers may share the temporary directory. Only Linux tells.
fn process_table() -> Option<String> {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    let mut hasher = DefaultHasher::new();
    (boot, fs::read_link("/proc/self/ns/pid").ok()?).hash(&mut hasher);
    Some(format!("{:016x}", hasher.finish()))
}
