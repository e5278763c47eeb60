//! One owner for a directory, also where file locks are missing or seen on one node only.
//!
//! The owner locks a file, writes a line in it that says who it is, and writes that line again every
//! second. Another process takes the first of these answers that applies:
//!
//! 1. The file is empty: there is no owner, unless the lock is refused.
//! 2. The owner is in our own table of processes: it is alive if it has the file open and has not
//!    been killed. One that has been keeps its files, and so its lock, until its memory is freed.
//! 3. The owner is out of sight, on another node or in another container. Only the time for which
//!    the file has been silent tells, and the caller decides how long is long enough. No silence is,
//!    for as long as the lock is refused.
//!
//! Say that `flock` is local to each node, and a job runs on node A. A job on node B gets the lock,
//! finds A's line, cannot look A's process up, and sees the file change a second later: A is alive.
//! Had A been killed, the file would have stayed silent.

mod owner;

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;

pub(crate) use self::owner::{Owner, is_tag, random_tag};

/// How often an owner writes its line again.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// An owner that has been silent for this long is dead or suspended.
pub(crate) const LEASE: Duration = Duration::from_secs(10);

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
    Alive(Owner),
    /// It has been killed or has ended, but it or a child that it forked has yet to close the file.
    Exiting(Owner),
    /// It has the lock, and may be alive or exiting. The owner is missing if it has not said who it is.
    OutOfSightWithLock(Option<Owner>),
    /// Alive or dead: only its silence can tell.
    OutOfSight(Owner),
}

impl LockFile {
    /// Opens it for writing, without which NFS gives no exclusive lock.
    pub(crate) fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(create).open(path)?;
        let mut file = Self { path: path.to_owned(), file: Mutex::new(file), lock: Lock::Refused };
        file.try_lock();
        Ok(file)
    }

    /// Asks for the lock, unless it has it or there is none to be had.
    pub(crate) fn try_lock(&mut self) {
        if self.lock != Lock::Refused {
            return;
        }
        self.lock = match self.file.get_mut().try_lock() {
            Ok(()) => Lock::Taken,
            Err(TryLockError::WouldBlock) => Lock::Refused,
            Err(TryLockError::Error(error)) => {
                let path = self.path.display();
                tracing::debug!(%error, %path, "the file system has no locks");
                Lock::Unsupported
            }
        };
    }

    /// Whether getting the lock shows that `owner` has lost it, even if locks are local to a node.
    pub(crate) fn would_see_lock_of(&self, owner: &Owner) -> bool {
        self.is_locked() && owner.shares_machine_with(&Owner::this_process(&self.file.lock()))
    }

    fn is_locked(&self) -> bool {
        self.lock == Lock::Taken
    }

    pub(crate) fn holder(&self) -> io::Result<Holder> {
        let is_refused = self.lock == Lock::Refused;
        // Where locks are mandatory, the file cannot even be read.
        let line = if is_refused { self.read().unwrap_or_default() } else { self.read()? };
        let Some(owner) = Owner::parse(&line) else {
            return Ok(if is_refused { Holder::OutOfSightWithLock(None) } else { Holder::Nobody });
        };
        Ok(match owner.has_open(&self.file.lock()) {
            Some(false) if !is_refused => Holder::Nobody,
            Some(true) if !owner.is_exiting() => Holder::Alive(owner),
            Some(_) => Holder::Exiting(owner),
            None if is_refused => Holder::OutOfSightWithLock(Some(owner)),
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
        if file.is_locked() && !owner.can_be_looked_up() {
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
