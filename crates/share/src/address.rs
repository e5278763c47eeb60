//! Where a shared replay is found: a socket in a folder that only its user can enter.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use stepwell_streams::ScratchFolder;

use crate::error::{Error, ErrorKind, Result};

/// Makes a new folder in `directory`, and listens there.
pub(crate) fn listen(directory: &Path) -> Result<(ScratchFolder, UnixListener)> {
    let listen = || {
        let folder = ScratchFolder::create(directory, "stepwell-share-")?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
        let listener = with_socket_path(folder.path(), UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        io::Result::Ok((folder, listener))
    };
    listen().map_err(Error::io(format_args!("share a replay in `{}`", directory.display())))
}

pub(crate) fn connect(folder: &Path) -> Result<UnixStream> {
    use io::ErrorKind::{ConnectionRefused, NotADirectory, NotFound};
    with_socket_path(folder, UnixStream::connect).map_err(|error| match error.kind() {
        NotFound | NotADirectory | ConnectionRefused => {
            let (path, reason) = (folder.display(), "its owner has ended or has stopped sharing");
            let message =
                format_args!("no replay is shared at `{path}`: {reason}, if one ever was");
            Error::new(ErrorKind::Disconnected, message)
        }
        _ => Error::io(format_args!("connect to `{}`", folder.display()))(error),
    })
}

/// A socket's path may have 107 bytes, and a scheduler's temporary directory alone can have more. So
/// it is named through a descriptor of its folder.
fn with_socket_path<T>(folder: &Path, call: fn(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder)?;
    call(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
}
