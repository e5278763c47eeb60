//! One owner for a directory, also where file locks are missing or seen on one node only.
//!
//! The owner locks a file, writes a line in it that says who it is, and writes that line again every
//! second. Another process takes the first of these answers that applies:
//!
//! 1. The lock is refused: the owner is alive.
//! 2. The file is empty: there is no owner.
//! 3. The owner is in our own table of processes: it is alive if it still has the file open.
//! 4. The owner is out of sight, on another node or in another container. Only the time for which
//!    the file has been silent tells, and the caller decides how long is long enough.
//!
//! Say that `flock` is local to each node, and a job runs on node A. A job on node B gets the lock,
//! finds A's line, cannot look A's process up, and sees the file change a second later: A is alive.
//! Had A been killed, the file would have stayed silent.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};
use std::{fmt, process};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;

/// How often an owner writes its line again.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// An owner that has been silent for this long is dead or suspended.
pub(crate) const LEASE: Duration = Duration::from_secs(10);

/// Stands in an owner's line for what its system does not tell.
const UNKNOWN: &str = "?";

/// A claim's file, open, and locked if the file system and the present owner allow it.
pub(crate) struct LockFile {
    path: PathBuf,
    file: Mutex<File>,
    lock: Lock,
}

#[derive(Clone, Copy, PartialEq)]
enum Lock {
    Taken,
    Refused,
    Unsupported,
}

/// Who has a claim.
pub(crate) enum Holder {
    Nobody,
    /// The owner is missing if it has not said who it is.
    Alive(Option<Owner>),
    /// Alive or dead: only its silence can tell.
    OutOfSight(Owner),
}

impl LockFile {
    /// Opens it for writing, without which NFS gives no exclusive lock.
    pub(crate) fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(create).open(path)?;
        let lock = match file.try_lock() {
            Ok(()) => Lock::Taken,
            Err(TryLockError::WouldBlock) => Lock::Refused,
            Err(TryLockError::Error(error)) => {
                tracing::debug!(%error, path = %path.display(), "the file system has no locks");
                Lock::Unsupported
            }
        };
        Ok(Self { path: path.to_owned(), file: Mutex::new(file), lock })
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.lock == Lock::Taken
    }

    pub(crate) fn holder(&self) -> io::Result<Holder> {
        if self.lock == Lock::Refused {
            // Where locks are mandatory, the file cannot even be read.
            return Ok(Holder::Alive(self.read().ok().and_then(|line| Owner::parse(&line))));
        }
        let Some(owner) = Owner::parse(&self.read()?) else { return Ok(Holder::Nobody) };
        Ok(match owner.has_open(&self.file.lock()) {
            Some(true) => Holder::Alive(Some(owner)),
            Some(false) => Holder::Nobody,
            None => Holder::OutOfSight(owner),
        })
    }

    /// When the owner last wrote its line, by the file system's clock.
    pub(crate) fn last_heartbeat(&self) -> io::Result<SystemTime> {
        self.meet_other_nodes();
        self.file.lock().metadata()?.modified()
    }

    /// Makes this process the owner, whoever was before.
    pub(crate) fn claim(self) -> io::Result<Claim> {
        let owner = Owner::this_process(&self.file.lock());
        let (file, line) = (Arc::new(self), owner.line());
        // With no table of processes to tell a restart from a rival, a lock that works is believed.
        if file.is_locked() && owner.boot == UNKNOWN {
            return Ok(Claim { file, heartbeat: None });
        }
        if let Err(error) = file.write(&line) {
            if !file.is_locked() {
                return Err(error);
            }
            // A full disk must not keep out the one process that can make room.
            tracing::warn!(%error, path = %file.path.display(), "only the lock marks the owner");
            _ = file.write("");
            return Ok(Claim { file, heartbeat: None });
        }
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let (own_file, own_line) = (file.clone(), line.clone());
        let thread = thread::Builder::new().name("stepwell-claim".into()).spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                own_file.replace(&own_line, &own_line);
            }
        })?;
        Ok(Claim { file, heartbeat: Some(Heartbeat { line, stop, thread }) })
    }

    /// NFS fetches a file's changes when it is opened, and sends ours when it is closed.
    fn meet_other_nodes(&self) {
        _ = File::options().write(true).open(&self.path);
    }

    fn read(&self) -> io::Result<String> {
        self.meet_other_nodes();
        let (mut file, mut bytes) = (self.file.lock(), Vec::new());
        file.rewind()?;
        Read::take(&*file, 1024).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The file is cut afterwards and not before, so that nobody finds it empty meanwhile.
    fn write(&self, line: &str) -> io::Result<()> {
        let mut file = self.file.lock();
        file.rewind()?;
        file.write_all(line.as_bytes())?;
        file.set_len(line.len() as u64)?;
        self.meet_other_nodes();
        Ok(())
    }

    /// Writes `new`, unless another owner has taken the place of `ours`.
    fn replace(&self, ours: &str, new: &str) {
        if self.read().is_ok_and(|line| line == ours) {
            _ = self.write(new);
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // Closing the file is not enough while a child process that was just forked still shares it.
        if self.is_locked() {
            _ = self.file.get_mut().unlock();
        }
    }
}

/// This process's ownership, until it is dropped.
pub(crate) struct Claim {
    file: Arc<LockFile>,
    heartbeat: Option<Heartbeat>,
}

struct Heartbeat {
    line: String,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Claim {
    /// False once another process has taken this one for dead, as it may while this one is suspended.
    pub(crate) fn is_held(&self) -> io::Result<bool> {
        self.heartbeat.as_ref().map_or(Ok(true), |own| Ok(self.file.read()? == own.line))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(Heartbeat { line, stop, thread }) = self.heartbeat.take() {
            drop(stop);
            _ = thread.join();
            self.file.replace(&line, "");
        }
    }
}

/// What the line in a claim's file says. `docs/formats.md` specifies it.
pub(crate) struct Owner {
    host: String,
    boot: String,
    pid_namespace: String,
    pid: String,
    /// The number under which the process has the file open.
    descriptor: String,
    /// Random, so that no two claims have the same line.
    token: String,
}

impl Owner {
    fn this_process(file: &File) -> Self {
        let word = |text: io::Result<String>| {
            text.unwrap_or_default().split_whitespace().next().unwrap_or(UNKNOWN).to_owned()
        };
        let pid_namespace = fs::read_link("/proc/self/ns/pid");
        Self {
            host: word(fs::read_to_string("/proc/sys/kernel/hostname")),
            boot: word(fs::read_to_string("/proc/sys/kernel/random/boot_id")),
            pid_namespace: word(pid_namespace.map(|link| link.display().to_string())),
            pid: process::id().to_string(),
            descriptor: system::descriptor(file),
            token: random_tag(),
        }
    }

    fn line(&self) -> String {
        let Self { host, boot, pid_namespace, pid, descriptor, token } = self;
        format!("{host} {boot} {pid_namespace} {pid} {descriptor} {token}\n")
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace().map(str::to_owned);
        Some(Self {
            host: words.next()?,
            boot: words.next()?,
            pid_namespace: words.next()?,
            pid: words.next()?,
            descriptor: words.next()?,
            token: words.next()?,
        })
    }

    /// Whether it ran on this machine, in any container or before a reboot. Its lock, if it still
    /// had one, would then be seen here.
    pub(crate) fn ran_beside(&self, file: &LockFile) -> bool {
        let us = Self::this_process(&file.file.lock());
        is_same(&self.boot, &us.boot) || is_same(&self.host, &us.host)
    }

    /// Whether it has `file` open, if that can be looked up. This is a better question than whether
    /// its pid exists: the answer is no for a reused pid, after an `exec`, and for a copy of the file.
    fn has_open(&self, file: &File) -> Option<bool> {
        let us = Self::this_process(file);
        if !(is_same(&self.boot, &us.boot) && is_same(&self.pid_namespace, &us.pid_namespace)) {
            return None;
        }
        if self.pid == us.pid && self.descriptor == us.descriptor {
            return Some(false);
        }
        let (pid, descriptor): (u32, u32) = (self.pid.parse().ok()?, self.descriptor.parse().ok()?);
        match fs::metadata(format!("/proc/{pid}/fd/{descriptor}")) {
            Ok(theirs) => system::is_same_file(&theirs, &file.metadata().ok()?),
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(false),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.pid, self.host)
    }
}

fn is_same(theirs: &str, ours: &str) -> bool {
    theirs == ours && ours != UNKNOWN
}

/// 16 hexadecimal digits that no other call, anywhere, has given.
pub(crate) fn random_tag() -> String {
    // A forked child has its parent's keys.
    format!("{:016x}", RandomState::new().hash_one((process::id(), SystemTime::now())))
}

#[cfg(unix)]
mod system {
    use std::fs::{File, Metadata};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    pub(super) fn descriptor(file: &File) -> String {
        file.as_raw_fd().to_string()
    }

    pub(super) fn is_same_file(a: &Metadata, b: &Metadata) -> Option<bool> {
        Some((a.dev(), a.ino()) == (b.dev(), b.ino()))
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::{File, Metadata};

    pub(super) fn descriptor(_: &File) -> String {
        super::UNKNOWN.to_owned()
    }

    pub(super) fn is_same_file(_: &Metadata, _: &Metadata) -> Option<bool> {
        None
    }
}
