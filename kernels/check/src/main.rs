//! Checks the CUDA kernels against the CPU, then times them. `cargo xtask cuda-binary` builds it.
#![allow(clippy::print_stdout)]

mod checks;
mod rows;
mod timer;

use anyhow::Result;
use clap::Parser;
use stepwell_cuda_forward as _;
use stepwell_returns::SimdLevel;
use stepwell_returns::cuda::Device;

/// Checks stepwell's CUDA kernels against the CPU, then times them.
#[derive(Parser)]
struct Args {
    /// The device's number.
    #[arg(long, default_value_t = 0)]
    device: usize,
    /// Use tiny inputs, as for the emulator or compute-sanitizer. The times then mean nothing.
    #[arg(long)]
    small: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let device = Device::new(args.device)?;
    // Fresh inputs on every run.
    let seed = fastrand::u64(..);
    fastrand::seed(seed);
    println!("{}, seed {seed}", device.name());
    let (checks, level) = (checks::run(&device, args.small)?, SimdLevel::current().name());
    println!("{checks} checks against the CPU, on {level}, passed.\n");
    rows::run(&device, args.small)
}
