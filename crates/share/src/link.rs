//! Messages over a Unix socket, each a length as a little-endian `u32` and then that many bytes.
//!
//! The two ends take turns. Either may stop waiting in the middle of a message and go on later.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::error::{Error, ErrorKind, Result};
use crate::process::admit_peer;

/// The most files that go with one message.
pub(crate) const MOST_FILES: usize = 64;
const HEADER_BYTES: usize = size_of::<u32>();
const FIRST_BUFFER_BYTES: usize = 16 << 10;
/// A larger buffer is given back after its message.
const KEPT_BUFFER_BYTES: usize = 32 << 20;

type FileSpace = [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(MOST_FILES))];
const FILE_SPACE: FileSpace = [MaybeUninit::uninit(); _];

/// One end of a connection.
pub(crate) struct Link {
    socket: UnixStream,
    /// Each becomes readable when there is no more use in waiting.
    endings: Vec<Arc<OwnedFd>>,
    process: u32,
    outgoing: Outgoing,
    incoming: Incoming,
}

#[derive(Default)]
struct Outgoing {
    body: Vec<u8>,
    files: Vec<OwnedFd>,
    /// Of the header and the body together.
    bytes_left: usize,
}

#[derive(Default)]
struct Incoming {
    buffer: Vec<u8>,
    filled: usize,
    /// The bytes at the start that were handed out as the last message.
    handed_out: usize,
    /// `None` at the owner's end, for which the kernel discards any.
    files: Option<Vec<OwnedFd>>,
}

impl Link {
    pub(crate) fn to_owner(socket: UnixStream) -> Result<Self> {
        Self::new(socket, None, Some(Vec::new()))
    }

    /// Its waits end when `stop` becomes readable.
    pub(crate) fn to_client(socket: UnixStream, stop: Arc<OwnedFd>) -> Result<Self> {
        Self::new(socket, Some(stop), None)
    }

    fn new(
        socket: UnixStream,
        stop: Option<Arc<OwnedFd>>,
        files: Option<Vec<OwnedFd>>,
    ) -> Result<Self> {
        let endings = admit_peer(&socket)?.map(Arc::new).into_iter().chain(stop).collect();
        let incoming = Incoming { files, ..Incoming::default() };
        let process = std::process::id();
        Ok(Self { socket, endings, process, outgoing: Outgoing::default(), incoming })
    }

    /// False in a forked child, where the socket is still the parent's.
    pub(crate) fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// Makes this the message that [`exchange`](Self::exchange) sends.
    pub(crate) fn post(&mut self, body: Vec<u8>, files: Vec<OwnedFd>) -> Result<()> {
        if u32::try_from(body.len()).is_err() {
            let message =
                format_args!("expected under 4 GiB in one call, got {} bytes", body.len());
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.outgoing = Outgoing { bytes_left: HEADER_BYTES + body.len(), body, files };
        Ok(())
    }

    /// The message that was posted last.
    pub(crate) fn posted(&self) -> &[u8] {
        &self.outgoing.body
    }

    /// Gives back that message, once it has been answered.
    pub(crate) fn take_posted(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.outgoing).body
    }

    /// Sends what is left of the posted message, and waits for one from the other end. Returns
    /// whether that has come.
    pub(crate) fn exchange(&mut self, timeout: Option<Duration>) -> Result<bool> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        self.incoming.discard_handed_out();
        while self.outgoing.bytes_left > 0 {
            if !self.outgoing.send(&self.socket)? && !self.wait(PollFlags::OUT, deadline)? {
                return Ok(false);
            }
        }
        while self.incoming.filled < self.incoming.bytes_needed() {
            if !self.wait(PollFlags::IN, deadline)? {
                return Ok(false);
            }
            self.incoming.receive(&self.socket)?;
        }
        self.incoming.handed_out = self.incoming.bytes_needed();
        Ok(true)
    }

    /// The message that has just come.
    pub(crate) fn received(&self) -> &[u8] {
        &self.incoming.buffer[HEADER_BYTES..self.incoming.handed_out]
    }

    /// The files that came with it.
    pub(crate) fn take_files(&mut self) -> Vec<OwnedFd> {
        self.incoming.files.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Returns whether the socket became ready in time.
    fn wait(&self, event: PollFlags, deadline: Option<Instant>) -> Result<bool> {
        let mut watched = vec![PollFd::new(&self.socket, event)];
        watched.extend(self.endings.iter().map(|ending| PollFd::new(ending, PollFlags::IN)));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            return match poll(&mut watched, left.as_ref()) {
                Err(Errno::INTR) => continue,
                Err(error) => Err(failure(error)),
                Ok(0) => Ok(false),
                Ok(_) if watched[0].revents().is_empty() => Err(Error::disconnected()),
                Ok(_) => Ok(true),
            };
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Closing tells the other end nothing while a forked child holds the socket too.
        if self.is_of_this_process() {
            _ = self.socket.shutdown(Shutdown::Both);
        }
    }
}

impl Outgoing {
    /// Returns whether the socket had room for any of it.
    fn send(&mut self, socket: &UnixStream) -> Result<bool> {
        let header = (self.body.len() as u32).to_le_bytes();
        let mut parts = [IoSlice::new(&header), IoSlice::new(&self.body)];
        let mut parts = &mut parts[..];
        IoSlice::advance_slices(&mut parts, HEADER_BYTES + self.body.len() - self.bytes_left);

        let (files, mut space) = (Vec::from_iter(self.files.iter().map(AsFd::as_fd)), FILE_SPACE);
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            assert!(control.push(SendAncillaryMessage::ScmRights(&files)), "there are few enough");
        }
        match sendmsg(socket, parts, &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(sent) => self.bytes_left -= sent,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Err(error) => return Err(failure(error)),
        }
        self.files.clear();
        Ok(true)
    }
}

impl Incoming {
    /// The bytes of the first message with its header, as far as they are known.
    fn bytes_needed(&self) -> usize {
        let body =
            self.buffer[..self.filled].first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
        HEADER_BYTES.saturating_add(body as usize)
    }

    fn discard_handed_out(&mut self) {
        let done = std::mem::take(&mut self.handed_out);
        if done == 0 {
            return;
        }
        self.buffer.copy_within(done..self.filled, 0);
        self.filled -= done;
        self.files.iter_mut().for_each(Vec::clear);
        if self.filled == 0 && self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
    }

    fn receive(&mut self, socket: &UnixStream) -> Result<()> {
        if self.filled == self.buffer.len() {
            // It grows with the bytes that come, and not with the length that they claim.
            let len = self.bytes_needed().min(2 * self.filled).max(FIRST_BUFFER_BYTES);
            let reserved = self.buffer.try_reserve_exact(len - self.filled);
            reserved.map_err(|_| Error::out_of_memory(len))?;
            self.buffer.resize(len, 0);
        }
        let mut space = FILE_SPACE;
        let mut control =
            RecvAncillaryBuffer::new(if self.files.is_some() { &mut space } else { &mut [] });
        let mut room = [IoSliceMut::new(&mut self.buffer[self.filled..])];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        match recvmsg(socket, &mut room, &mut control, flags).map(|message| message.bytes) {
            Ok(0) => return Err(Error::disconnected()),
            Ok(received) => self.filled += received,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(failure(error)),
        }
        for message in control.drain() {
            if let (RecvAncillaryMessage::ScmRights(new), Some(files)) = (message, &mut self.files)
            {
                files.extend(new);
            }
        }
        Ok(())
    }
}

fn failure(error: Errno) -> Error {
    match error {
        Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN => Error::disconnected(),
        _ => Error::io("use the socket between the processes")(error),
    }
}
