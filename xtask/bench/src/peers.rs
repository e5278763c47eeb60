//! The bridge to `python/peers`, which times other libraries, and the wheel beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::harness::Bench;
use crate::row::Row;

/// The version of each Python package that was timed.
pub(crate) type Versions = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Output {
    rows: Vec<Row>,
    versions: Versions,
}

/// Under `--peers`, runs the wanted rows of one of the suites in `catalog.py`. Call it straight
/// after the Rust rows that it adds peers to, so that both find the machine in one state.
pub(crate) fn time(bench: &mut Bench, suite: &str) {
    bench.attempt(&format!("python/{suite}"), |bench| run(bench, suite));
}

fn run(bench: &mut Bench, suite: &str) -> Result<()> {
    let Some(mut python) = module(bench, "peers") else { return Ok(()) };
    let output = python.args(["--json", "--suite", suite, "--", bench.filter()]).output()?;
    ensure!(output.status.success(), "cannot run the suite `{suite}`: {}", output.status);
    let Output { rows, versions } = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("cannot read the rows of the suite `{suite}`"))?;
    bench.versions.extend(versions);
    rows.into_iter().for_each(|row| bench.merge(row));
    Ok(())
}

/// Under `--peers`, the folder of the frames that `SOURCE_frames.py` records, or why there are none.
pub(crate) fn recorded_frames(bench: &Bench, source: &str) -> Option<Result<PathBuf>> {
    let mut python = module(bench, &format!("peers.{source}_frames"))?;
    let folder = bench.folder().join(source);
    Some(python.arg(&folder).status().map_err(Into::into).and_then(|status| {
        ensure!(status.success(), "not installed, or it cannot record frames ({status})");
        Ok(folder)
    }))
}

fn module(bench: &Bench, name: &str) -> Option<Command> {
    let mut python = Command::new(bench.python()?);
    python.args(["-m", name]).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("python"));
    // Only the wheel that was built for this run may be timed.
    python.env_remove("PYTHONPATH").stderr(Stdio::inherit());
    Some(python)
}
