//! The cargo commands for one program. The baseline's and the result's differ only in the link, so
//! that nothing else is credited with a gain.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use stepwell::compile_runner::OutputDirectory;

use super::driver::Driver;
use super::{Project, Toolchain, room};
use crate::options::BuildOptions;
use crate::program::Program;
use crate::terminal;

/// Has a linker write its output despite errors, such as sections that overlap in a program too large.
pub(crate) const IGNORE_ERRORS: &str = "--noinhibit-exec";

pub(crate) struct Builder<'a> {
    project: &'a Project,
    options: &'a BuildOptions,
    target_directory: PathBuf,
    driver: Driver,
    baseline_fits: bool,
}

/// A line that cargo prints for each crate that it has built.
#[derive(Deserialize)]
struct Built {
    executable: Option<PathBuf>,
    filenames: Vec<PathBuf>,
}

impl<'a> Builder<'a> {
    /// Builds the baseline, and learns from it how the program is linked.
    pub(crate) fn with_baseline(
        project: &'a Project,
        options: &'a BuildOptions,
        toolchain: &Toolchain,
        output: &OutputDirectory,
    ) -> Result<(Self, Program)> {
        let target_directory = output.path("build");
        fs::create_dir_all(&target_directory)?;
        let mut builder =
            Self { project, options, target_directory, driver: Driver::Lld, baseline_fits: true };

        let link_command = builder.side_file("link-command");
        let mut command = builder.baseline_command();
        command.push(format!("--print=link-args={}", link_command.display()));
        let mut built = builder.build("the baseline", &command);
        let overflows = built.as_ref().is_err_and(is_overflow);
        if built.is_ok() || overflows {
            let link_command = fs::read_to_string(&link_command)
                .with_context(|| format!("rustc did not write {}", link_command.display()))?;
            builder.driver = Driver::of(&link_command, &toolchain.lld_wrappers())?;
        }
        if overflows {
            eprintln!("The baseline is too large for its linker script. It is measured anyway.");
            builder.baseline_fits = false;
            let archive = builder.side_file("baseline.tar");
            built = builder
                .build_to_measure("the baseline", &command, &archive)
                .map(|(program, _)| program);
        }
        Ok((builder, built?))
    }

    pub(crate) fn project(&self) -> &Project {
        self.project
    }

    /// Whether the baseline keeps within the memory that its linker script gives it.
    pub(crate) fn baseline_fits(&self) -> bool {
        self.baseline_fits
    }

    pub(crate) fn baseline_command(&self) -> Vec<String> {
        self.command(self.baseline_settings())
    }

    /// The command that leaves the last optimisation to lld, and gives that `linker_options`.
    pub(crate) fn command_with(&self, linker_options: &[String]) -> Vec<String> {
        let mut settings = self.baseline_settings();
        if self.options.keep_profile {
            // Without it, the linker sees none of std's code.
            settings.push(r#"lto="fat""#);
        }
        let mut command = self.command(settings);
        command.push("-Clinker-plugin-lto".into());
        command.extend(self.driver.rustc_args(linker_options));
        command
    }

    /// `path` as the linker should be told it: from the workspace's root if it is under that, so
    /// that the command also works in another checkout.
    pub(crate) fn path_for_linker<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.project.workspace_root()).unwrap_or(path)
    }

    /// A place for what a build writes besides the program. Cargo skips a build that is up to date,
    /// so the file is kept with cargo's own, under a name that no other program's build uses.
    pub(crate) fn side_file(&self, name: &str) -> PathBuf {
        let command = crc_fast::crc32_iscsi(self.baseline_command().join("\n").as_bytes());
        self.target_directory.join(format!("{command:08x}-{name}"))
    }

    /// Runs one of this builder's commands, and reads the program that it leaves.
    pub(crate) fn build(&self, what: &str, command: &[String]) -> Result<Program> {
        let _spinner = terminal::spinner(format!("Building {what}"));
        let _lock_file = Restored::new(self.project.workspace_root().join("Cargo.lock"));
        let rustc_args = command.iter().position(|word| word == "--").unwrap_or(command.len());
        let mut cargo = Command::new(&command[0]);
        cargo.args(&command[1..rustc_args]);
        cargo.args(["--quiet", "--message-format=json-render-diagnostics"]);
        cargo.args(&command[rustc_args..]).current_dir(self.project.directory());
        let messages = super::run(&mut cargo).with_context(|| format!("cannot build {what}"))?;

        let last = messages.lines().rev().find_map(|line| serde_json::from_str::<Built>(line).ok());
        let path = last.and_then(|built| built.executable.or(built.filenames.into_iter().next()));
        Program::read(&path.context("cargo did not say what it built")?)
    }

    /// Like [`Self::build`], but a program that is too large for its linker script gets more room.
    /// lld copies the link's inputs to `archive`. Also returns the linker's options that gave the room.
    pub(crate) fn build_to_measure(
        &self,
        what: &str,
        command: &[String],
        archive: &Path,
    ) -> Result<(Program, Vec<String>)> {
        let with = |options: &[String]| [command, &self.driver.rustc_args(options)].concat();
        let built = self.build(what, &with(&[format!("--reproduce={}", archive.display())]));
        if !built.as_ref().is_err_and(is_overflow) {
            return Ok((built?, Vec::new()));
        }
        let mut room = room::linker_options(archive).context("cannot read the linker scripts")?;
        room.push(IGNORE_ERRORS.into());
        Ok((self.build(&format!("{what}, with more memory"), &with(&room))?, room))
    }

    fn baseline_settings(&self) -> Vec<&'static str> {
        let mut settings = Vec::new();
        if !self.options.keep_profile {
            settings.extend([r#"opt-level="z""#, r#"lto="fat""#, "codegen-units=1"]);
            settings.extend((!self.options.keep_unwinding).then_some(r#"panic="abort""#));
        }
        settings
    }

    /// A command that ends in arguments for rustc, so that more can follow.
    fn command(&self, profile_settings: Vec<&str>) -> Vec<String> {
        let mut command = Vec::from_iter(build_variables());
        if !command.is_empty() {
            command.sort();
            command.insert(0, "env".into());
        }
        command.extend(["cargo".into(), "rustc".into()]);
        command.extend(self.project.selection());
        command.extend(self.options.compile_flags());
        command.extend(self.options.general_flags());
        let within_project = self.target_directory.strip_prefix(self.project.directory());
        let target_directory = within_project.unwrap_or(&self.target_directory);
        command.push(format!("--target-dir={}", target_directory.display()));
        for setting in profile_settings {
            command.push(format!("--config=profile.{}.{setting}", self.options.profile));
        }
        command.push("--".into());
        command.extend(self.options.rustc_args.iter().cloned());
        command
    }
}

/// Whether a build has failed because the program is too large for its chip.
pub(crate) fn is_overflow(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("will not fit in region")
}

/// The variables of this process that change what cargo builds, as `NAME=VALUE`. A command repeats
/// them, so that it gives the same program in another shell.
fn build_variables() -> impl Iterator<Item = String> {
    let changes_build = |name: &str| {
        ["RUSTC", "RUSTC_BOOTSTRAP", "CARGO_BUILD_TARGET"].contains(&name)
            || name.ends_with("RUSTFLAGS")
            || name.starts_with("CARGO_PROFILE_")
            || name.starts_with("CARGO_UNSTABLE_")
            || name.starts_with("CARGO_TARGET_") && name.ends_with("_LINKER")
    };
    let variables = std::env::vars_os();
    variables.filter_map(move |(name, value)| {
        let name = name.to_str().filter(|name| changes_build(name))?;
        Some(format!("{name}={}", value.display()))
    })
}

/// Puts a file back as it was, or removes it if there was none. Cargo has no way to build without
/// writing a lock file that is missing or out of date.
struct Restored {
    path: PathBuf,
    contents: Option<Vec<u8>>,
}

impl Restored {
    fn new(path: PathBuf) -> Self {
        Self { contents: fs::read(&path).ok(), path }
    }
}

impl Drop for Restored {
    fn drop(&mut self) {
        if fs::read(&self.path).ok() == self.contents {
            return;
        }
        let restored = match &self.contents {
            Some(contents) => fs::write(&self.path, contents),
            None => fs::remove_file(&self.path),
        };
        if let Err(error) = restored {
            eprintln!("warning: cargo has changed {}: {error}", self.path.display());
        }
    }
}
