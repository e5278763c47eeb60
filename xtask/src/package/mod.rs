//! `cargo xtask package`: builds what would be published, and uses it from outside the checkout.

mod builds;
mod python;
mod rust;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use tempfile::TempDir;

use crate::shell::{self, git};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to check. Default: all, in this order.
    steps: Vec<Step>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    /// Package the crates, run a job that depends on the packages, and `cargo shrink` from its own.
    Crates,
    /// Run that job, `cargo shrink` and the `inlining` example from the repository's URL.
    Git,
    /// Build the sdist, and the wheel from it, and run a job on the wheel. The only step for Windows.
    Wheel,
    /// Run that job after a `pip install` of the repository's URL.
    Pip,
    /// Check each crate with no feature, and with each one alone.
    Features,
    /// Check the crates for every other installed target that is Unix or Windows.
    Targets,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let site = Site::new()?;
    for step in if args.steps.is_empty() { Step::value_variants() } else { &args.steps } {
        match step {
            Step::Crates => rust::from_packages(&site)?,
            Step::Git => rust::from_git(&site)?,
            Step::Wheel => python::from_wheel(&site)?,
            Step::Pip => python::from_git(&site)?,
            Step::Features => builds::each_feature()?,
            Step::Targets => builds::other_targets()?,
        }
    }
    Ok(())
}

/// A temporary folder with a clone of the last commit, so that no stray file is packaged.
struct Site {
    folder: TempDir,
    clone: PathBuf,
    commit: String,
    /// Where the packages go.
    dist: PathBuf,
}

impl Site {
    fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("stepwell-package-")?;
        let (clone, dist) = (folder.path().join("clone"), shell::target().join("dist"));
        // The licences are links, which git on Windows would otherwise make into text.
        let arguments = ["clone", "--quiet", "--config=core.symlinks=true", "."];
        shell::run(git(shell::root()).args(arguments).arg(&clone))?;
        let commit = shell::output(git(&clone).args(["rev-parse", "HEAD"]))?;
        if !shell::output(git(shell::root()).args(["status", "--porcelain"]))?.is_empty() {
            eprintln!("note: the packages are of {commit}, without your uncommitted changes");
        }
        fs::create_dir_all(&dist)?;
        Ok(Self { folder, clone, commit, dist })
    }

    /// A new, empty folder.
    fn folder(&self, name: &str) -> Result<PathBuf> {
        Ok(TempDir::with_prefix_in(name, &self.folder)?.keep())
    }

    /// Runs a command in `folder`. All of them share one build folder, which outlasts the site, so
    /// that dependencies are built once.
    fn run(&self, folder: &Path, command: &mut Command) -> Result<()> {
        // Cargo sets this for the program that it runs, from the checkout's own configuration.
        command.env_remove("CUDA_LIBRARY_PATH").current_dir(folder);
        shell::run(shell::build_in(command, &self.build()))
    }

    fn build(&self) -> PathBuf {
        self.dist.with_file_name("packaged")
    }

    /// Unpacks an archive of one folder, keeps a copy of it in `dist`, and returns the new folder.
    fn unpack(&self, archive: &Path) -> Result<PathBuf> {
        let folder = self.folder("unpacked")?;
        // Archives have fixed times, by which cargo would take an older build for this one.
        let mut tar = Command::new("tar");
        shell::run(tar.args(["--strip-components=1", "-xmzf"]).arg(archive).current_dir(&folder))?;
        self.keep(archive)?;
        Ok(folder)
    }

    fn keep(&self, package: &Path) -> Result<()> {
        let kept = self.dist.join(package.file_name().unwrap_or_default());
        eprintln!("{}: {} bytes", kept.display(), fs::copy(package, &kept)?);
        Ok(())
    }
}

/// The checkout's `file:` URL.
fn url() -> String {
    let path = shell::root().as_os_str().as_encoded_bytes().iter().map(|&byte| match byte {
        b'/' | b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    });
    format!("file://{}", String::from_iter(path))
}
