//! Building and testing the CUDA kernels without a GPU. `kernels/install-tools` gets the compilers.

mod limits;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo, root};

const PTX: &str = "crates/returns/src/cuda/scan.ptx";
const INSTALL: &str = "is it installed? `kernels/install-tools` does that";
/// The oldest architecture that the PTX is for, and later ones up to Blackwell.
const ARCHITECTURES: [&str; 4] = ["sm_75", "sm_80", "sm_90", "sm_120"];

#[derive(clap::Args)]
pub(crate) struct PtxArgs {
    /// Fail if the checked-in file is stale, instead of writing it.
    #[arg(long)]
    check: bool,
}

/// The step of `cargo xtask ci`. Without the compilers it is skipped, unless the variable `CI` is set.
/// Returns the emulator's folder.
pub(crate) fn ci() -> Result<Option<PathBuf>> {
    let has_tools = nvidia().is_ok() && clang().arg("--version").output().is_ok();
    if !has_tools {
        let reason = "`kernels/install-tools` installs what they need";
        shell::skip("the CUDA kernels' checks", reason, "CI")?;
        return Ok(None);
    }
    ptx(&PtxArgs { check: true })?;
    emulate().map(Some)
}

pub(crate) fn ptx(args: &PtxArgs) -> Result<()> {
    let fresh = folder()?.join("scan.ptx");
    let mut compile = clang();
    compile.args(["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-O3", "-S"]);
    compile.args(["--cuda-gpu-arch=sm_75", "--cuda-feature=+ptx70", "-fno-verbose-asm"]);
    shell::run(compile.arg("kernels/scan.cu").arg("-o").arg(&fresh)).context(INSTALL)?;
    for architecture in ARCHITECTURES {
        let mut assemble = Command::new(nvidia()?.join("bin/ptxas"));
        assemble.args(["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]);
        assemble.args(["-arch", architecture, "-o"]).arg(fresh.with_extension("cubin"));
        let output = assemble.arg("--verbose").arg(&fresh).output()?;
        let report = String::from_utf8(output.stderr)?;
        ensure!(output.status.success(), "ptxas failed for {architecture}:\n{report}");
        limits::check_registers(&report).with_context(|| format!("on {architecture}"))?;
    }
    let (fresh, checked_in) = (fs::read_to_string(fresh)?, root().join(PTX));
    limits::check_access_widths(&fresh)?;
    if !fs::read_to_string(&checked_in).is_ok_and(|old| old == fresh) {
        ensure!(!args.check, "{PTX} is stale: run `cargo xtask ptx`");
        fs::write(checked_in, fresh)?;
    }
    Ok(())
}

/// Runs the crate's tests and the GPU program's checks against a stand-in driver, whose folder it
/// returns.
pub(crate) fn emulate() -> Result<PathBuf> {
    let emulator = folder()?.join("emulator");
    fs::create_dir_all(&emulator)?;
    let mut compile = clang();
    compile.args(["-x", "c++", "-O1", "-g", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"]);
    // A misaligned wide access faults on a GPU.
    compile.args(["-fsanitize=alignment,bounds", "-fsanitize-trap=all"]);
    compile.args(["kernels/scan.cu", "kernels/emulator/driver.cpp", "kernels/emulator/grid.cpp"]);
    shell::run(compile.arg("-o").arg(emulator.join("libcuda.so.1"))).context(INSTALL)?;

    let emulated = |args: &[&str]| {
        let mut command = cargo(args.iter().copied());
        shell::run(command.env("LD_LIBRARY_PATH", &emulator).env("STEPWELL_REQUIRE_CUDA", "1"))
    };
    emulated(&["test", "--package", "stepwell-returns", "--all-features"])?;
    emulated(&["run", "--package", "stepwell-cuda-check", "--", "--small"])?;
    Ok(emulator)
}

/// Builds the one file that checks and times the kernels on a machine with a GPU and no Rust.
pub(crate) fn binary() -> Result<()> {
    let (nvidia, folder) = (nvidia()?, folder()?);
    let mut nvcc = Command::new(nvidia.join("bin/nvcc"));
    nvcc.args(["-O3", "-std=c++17", "-Xcompiler", "-fPIC", "-lib", "kernels/check/cub.cu"]);
    nvcc.args(["-gencode=arch=compute_75,code=compute_75", "-gencode=arch=compute_90,code=sm_90"]);
    shell::run(nvcc.arg("-o").arg(folder.join("libcub_scan.a")).current_dir(root()))?;

    let mut build = cargo(["build", "--release", "--package", "stepwell-cuda-check"]);
    let libraries = env::join_paths([&folder, &nvidia.join("lib")])?;
    shell::run(build.env("STEPWELL_CUB_LIBRARIES", libraries))?;
    let (built, stripped) = (shell::target().join("release"), folder.join("stepwell-cuda-check"));
    shell::run(
        Command::new("strip").arg(built.join("stepwell-cuda-check")).arg("-o").arg(&stripped),
    )?;
    println!("Copy {} to the machine with the GPU, and run it.", stripped.display());
    Ok(())
}

/// One major version, since the checked-in PTX is compared with what it writes.
fn clang() -> Command {
    let mut clang = Command::new("clang++-19");
    clang.args(["-std=c++20", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror"]);
    clang.arg("-Wno-unknown-cuda-version").current_dir(root());
    clang
}

/// Where `kernels/install-tools` puts NVIDIA's compiler.
fn nvidia() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("no home folder")?;
    let tools = cache.join("stepwell/nvidia-13.0.88/nvidia/cu13");
    ensure!(tools.is_dir(), "NVIDIA's compiler is not in {}: {INSTALL}", tools.display());
    Ok(tools)
}

fn folder() -> Result<PathBuf> {
    let folder = shell::target().join("cuda");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
