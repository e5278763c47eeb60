//! Becoming a directory's one writer.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::claim::{Claim, Holder, LEASE, LockFile, Owner};
use crate::{Error, Result, interrupt};

/// A silence this long is no disagreement between two nodes' clocks, and needs no watching.
const SURELY_SILENT: Duration = Duration::from_secs(5 * 60);

/// How long a killed writer may take to close its files. The kernel first frees its memory.
const LONGEST_EXIT: Duration = Duration::from_secs(30);

/// The same for one that writes no line, as off Linux. It is short, since a live one is waited for too.
const LONGEST_UNSEEN_EXIT: Duration = Duration::from_secs(1);

/// How often a writer that may be gone is looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// Claims `root`. A writer that is exiting is waited for, and one that is out of sight is watched
/// for a sign of life.
pub(super) fn claim(root: &Path) -> Result<Claim> {
    let path = root.join("lock");
    let mut file = LockFile::open(&path, true).map_err(Error::io("create", &path))?;
    let locked = |owner: Option<Owner>| Error::locked(root, owner.map(|owner| owner.to_string()));
    let first_heartbeat = file.last_heartbeat().map_err(Error::io("read", &path))?;
    let start = Instant::now();
    loop {
        // In this order, so that a writer that has just emptied the file does not count as alive.
        let heartbeat = file.last_heartbeat().map_err(Error::io("read", &path))?;
        let holder = file.holder().map_err(Error::io("read", &path))?;
        let (has_beaten, waited) = (heartbeat != first_heartbeat, start.elapsed());
        let is_silent = waited > LEASE || heartbeat.elapsed().is_ok_and(|age| age > SURELY_SILENT);
        match holder {
            Holder::Nobody => break,
            Holder::Alive(owner) => return Err(locked(Some(owner))),
            Holder::Exiting(owner) if waited > LONGEST_EXIT => return Err(locked(Some(owner))),
            Holder::OutOfSightWithLock(None) if waited > LONGEST_UNSEEN_EXIT => {
                return Err(locked(None));
            }
            Holder::OutOfSightWithLock(Some(owner)) if has_beaten || waited > LEASE => {
                return Err(locked(Some(owner)));
            }
            Holder::OutOfSight(owner) if has_beaten => return Err(locked(Some(owner))),
            Holder::OutOfSight(owner) if is_silent => {
                tracing::info!(%owner, "taking the checkpoints over from a writer that is silent");
                break;
            }
            Holder::Exiting(_) | Holder::OutOfSightWithLock(_) | Holder::OutOfSight(_) => {}
        }
        interrupt::receive(&crossbeam_channel::after(WATCH_INTERVAL))?;
        file.try_lock();
    }
    file.claim().map_err(Error::io("write", &path))
}
