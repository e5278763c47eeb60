//! Making one call of the owner.
//!
//! 1. Send the request, with as much of the time that is left as one request may wait.
//! 2. Wait for the reply. If it says that the wait was not enough, and the call may still wait, go to 1.
//!
//! So a call that times out or is interrupted has changed nothing, as long as the owner replies. One
//! that is suspended does not. A call that may wait no longer then gives up after [`PATIENCE`], and leaves
//! its request *unanswered*. The next call waits for that reply first. If it is the same call again, it
//! takes the reply for its own, so trying again never adds a step twice.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use stepwell_streams::Interrupt;

use crate::address;
use crate::error::{Error, ErrorKind, Result};
use crate::link::Link;
use crate::protocol::{LONGEST_WAIT, Request, decode, encode, push_wait, split_wait};

/// How long a reply may take, even for a call that may not wait at all.
const PATIENCE: Duration = Duration::from_secs(1);

/// When a call stops waiting: at its timeout, or when the thread's interrupt is raised.
pub(super) struct Deadline {
    end: Option<Instant>,
    interrupt: Option<Interrupt>,
}

impl Deadline {
    pub(super) fn after(timeout: Option<Duration>) -> Self {
        let end = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { end, interrupt: Interrupt::current() }
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_raised)
    }

    fn time_left(&self) -> Duration {
        match self.end {
            _ if self.is_interrupted() => Duration::ZERO,
            Some(end) => end.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    /// After a wait has ended with `timeout`: the call's error, unless it may wait again.
    fn check(&self, timeout: impl FnOnce() -> Error) -> Result<()> {
        match self.time_left() {
            _ if self.is_interrupted() => Err(stepwell_replay::Error::Interrupted.into()),
            Duration::ZERO => Err(timeout()),
            _ => Ok(()),
        }
    }
}

pub(super) struct Connection {
    link: Link,
    /// When the last request was sent.
    asked_at: Instant,
    is_unanswered: bool,
}

impl Connection {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let link = Link::to_owner(address::connect(folder)?)?;
        Ok(Self { link, asked_at: Instant::now(), is_unanswered: false })
    }

    pub(super) fn asked_at(&self) -> Instant {
        self.asked_at
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.is_unanswered
    }

    pub(super) fn is_of_this_process(&self) -> bool {
        self.link.is_of_this_process()
    }

    /// The files that came with the last reply.
    pub(super) fn take_files(&mut self) -> Vec<OwnedFd> {
        self.link.take_files()
    }

    pub(super) fn call<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        deadline: &Deadline,
    ) -> Result<T> {
        if !self.is_of_this_process() {
            let message = "this belongs to the process that made it: make a new one after a fork";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut message = encode(request)?;
        if self.is_unanswered && split_wait(self.link.posted()).0 != message {
            self.wait_for_reply(deadline)?;
        }
        loop {
            if !self.is_unanswered {
                push_wait(&mut message, deadline.time_left());
                self.link.post(message, Vec::new())?;
                (self.asked_at, self.is_unanswered) = (Instant::now(), true);
            }
            self.wait_for_reply(deadline)?;
            message = self.link.take_posted();
            message.pop();
            match decode::<Result<T>>(self.link.received())? {
                Err(error) if error.kind() == ErrorKind::Timeout && error.added() == 0 => {
                    deadline.check(|| error)?;
                }
                result => return result,
            }
        }
    }

    /// Adds many steps, also if the owner's time runs out in the middle of them. `request` makes the
    /// request for the steps from a given one on.
    pub(super) fn add_many(
        &mut self,
        request: impl Fn(usize) -> Result<Request>,
        deadline: &Deadline,
    ) -> Result<()> {
        let mut added = 0;
        loop {
            let Err(error) = self.call::<()>(&request(added)?, deadline) else { return Ok(()) };
            added += error.added();
            let may_go_on = match error.kind() {
                ErrorKind::Timeout => deadline.check(|| error),
                _ => Err(error),
            };
            may_go_on.map_err(|error| error.with_added(added))?;
        }
    }

    /// Has the owner close the writer now, so that its steps are in and its name is free. If that
    /// fails, the owner closes it when the socket ends.
    pub(super) fn close(&mut self) {
        _ = self.call::<()>(&Request::Close, &Deadline::after(Some(Duration::ZERO)));
    }

    fn wait_for_reply(&mut self, deadline: &Deadline) -> Result<()> {
        while !self.link.exchange(Some(2 * LONGEST_WAIT))? {
            if self.asked_at.elapsed() > PATIENCE {
                let message =
                    "timed out while waiting for the replay's owner, which does not answer";
                deadline.check(|| Error::new(ErrorKind::Timeout, message))?;
            }
        }
        self.is_unanswered = false;
        Ok(())
    }
}
