//! What the kernel tells of processes: who is at the other end of a socket, and whether this one has forked.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};

use crate::error::{Error, ErrorKind, Result};

/// Fails unless the process at the other end is of our own user. Returns a descriptor that becomes
/// readable when that process ends.
///
/// The socket alone does not show that, while a child that the process forked still holds it. There is
/// no descriptor for a process in another container, or before Linux 5.3.
pub(crate) fn admit_peer(socket: &UnixStream) -> Result<Option<OwnedFd>> {
    let peer = credentials(socket).map_err(Error::io("find out who is at the other end"))?;
    let user = geteuid().as_raw();
    if peer.uid != user {
        let message = format_args!("expected a process of user {user}, got one of {}", peer.uid);
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    match Pid::from_raw(peer.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        Some(Err(Errno::SRCH)) => Err(Error::disconnected()),
        ending => Ok(ending.and_then(Result::ok)),
    }
}

/// rustix has this call, but cannot express the process id of 0 that another container's process has.
fn credentials(socket: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `len` bytes to `peer`, for which any bytes are valid.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut peer).cast(), &raw mut len)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

/// A number that grows whenever this process forks.
pub(crate) fn forks() -> u64 {
    static FORKS: AtomicU64 = AtomicU64::new(0);
    static COUNTING: Once = Once::new();
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: the handler only changes an atomic. It runs before and after, so that no fork is
    // missed that is under way while the number is read.
    COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(Some(count), Some(count), None) });
    FORKS.load(Ordering::SeqCst)
}
