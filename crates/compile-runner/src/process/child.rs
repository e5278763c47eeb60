//! One running process group.

use std::io::{self, ErrorKind};
use std::iter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::capture::Capture;
use super::{Output, Scope, Supervisor, watch};
use crate::sys::{Lifeline, exit_notifier};
use crate::{Error, Result};

/// How often to look for an exit on systems that do not announce one.
const TICK: Duration = Duration::from_millis(2);
/// How long killed processes get to close their output. One that left the group never does.
const GRACE: Duration = Duration::from_millis(250);

/// A process that a [`Supervisor`] started. Dropping it kills its group and reaps it.
///
/// Its output is read, and its timeout enforced, by [`wait`](Self::wait).
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    command: String,
    scope: Scope,
    timeout: Duration,
    /// On the scope's clock.
    deadline: Duration,
    stdout: Capture,
    stderr: Capture,
    exit: Option<OwnedFd>,
    /// `None` once the process is reaped.
    lifeline: Option<Lifeline>,
}

/// Why [`Child::wait_for`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Readable,
    Exited,
    TimedOut,
}

impl Child {
    pub(super) fn spawn(supervisor: &Supervisor, command: &mut Command) -> Result<Self> {
        let Supervisor { timeout, output_limit, ref scope } = *supervisor;
        if scope.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let lifeline = Lifeline::new().map_err(|error| Error::io("make a pipe", error))?;
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(|error| spawn_error(command, error))?;
        let pid = Pid::from_child(&process);
        let attached = lifeline.attach(pid);
        scope.register(pid);
        let child = Self {
            command: quoted(command),
            scope: scope.clone(),
            timeout,
            deadline: scope.now().saturating_add(timeout),
            stdout: Capture::new(process.stdout.take(), output_limit),
            stderr: Capture::new(process.stderr.take(), output_limit),
            exit: exit_notifier(pid),
            lifeline: Some(lifeline),
            process,
        };
        attached.map_err(|error| child_error("tie a child to this process", error))?;
        tracing::debug!(pid = child.id(), command = child.command, "started");
        Ok(child)
    }

    /// The id of the process, and of its group.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits for the process to exit, then kills whatever it left running in its group.
    ///
    /// # Errors
    ///
    /// [`Error::Exit`], [`Error::Signal`], [`Error::Timeout`] or [`Error::Cancelled`].
    pub fn wait(mut self) -> Result<Output> {
        let wake = self.wait_for(None)?;
        let (status, cancelled) = self.reap().map_err(wait_error)?;
        if status.success() {
            return Ok(Output {
                stdout: self.stdout.take(),
                stderr: self.stderr.take(),
                stdout_dropped: self.stdout.dropped,
                stderr_dropped: self.stderr.dropped,
            });
        }
        let (command, stderr) = (std::mem::take(&mut self.command), self.stderr.excerpt());
        Err(match status.code() {
            _ if cancelled => Error::Cancelled,
            _ if wake == Wake::TimedOut => {
                Error::Timeout { command, timeout: self.timeout, stderr }
            }
            Some(status) => Error::Exit { command, status, stderr },
            None => Error::Signal { command, signal: status.signal().unwrap_or(0), stderr },
        })
    }

    /// Captures output until the process exits, its time is up, or `fd` can be read.
    ///
    /// An exit comes first, so that a descendant that keeps `fd` busy cannot hide it.
    pub(crate) fn wait_for(&mut self, fd: Option<BorrowedFd<'_>>) -> Result<Wake> {
        loop {
            if watch::fired() {
                return Err(Error::Cancelled);
            }
            let Some(left) = self.scope.time_until(self.deadline) else {
                return Ok(if self.has_exited()? { Wake::Exited } else { Wake::TimedOut });
            };
            let announced = self.exit.is_some();
            let patience = if announced { watch::nap(left) } else { TICK };
            let (exited, readable) = self.pump(fd, patience).map_err(wait_error)?;
            if exited || (!announced && self.has_exited()?) {
                return Ok(Wake::Exited);
            }
            if readable {
                return Ok(Wake::Readable);
            }
        }
    }

    /// Leaves the process a zombie, which keeps its group's id reserved.
    fn has_exited(&self) -> Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.process)), options);
        // macOS also reports a stopped child here, whatever the options.
        Ok(status.map_err(wait_error)?.is_some_and(|status| !status.stopped()))
    }

    /// Polls once and reads any output. Tells whether an exit was announced, and `fd` is ready.
    fn pump(&mut self, fd: Option<BorrowedFd<'_>>, patience: Duration) -> io::Result<(bool, bool)> {
        let exit = self.exit.as_ref().map(OwnedFd::as_fd);
        let [stdout, stderr, exited, readable] =
            ready([self.stdout.fd(), self.stderr.fd(), exit, fd], patience)?;
        if stdout {
            self.stdout.read();
        }
        if stderr {
            self.stderr.read();
        }
        Ok((exited, readable))
    }

    /// Ends the group. Returns how its leader ended, and whether it was cancelled.
    fn reap(&mut self) -> io::Result<(ExitStatus, bool)> {
        let cancelled = self.scope.remove(Pid::from_child(&self.process));
        (self.lifeline, self.exit) = (None, None);
        // The leader may have moved to another group. A failure here shows in `wait`.
        let _ = self.process.kill();
        let status = self.process.wait()?;
        // A signal takes a moment to act. Once the pipes close, no member is left to write files.
        let start = Instant::now();
        while self.stdout.fd().or(self.stderr.fd()).is_some() {
            let left = GRACE.saturating_sub(start.elapsed());
            self.pump(None, left)?;
            if left.is_zero() {
                break;
            }
        }
        Ok((status, cancelled))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.lifeline.is_some()
            && let Err(error) = self.reap()
        {
            tracing::warn!(%error, command = self.command, "cannot reap a child");
        }
    }
}

/// Which of `fds` can be read without blocking, after waiting up to `patience` for one.
fn ready<const N: usize>(
    fds: [Option<BorrowedFd<'_>>; N],
    patience: Duration,
) -> io::Result<[bool; N]> {
    let mut polled: Vec<_> =
        fds.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
    match poll(&mut polled, Some(&patience)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut events = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(fds.map(|fd| fd.is_some() && events.next() == Some(true)))
}

fn quoted(command: &Command) -> String {
    let words = iter::once(command.get_program()).chain(command.get_args());
    let quote = |word: std::borrow::Cow<'_, str>| {
        // `shell_words` would quote every `-flag=value`.
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_=+./,:@".contains(c);
        let is_plain = !word.is_empty() && word.chars().all(plain);
        if is_plain { word.into_owned() } else { shell_words::quote(&word).into_owned() }
    };
    words.map(|word| quote(word.to_string_lossy())).collect::<Vec<_>>().join(" ")
}

fn spawn_error(command: &Command, error: io::Error) -> Error {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.get_current_dir() {
        // The system gives a missing directory and a missing program the same code.
        Some(directory) if !directory.is_dir() => {
            Error::io(format!("start `{program}` in {}", directory.display()), error)
        }
        _ if error.kind() == ErrorKind::NotFound => Error::MissingProgram { program },
        _ => Error::io(format!("start `{program}`"), error),
    }
}

fn wait_error(error: impl Into<io::Error>) -> Error {
    child_error("wait for a child", error.into())
}

/// A child stays until it is reaped here. So if the system does not know it, something else has reaped it.
fn child_error(action: &str, error: io::Error) -> Error {
    if !matches!(Errno::from_io_error(&error), Some(Errno::CHILD | Errno::SRCH)) {
        return Error::io(action, error);
    }
    let action = "get a child's exit status, because SIGCHLD is ignored or other code has reaped it \
                  (set SIGCHLD back to SIG_DFL in this process, and wait for no child but your own)";
    Error::io(action, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exits_and_timeouts_are_seen_on_systems_that_do_not_announce_an_exit() {
        let run = |timeout, script| {
            let supervisor = Supervisor::new().timeout(Duration::from_millis(timeout));
            let mut child = supervisor.spawn(Command::new("sh").args(["-c", script])).unwrap();
            child.exit = None;
            child.wait()
        };
        assert_eq!(run(30_000, "sleep 60 & echo done").unwrap().stdout, b"done\n");
        assert!(matches!(run(30_000, "exit 3"), Err(Error::Exit { status: 3, .. })));
        assert!(matches!(run(30, "sleep 60"), Err(Error::Timeout { .. })));
    }
}
