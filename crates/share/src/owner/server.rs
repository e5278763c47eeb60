//! Starting and stopping.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use stepwell_replay::Replay;
use stepwell_streams::{Interrupt, ScratchFolder};

use super::intake::Intakes;
use super::session::Session;
use crate::address;
use crate::error::{Error, Result};
use crate::link::Link;

/// Lets this user's other processes use a replay, until it is dropped.
///
/// The replay itself is unchanged: this process goes on adding to it, sampling it and saving it.
/// Dropping the server takes in the steps that writers have published, closes those writers, and makes
/// every client's call fail with [`ErrorKind::Disconnected`](crate::ErrorKind::Disconnected).
pub struct Server {
    hub: Arc<Hub>,
    /// `None` only while it is dropped.
    thread: Option<JoinHandle<()>>,
    folder: ScratchFolder,
}

/// What the server's threads have in common.
struct Hub {
    replay: Replay,
    intakes: Intakes,
    /// Ends their waits for the replay.
    interrupt: Interrupt,
    /// Ends their waits for sockets, by becoming readable.
    stop: Arc<OwnedFd>,
}

impl Server {
    /// Shares `replay`, through a new private folder in the system's temporary directory.
    pub fn start(replay: &Replay) -> Result<Self> {
        Self::start_in(replay, std::env::temp_dir())
    }

    /// Like [`start`](Self::start), with the folder in `directory`. Use it when the processes have
    /// different temporary directories, as containers do.
    pub fn start_in(replay: &Replay, directory: impl AsRef<Path>) -> Result<Self> {
        let (folder, listener) = address::listen(directory.as_ref())?;
        let stop = eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::io("make an event"))?;
        let (replay, intakes, interrupt) = (replay.clone(), Intakes::default(), Interrupt::new());
        let hub = Arc::new(Hub { replay, intakes, interrupt, stop: Arc::new(stop) });
        let own_hub = hub.clone();
        let thread = thread::Builder::new().name("stepwell-share".into());
        let thread = thread.spawn(move || own_hub.accept_until_stopped(&listener));
        Ok(Self { hub, thread: Some(thread.map_err(Error::io("start a thread"))?), folder })
    }

    /// What to give to [`Client::connect`](crate::Client::connect): the private folder, as an absolute path.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Takes in the steps of every add that has returned in any process, which otherwise takes up to
    /// 3 ms. It leaves those that would have to wait for a [save](stepwell_replay::Builder::save_buffer).
    ///
    /// Call it before you save or close the replay, if actors have told you what they have added.
    pub fn flush(&self) {
        self.hub.intakes.flush();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.hub.interrupt.raise();
        _ = rustix::io::write(&self.hub.stop, &1u64.to_ne_bytes());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.path()).finish()
    }
}

impl Hub {
    /// Returns once all sessions have ended.
    fn accept_until_stopped(&self, listener: &UnixListener) {
        thread::scope(|sessions| {
            while !self.interrupt.is_raised() {
                let started = self.accept(listener).and_then(|socket| {
                    let thread = thread::Builder::new().name("stepwell-client".into());
                    socket
                        .map(|socket| thread.spawn_scoped(sessions, || self.serve(socket)))
                        .transpose()
                });
                if let Err(error) = started {
                    // It is short of descriptors or threads, which may pass.
                    tracing::error!(%error, "cannot accept a client of the shared replay");
                    thread::sleep(Duration::from_millis(100));
                }
            }
            // A forked child may keep the listener open, and nobody must be left waiting in its queue.
            _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
            while listener.accept().is_ok() {}
        });
    }

    fn accept(&self, listener: &UnixListener) -> io::Result<Option<UnixStream>> {
        let mut watched =
            [PollFd::new(listener, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        match listener.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            accepted => accepted.map(|(socket, _)| Some(socket)),
        }
    }

    fn serve(&self, socket: UnixStream) {
        let served = self.interrupt.scope(|| {
            let mut link = Link::to_client(socket, self.stop.clone())?;
            Session::new(&self.replay, &self.intakes).serve(&mut link, &self.interrupt)
        });
        tracing::debug!(reason = ?served.err(), "a client of the shared replay has gone");
    }
}
