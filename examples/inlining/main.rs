//! Shrinks object files below `opt-level=z`, by learning which calls to inline.
//!
//! The compiler is the environment: it asks about each call, and the reward is the bytes saved.
//! Start at `learner.rs`, which has the replay, the stream and the returns, and at `search.rs`,
//! which has the compilers and the checkpoints.
//!
//! Most of the gain vanishes at link time. `cargo shrink` makes a linked program smaller.

#![allow(clippy::print_stdout, clippy::print_stderr)]

mod climb;
mod crates;
mod inputs;
mod learner;
mod output;
mod policy;
mod search;
mod terminal;
#[cfg(test)]
mod tests;
mod traces;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use stepwell::compile_runner::process::{CancellationManager, Supervisor};
use stepwell::compile_runner::reward::{Collector, Pool};

use crate::inputs::Inputs;
use crate::output::Output;
use crate::search::{End, Search};

/// The longest that one run of cargo or of the compiler may take.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The exit status by which shells know Ctrl-C.
const INTERRUPTED: u8 = 130;

/// Shrinks object files below opt-level=z, by learning which calls to inline.
///
/// Most of the gain vanishes at link time. `cargo shrink` makes a linked program smaller.
#[derive(Parser)]
#[command(name = "inlining")]
struct Options {
    /// Library crates without dependencies, or one compile_commands.json or MLGO corpus
    /// [default: eight published crates]
    #[arg(value_name = "CRATE_DIR")]
    inputs: Vec<PathBuf>,
    /// How long this run searches
    #[arg(long, value_name = "N", default_value_t = 120)]
    seconds: u64,
    /// Where the results go. A run with the same inputs and seed goes on from the last one there
    #[arg(long, value_name = "DIR", default_value = "target/inlining")]
    out: PathBuf,
    /// The seed of the search and of the replay
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many compilers run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Learn nothing, and record the compiler's own decisions for MLGO's trainer
    #[arg(long, value_name = "DIR", conflicts_with_all = ["seconds", "out", "seed"])]
    traces: Option<PathBuf>,
}

fn main() -> ExitCode {
    ExitCode::from(exit_status(&Options::parse()))
}

fn exit_status(options: &Options) -> u8 {
    let cancel = CancellationManager::new();
    let result = run(options, &cancel);
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    if cancel.is_cancelled() { INTERRUPTED } else { u8::from(result.is_err()) }
}

fn run(options: &Options, cancel: &CancellationManager) -> Result<()> {
    let (mut signals, handle) = (Signals::new([SIGINT, SIGTERM])?, cancel.clone());
    thread::spawn(move || {
        signals.forever().next();
        handle.cancel_all();
        // A second Ctrl-C does not wait for the last save.
        signals.forever().next();
        std::process::exit(INTERRUPTED.into());
    });
    let supervisor = Supervisor::new().timeout(TIMEOUT).cancellation(cancel);

    let output = Output::open(options.traces.as_ref().unwrap_or(&options.out))?;
    let Inputs { inliner, modules, level } =
        inputs::load(&options.inputs, &output.build(), &supervisor)?;
    let jobs = options.jobs.map_or_else(thread::available_parallelism, Ok)?;
    let collector = Collector::new(inliner.keep_objects(true)).supervisor(supervisor);
    let pool = Pool::new(collector, jobs.get())?;
    if let Some(directory) = &options.traces {
        return traces::record(pool, &modules, directory);
    }

    let mut search = Search::new(pool, &modules, options.seed, output)?;
    let end = search.run(Duration::from_secs(options.seconds))?;
    terminal::print_table(&search.climbs, level);
    let (seconds, out) = (search.history.seconds(), options.out.display());
    println!("\nSearched for {seconds:.0} s. Objects, policies, report.json and size.svg: {out}");
    match end {
        End::OutOfTime => println!("Run the same command again to go on."),
        End::Interrupted => println!("Interrupted. Run the same command again to go on."),
        End::OutOfFlips => println!("No single flip makes any object smaller now."),
    }
    Ok(())
}
