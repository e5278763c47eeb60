//! Running a test's other half in a child process.

use std::io::{BufRead, BufReader};
use std::process::{self, ChildStderr, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

const ROLE: &str = "STEPWELL_TEST_ROLE";

/// In a child, the words that it was started with.
pub(crate) fn role() -> Option<Vec<String>> {
    Some(env::var(ROLE).ok()?.split('\n').map(str::to_owned).collect())
}

/// Gives the parent a line.
#[allow(clippy::print_stderr)]
pub(crate) fn say(line: impl std::fmt::Display) {
    eprintln!("{line}");
}

/// The running test, in another process. It is killed when this is dropped.
pub(crate) struct Child(process::Child, BufReader<ChildStderr>);

impl Child {
    pub(crate) fn start(role: &[&str]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command.env(ROLE, role.join("\n")).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap());
        Self(child, lines)
    }

    pub(crate) fn hear(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Returns once all its threads stand still.
    pub(crate) fn suspend(&self) {
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
        waitpid(Some(Pid::from_child(&self.0)), WaitOptions::UNTRACED).unwrap();
    }

    pub(crate) fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }

    /// Kills it, and returns what else it had said.
    pub(crate) fn kill(mut self) -> String {
        self.0.kill().unwrap();
        self.rest()
    }

    /// Waits for its end, and returns what else it said.
    pub(crate) fn rest(&mut self) -> String {
        std::io::read_to_string(&mut self.1).unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
