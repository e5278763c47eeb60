//! `cargo xtask fuzz`: runs the targets of `xtask/fuzz` under libFuzzer, on stable Rust.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, cargo};

const TARGETS: [&str; 7] = ["batch", "checkpoint", "corpus", "dreamer", "frames", "llvm", "share"];
/// What libFuzzer needs to see coverage and comparisons.
const FLAGS: &str = "--cfg stepwell_libfuzzer -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parsers to fuzz. Default: all, one after another.
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long each runs.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run this one input, such as the file that a failed run left.
    #[arg(long, value_name = "FILE", requires = "targets")]
    input: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let folder = shell::target().join("fuzz");
    // With a named target, the flags leave build scripts and macros alone.
    let host = shell::rustc_print(&["host-tuple"])?;
    let mut build = cargo(["build", "--package", "stepwell-fuzz", "--target", &host]);
    build.env("RUSTFLAGS", FLAGS).env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
    shell::run(shell::build_in(&mut build, &folder))?;

    // In memory, a checkpoint's syncs cost nothing.
    let scratch = tempfile::tempdir_in("/dev/shm").context("cannot make a folder in /dev/shm")?;
    let is_chosen = |name: &&str| args.targets.is_empty() || args.targets.iter().any(|t| t == name);
    for target in TARGETS.into_iter().filter(is_chosen) {
        let corpus = folder.join("corpora").join(target);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(folder.join(&host).join("debug/fuzzer"));
        fuzzer.args([
            "-rss_limit_mb=1024",
            "-timeout=20",
            // With the replay's many branches, that schedule's books take longer than the inputs.
            "-entropic=0",
            "-print_final_stats=1",
            "-print_funcs=0",
        ]);
        fuzzer.arg(format!("-max_total_time={}", args.seconds));
        fuzzer.arg(format!("-artifact_prefix={}/{target}-", folder.display()));
        fuzzer.env("STEPWELL_CORPUS", &corpus).env("TMPDIR", scratch.path());
        shell::run(fuzzer.arg(args.input.as_ref().unwrap_or(&corpus)))?;
    }
    Ok(())
}
