//! What several chores need: folders, and running other programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The workspace's root folder.
pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask lies inside the workspace")
}

/// Cargo's output folder, which this program was built into.
pub(crate) fn target() -> PathBuf {
    let program = std::env::current_exe().ok();
    program
        .as_deref()
        .and_then(|program| program.ancestors().nth(2))
        .map_or_else(|| root().join("target"), Path::to_owned)
}

/// A call of the cargo that started this program, in the workspace's root.
pub(crate) fn cargo<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args).current_dir(root());
    command
}

/// What `rustc --print` says to these arguments.
pub(crate) fn rustc_print(args: &[&str]) -> Result<String> {
    output(Command::new("rustc").arg("--print").args(args))
}

/// Says that a check is skipped, or fails if the variable that forbids that is set.
pub(crate) fn skip(check: &str, reason: &str, forbidding_variable: &str) -> Result<()> {
    ensure!(
        std::env::var_os(forbidding_variable).is_none(),
        "{forbidding_variable} is set, so {check} cannot be skipped: {reason}"
    );
    eprintln!("Skipped {check}: {reason}");
    Ok(())
}

/// The Rust files under `folder`, at any depth.
pub(crate) fn rust_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

/// A call of git in `folder`.
pub(crate) fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder);
    git
}

/// Shows a command, runs it, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    eprintln!("$ {shown}");
    let status = command.status().with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed: {status}");
    Ok(())
}

/// Runs a command, fails if it does, and returns what it printed, trimmed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let shown = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(output.status.success(), "`{shown}` failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Has every cargo under `command` keep all that it builds in `folder`.
pub(crate) fn build_in<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    command.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder)
}
