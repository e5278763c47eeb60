//! `cargo shrink` makes a linked program smaller than `opt-level=z` does.
//!
//! With fat LTO, `-Clinker-plugin-lto` makes rustc hand its linker the whole program, std included,
//! as one LLVM module. The linker optimises it again, under flags and rules that we choose:
//!
//! 1. [`cargo`] builds the baseline, and builds once more to capture the link.
//! 2. [`link`] repeats that link under a recipe, and measures each function.
//! 3. [`search`] looks for the recipe that gives the smallest program.
//! 4. [`result`] builds that recipe with plain cargo, and checks it.

#![allow(clippy::print_stdout, clippy::print_stderr)]

#[cfg(not(unix))]
compile_error!("cargo shrink runs on Unix only");

mod cargo;
mod chart;
mod link;
mod options;
mod program;
mod recipe;
mod report;
mod result;
mod search;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use stepwell::compile_runner::OutputDirectory;
use stepwell::compile_runner::process::cancel_when;

use crate::cargo::{Builder, Project, Toolchain};
use crate::link::Link;
use crate::options::Options;
use crate::recipe::RulesFile;
use crate::result::Results;
use crate::search::Search;

/// The exit status by which shells know Ctrl-C.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let options = Options::from_command_line();
    let interrupted = Arc::new(AtomicBool::new(false));
    let is_interrupted = {
        let interrupted = interrupted.clone();
        move || interrupted.load(Ordering::Relaxed)
    };
    let result = catch_interrupts(&interrupted)
        .and_then(|()| cancel_when(is_interrupted.clone(), || run(&options, &is_interrupted)));
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if is_interrupted() => {
            eprintln!("Interrupted. Run the same command again to go on.");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Makes the first Ctrl-C set `interrupted`, and the second end the process.
fn catch_interrupts(interrupted: &Arc<AtomicBool>) -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, INTERRUPTED.into(), interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(())
}

fn run(options: &Options, is_interrupted: &dyn Fn() -> bool) -> Result<()> {
    let earlier = options.rules.as_deref().map(RulesFile::read).transpose()?;
    let (project, output) = open(options)?;
    let toolchain = Toolchain::find(&project, options.build.target.as_deref())?;
    let (builder, baseline) =
        Builder::with_baseline(&project, &options.build, &toolchain, &output)?;
    if let Some(check) = options.check.as_ref().filter(|_| builder.baseline_fits()) {
        result::check(check, baseline.path()).context("the check fails on the baseline")?;
    }
    let link = Link::capture(&builder, &toolchain, baseline, &output)?;

    let search = Search::new(&link, earlier.as_ref(), options, &output, is_interrupted)?;
    let mut results = Results::new(&builder, &link, &output);
    let searched = search.run(|summary| results.record(summary));
    let finished = searched.and_then(|()| results.verify(options.check.as_deref()));
    results.print();
    finished
}

fn open(options: &Options) -> Result<(Project, OutputDirectory)> {
    if let Some(published) = &options.published {
        let default = || format!("target/shrink/{published}").into();
        let output = open_output(options.out.clone().unwrap_or_else(default))?;
        let manifest = cargo::fetch(published, &options.build, &output.path("source"))?;
        return Ok((Project::find(Some(&manifest), &options.build)?, output));
    }
    let project = Project::find(options.manifest_path.as_deref(), &options.build)?;
    let output = open_output(options.out.clone().unwrap_or_else(|| project.default_output()))?;
    Ok((project, output))
}

fn open_output(directory: PathBuf) -> Result<OutputDirectory> {
    let output = OutputDirectory::open(directory)?;
    // Its path goes into commands and into the report, which are text.
    let path = output.path("");
    ensure!(path.to_str().is_some(), "the path {} is not UTF-8", path.display());
    Ok(output)
}
