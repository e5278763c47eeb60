//! The workspace's chores: `cargo xtask --help` lists them.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod api;
mod bench;
mod book;
mod ci;
mod cross;
mod cuda;
mod fuzz;
mod metadata;
mod modules;
mod package;
mod python;
mod shell;
mod wheel;

use clap::Parser;

/// The workspace's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check formatting, lints, tests and docs.
    Ci,
    /// Build the wheel and run its tests, which is the last part of `ci`.
    Pytest,
    /// Check that nothing in the released API is broken. Needs git and tar.
    Api,
    /// Check the manual, and build it as a searchable book. Needs mdBook.
    Book,
    /// Run the benchmark, print its table and draw its chart.
    Bench(bench::Args),
    /// Fuzz the parsers. Needs Linux and a C++ compiler.
    Fuzz(fuzz::Args),
    /// Build the packages, and run jobs on them outside the checkout. Needs git and tar.
    Package(package::Args),
    /// Run the portable crates' tests for AArch64 under qemu, and for Windows under Wine.
    Cross(cross::Args),
    /// Regenerate the CUDA kernels' PTX, and check it with ptxas.
    Ptx(cuda::PtxArgs),
    /// Run the CUDA tests on an emulated device.
    CudaEmulate,
    /// Build the program that checks and times the CUDA kernels on a GPU.
    CudaBinary,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Ci => ci::run(),
        Task::Pytest => wheel::test(&wheel::environment()?, None),
        Task::Api => api::run(),
        Task::Book => book::build(),
        Task::Bench(args) => bench::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Package(args) => package::run(&args),
        Task::Cross(args) => cross::run(&args),
        Task::Ptx(args) => cuda::ptx(&args),
        Task::CudaEmulate => cuda::emulate().map(drop),
        Task::CudaBinary => cuda::binary(),
    }
}
