//! `cargo xtask api`: fails if a change breaks programs written for the release.
//!
//! griffe compares the Python package with the released commit's, and cargo-semver-checks the crates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::metadata::{Crate, published};
use crate::python::{self, Environment};
use crate::shell::{self, cargo, git};

const SEMVER_CHECKS: &str = "cargo-semver-checks@0.51.0";
/// The form in which it reads a crate.
const RUSTDOC_FLAGS: &str = "-Zunstable-options --output-format=json --cap-lints=allow \
    --document-private-items --document-hidden-items";

pub(crate) fn run() -> Result<()> {
    let release = unpack_release()?;
    compare_python(&Environment::with(&[python::TOOLS], "tools")?, &release)?;
    compare_crates(&release)
}

/// The step of `cargo xtask ci`, which has no time to build cargo-semver-checks.
pub(crate) fn ci(tools: &Environment) -> Result<()> {
    match unpack_release() {
        Ok(release) => compare_python(tools, &release),
        Err(error) => {
            let check = "the comparison with the released API";
            shell::skip(check, &format!("{error:#}"), "STEPWELL_NO_SKIPS")
        }
    }
}

/// Returns a folder with the files of the commit that CONTRIBUTING.md names.
fn unpack_release() -> Result<PathBuf> {
    let commit = released_commit()?;
    let (folder, archive) = (folder().join("release"), folder().join("release.tar"));
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    shell::run(git(shell::root()).args(["archive", commit, "--output"]).arg(&archive))
        .with_context(|| format!("this needs a clone whose history has the commit {commit}"))?;
    shell::run(Command::new("tar").arg("-xf").arg(archive).current_dir(&folder))?;
    Ok(folder)
}

fn released_commit() -> Result<&'static str> {
    let guide = include_str!("../../../CONTRIBUTING.md");
    let commit =
        guide.split_once("released commit is `").and_then(|(_, rest)| rest.split_once('`'));
    Ok(commit.context("CONTRIBUTING.md does not name the released commit")?.0)
}

fn compare_python(tools: &Environment, release: &Path) -> Result<()> {
    let sources = [release, shell::root()].map(|root| root.join("crates/python/python"));
    shell::run(tools.python().arg("xtask/src/api/compare.py").args(sources))
}

fn compare_crates(release: &Path) -> Result<()> {
    let mut install = cargo(["install", "--quiet", "--locked", SEMVER_CHECKS, "--root"]);
    // Optimizing it would take far longer than it ever runs.
    install.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_PROFILE_RELEASE_LTO", "off");
    shell::run(install.arg(folder()))?;

    let crates = published(release)?;
    compare_features(&crates, &published(shell::root())?)?;
    let before = document(release, &crates, "before")?;
    let after = document(shell::root(), &crates, "after")?;
    let mut broken = Vec::new();
    for Crate { name, .. } in &crates {
        let file = format!("{}.json", name.replace('-', "_"));
        let mut compare = Command::new(folder().join("bin/cargo-semver-checks"));
        // As for a minor release of 1.x, whatever the versions are: it may add, and do no more.
        compare.args(["semver-checks", "--release-type=minor"]);
        compare.arg("--baseline-rustdoc").arg(before.join(&file));
        if shell::run(compare.arg("--current-rustdoc").arg(after.join(&file))).is_err() {
            broken.push(name);
        }
    }
    ensure!(broken.is_empty(), "cargo-semver-checks failed for {broken:?}");
    Ok(())
}

/// rustdoc's files do not list the features.
fn compare_features(before: &[Crate], after: &[Crate]) -> Result<()> {
    for Crate { name, features, .. } in before {
        let now = after.iter().find(|other| &other.name == name);
        let now = now.with_context(|| format!("the crate {name} is gone"))?;
        for feature in features.keys() {
            ensure!(now.features.contains_key(feature), "{name} has lost the feature `{feature}`");
        }
    }
    Ok(())
}

/// Has rustdoc describe the `crates` of the workspace at `root` as JSON, in a folder called `name`.
///
/// cargo-semver-checks could, but with a build for each crate, which takes several times as long.
fn document(root: &Path, crates: &[Crate], name: &str) -> Result<PathBuf> {
    let (build, output) = (folder().join("build"), folder().join(name));
    let run = |command: &mut Command| {
        command.args(crates.iter().flat_map(|package| ["--package", &package.name]));
        shell::run(shell::build_in(command.current_dir(root), &build))
    };
    // The workspaces share their dependencies' builds, but cargo cannot tell their own crates apart.
    run(&mut cargo(["clean", "--quiet"]))?;
    let mut doc = cargo(["doc", "--locked", "--no-deps", "--all-features"]);
    doc.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "--cap-lints=allow");
    run(doc.env("RUSTDOCFLAGS", RUSTDOC_FLAGS))?;
    _ = fs::remove_dir_all(&output);
    fs::rename(build.join("doc"), &output)?;
    Ok(output)
}

fn folder() -> PathBuf {
    shell::target().join("api")
}

#[test]
fn the_guide_names_a_commit() -> Result<()> {
    let commit = released_commit()?;
    assert!(commit.len() >= 7 && commit.chars().all(|digit| digit.is_ascii_hexdigit()), "{commit}");
    Ok(())
}
