//! Who has a claim, and whether that process can be seen to be alive.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;
use std::{fmt, io, process};

/// Stands in an owner's line for what its system does not tell.
const UNKNOWN: &str = "?";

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
    pub(super) fn this_process(file: &File) -> Self {
        let word = |text: io::Result<String>| {
            // Only Linux's `/proc` is about this process. Under Wine it is the host's.
            let text = text.ok().filter(|_| cfg!(target_os = "linux")).unwrap_or_default();
            text.split_whitespace().next().unwrap_or(UNKNOWN).to_owned()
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

    pub(super) fn line(&self) -> String {
        let Self { host, boot, pid_namespace, pid, descriptor, token } = self;
        format!("{host} {boot} {pid_namespace} {pid} {descriptor} {token}\n")
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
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

    pub(super) fn can_be_looked_up(&self) -> bool {
        self.boot != UNKNOWN
    }

    /// Whether both ran on one machine, in any container or across a reboot.
    pub(super) fn shares_machine_with(&self, us: &Self) -> bool {
        is_same(&self.boot, &us.boot) || is_same(&self.host, &us.host)
    }

    /// Whether it has `file` open, if that can be looked up. This is a better question than whether
    /// its pid exists: the answer is no for a reused pid, after an `exec`, and for a copy of the file.
    pub(super) fn has_open(&self, file: &File) -> Option<bool> {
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

    /// Whether it is on its way out or gone. Ask only of one that could be looked up.
    pub(super) fn is_exiting(&self) -> bool {
        let read = |name| fs::read_to_string(format!("/proc/{}/{name}", self.pid));
        // In this order, since the signal is taken before the flags are set.
        match (read("status"), read("stat")) {
            (Ok(status), Ok(stat)) => has_kill_pending(&status) || has_exit_flag(&stat),
            _ => true,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.pid, self.host)
    }
}

/// The kernel turns any fatal signal into a SIGKILL for each thread, which waits until that thread runs.
fn has_kill_pending(status: &str) -> bool {
    const SIGKILL: u64 = 1 << (9 - 1);
    let masks = status.lines().filter_map(|line| {
        let mask = line.strip_prefix("SigPnd:").or(line.strip_prefix("ShdPnd:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    });
    masks.fold(0, |all, mask| all | mask) & SIGKILL != 0
}

/// The flags are the seventh field after the program's name, which is in brackets and may hold anything.
fn has_exit_flag(stat: &str) -> bool {
    const PF_EXITING: u32 = 0x4;
    const PF_SIGNALED: u32 = 0x400;
    let flags = || stat.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse::<u32>().ok();
    flags().is_some_and(|flags| flags & (PF_EXITING | PF_SIGNALED) != 0)
}

fn is_same(theirs: &str, ours: &str) -> bool {
    theirs == ours && ours != UNKNOWN
}

/// 16 hexadecimal digits that no other call, anywhere, has given.
pub(crate) fn random_tag() -> String {
    // A forked child has its parent's keys.
    format!("{:016x}", RandomState::new().hash_one((process::id(), SystemTime::now())))
}

/// Whether `text` has the form of a [`random_tag`].
pub(crate) fn is_tag(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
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
