//! Becoming a directory's one writer.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::claim::{Claim, Holder, LEASE, LockFile, Owner};
use crate::{Error, Result, interrupt};

/// A silence this long is no disagreement between two nodes' clocks, and needs no watching.
const SURELY_SILENT: Duration = Duration::from_secs(5 * 60);

/// How often a writer that is out of sight is looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// Claims `root`. A writer on another node is watched for a sign of life first.
pub(super) fn claim(root: &Path) -> Result<Claim> {
    let path = root.join("lock");
    let file = LockFile::open(&path, true).map_err(Error::io("create", &path))?;
    let locked = |owner: Option<Owner>| Error::locked(root, owner.map(|owner| owner.to_string()));
    let (start, mut first_heartbeat) = (Instant::now(), None);
    loop {
        let owner = match file.holder().map_err(Error::io("read", &path))? {
            Holder::Nobody => break,
            Holder::Alive(owner) => return Err(locked(owner)),
            Holder::OutOfSight(owner) => owner,
        };
        let heartbeat = file.last_heartbeat().map_err(Error::io("read", &path))?;
        if heartbeat != *first_heartbeat.get_or_insert(heartbeat) {
            return Err(locked(Some(owner)));
        }
        if start.elapsed() > LEASE || heartbeat.elapsed().is_ok_and(|age| age > SURELY_SILENT) {
            tracing::info!(%owner, "taking the checkpoints over from a writer that is silent");
            break;
        }
        interrupt::receive(&crossbeam_channel::after(WATCH_INTERVAL))?;
    }
    file.claim().map_err(Error::io("write", &path))
}
