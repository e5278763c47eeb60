//! The benchmark. Run it with `cargo xtask bench`; docs/benchmarks.md has the method.
#![allow(clippy::print_stdout, clippy::print_stderr)]
// With only some areas built, parts of the harness go unused.
#![cfg_attr(not(feature = "default"), allow(dead_code))]

mod chart;
mod harness;
mod peers;
mod report;
mod row;
mod table;

#[cfg(feature = "batch")]
mod batch;
#[cfg(feature = "checkpoint")]
mod checkpoint;
#[cfg(all(feature = "memory", target_os = "linux"))]
mod memory;
#[cfg(all(feature = "process", target_os = "linux"))]
mod process;
#[cfg(feature = "replay")]
mod replay;
#[cfg(feature = "returns")]
mod returns;
#[cfg(all(feature = "runner", unix))]
mod runner;
#[cfg(feature = "streams")]
mod streams;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::harness::Bench;

#[derive(Parser)]
struct Args {
    #[arg(default_value = "")]
    filter: String,
    #[arg(long)]
    full: bool,
    #[arg(long)]
    json: Option<PathBuf>,
    /// The interpreter of the environment that holds the peers and the wheel.
    #[arg(long)]
    python: Option<PathBuf>,
}

fn main() -> Result<()> {
    #[cfg(all(feature = "process", target_os = "linux"))]
    if let Some(path) = std::env::var_os(process::REPLAY) {
        return process::be_client(path.as_ref());
    }
    let args = Args::parse();
    let mut bench = Bench::new(&args.filter, args.full, args.python)?;

    // First, while the heap has no free pages that would hide what a replay takes.
    #[cfg(all(feature = "memory", target_os = "linux"))]
    bench.attempt("memory/", memory::run);
    #[cfg(feature = "batch")]
    bench.attempt("batch/", batch::run);
    peers::time(&mut bench, "batch");
    #[cfg(feature = "returns")]
    bench.attempt("returns/", returns::run);
    peers::time(&mut bench, "returns");
    #[cfg(feature = "replay")]
    replay::run(&mut bench);
    #[cfg(feature = "checkpoint")]
    bench.attempt("checkpoint/", checkpoint::run);
    peers::time(&mut bench, "parallel");
    #[cfg(feature = "streams")]
    bench.attempt("streams/", streams::run);
    #[cfg(all(feature = "runner", unix))]
    bench.attempt("runner/", runner::run);
    #[cfg(all(feature = "process", target_os = "linux"))]
    bench.attempt("process/", process::run);
    peers::time(&mut bench, "processes");
    peers::time(&mut bench, "cluster");

    let hint = if bench.python().is_some() { "" } else { "; some rows need --peers" };
    ensure!(!bench.rows().is_empty(), "no row's name contains `{}`{hint}", args.filter);
    report::publish(&bench, args.json.as_deref())?;
    let broken = bench.rows().iter().filter(|row| row.failed.contains_key(row::OURS));
    let broken = Vec::from_iter(broken.map(|row| row.name.as_str()));
    ensure!(broken.is_empty(), "stepwell failed in {}", broken.join(", "));
    Ok(())
}
