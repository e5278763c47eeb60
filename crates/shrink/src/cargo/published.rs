//! `--crate`: a copy of a published program's source.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::options::BuildOptions;

/// Puts the source of `NAME@VERSION` in a folder under `sources`, and returns its manifest.
pub(crate) fn fetch(published: &str, options: &BuildOptions, sources: &Path) -> Result<PathBuf> {
    fs::create_dir_all(sources)?;
    let scratch = tempfile::tempdir_in(sources)?;
    // Of the subcommands that download, only this one takes a package that has no library. Away
    // from any workspace, it cannot take a local package for the published one.
    let mut info = Command::new("cargo");
    info.args(["info", "--color=never"]).args(options.general_flags()).args(["--", published]);
    let description = super::run(info.current_dir(env::temp_dir()));
    let description = description.with_context(|| format!("cargo cannot fetch {published}"))?;
    let folder = folder_name(&description).context("`cargo info` did not give the version")?;

    let copy = sources.join(&folder);
    if !copy.exists() {
        copy_tree(&in_registry(&folder)?, scratch.path())?;
        // Otherwise cargo refuses to build it under the `target` folder of another workspace.
        let manifest = scratch.path().join("Cargo.toml");
        let text = fs::read_to_string(&manifest)?;
        if !text.lines().any(|line| line == "[workspace]") {
            fs::write(&manifest, text + "\n[workspace]\n")?;
        }
        fs::rename(scratch.keep(), &copy)?;
    }
    Ok(copy.join("Cargo.toml"))
}

/// `NAME-VERSION`, from what `cargo info` prints.
fn folder_name(description: &str) -> Option<String> {
    let name = description.split_whitespace().next()?;
    let version = description.lines().rev().find_map(|line| line.strip_prefix("version: "))?;
    Some(format!("{name}-{}", version.split_whitespace().next()?))
}

/// Where cargo has unpacked a package.
fn in_registry(folder: &str) -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = home.context("cargo's home is unknown")?.join("registry/src");
    let mut places = fs::read_dir(&registries)?.flatten().map(|entry| entry.path().join(folder));
    let found = places.find(|place| place.is_dir());
    found.with_context(|| format!("cargo did not unpack {folder} in {}", registries.display()))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
