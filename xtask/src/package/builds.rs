//! The builds that users ask for and the tests do not: one feature alone, and other systems.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::metadata::published;
use crate::shell::{self, cargo, rustc_print};

/// These build C or look for a toolkit, which is not at hand for another target.
const HOST_ONLY: [&str; 2] = ["candle", "cuda"];

pub(super) fn each_feature() -> Result<()> {
    for package in published(shell::root())? {
        for feature in package.features.keys().map(String::as_str).chain([""]) {
            shell::run(check(&package.name).args(["--features", feature]))?;
        }
    }
    Ok(())
}

pub(super) fn other_targets() -> Result<()> {
    let targets = installed_targets()?;
    if targets.is_empty() {
        let reason = "no other target is installed; `rustup target add` installs one";
        return shell::skip("the other targets", reason, "CI");
    }
    // The facade has every crate, and every feature.
    let facade = published(shell::root())?.into_iter().filter(|package| package.name == "stepwell");
    let features = facade.flat_map(|package| package.features.into_keys());
    let features = Vec::from_iter(features.filter(|name| !HOST_ONLY.contains(&name.as_str())));
    for target in targets {
        shell::run(check("stepwell").args([
            "--features",
            &features.join(","),
            "--target",
            &target,
        ]))?;
    }
    Ok(())
}

fn check(package: &str) -> Command {
    cargo(["check", "--locked", "--no-default-features", "--package", package])
}

/// Those with files and threads, but for the host.
fn installed_targets() -> Result<Vec<String>> {
    let (host, mut targets) = (rustc_print(&["host-tuple"])?, Vec::new());
    for entry in fs::read_dir(Path::new(&rustc_print(&["sysroot"])?).join("lib/rustlib"))? {
        let entry = entry?;
        let target = entry.file_name().to_string_lossy().into_owned();
        if target != host && entry.path().join("lib").is_dir() {
            let settings = rustc_print(&["cfg", "--target", &target])?;
            if settings.lines().any(|line| matches!(line, "unix" | "windows")) {
                targets.push(target);
            }
        }
    }
    targets.sort();
    Ok(targets)
}
