//! Everything that asks cargo or rustc: finding the program, and building it.

mod builder;
mod driver;
mod project;
mod published;
mod room;
mod toolchain;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use stepwell::compile_runner::Error;
use stepwell::compile_runner::process::Supervisor;

pub(crate) use builder::{Builder, IGNORE_ERRORS, is_overflow};
pub(crate) use project::Project;
pub(crate) use published::fetch;
pub(crate) use toolchain::Toolchain;

/// A supervisor for commands that take as long, and print as much, as the user's project needs.
pub(crate) fn patient_supervisor() -> Supervisor {
    Supervisor::new().timeout(Duration::MAX).output_limit(usize::MAX)
}

/// Runs `command`, and returns what it printed. If it fails, the error is its own message.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    match patient_supervisor().run(command) {
        Ok(output) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Err(Error::Exit { status, stderr, .. }) => bail!("exit status {status}\n{stderr}"),
        Err(error) => Err(error.into()),
    }
}
