//! `cargo xtask cross`: the portable crates' tests on other platforms, under emulation.
//!
//! std is built from its source, so that the toolchain needs no other target. qemu keeps the host's
//! memory order and Wine the host's file system, so faults that depend on those do not show.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell::{self, cargo};

const PORTABLE: [&str; 5] = ["batch", "dreamer", "replay", "returns", "streams"];
const INSTALL: &str = "is it installed? CONTRIBUTING.md lists the packages";
const WINDOWS: &str = "x86_64-pc-windows-gnu";
/// These start their own program again, which qemu cannot follow.
const NOT_UNDER_QEMU: [&str; 4] = [
    "cluster::on_every_file_system",
    "kill::a_killed_run",
    "memory::extra_memory",
    "memory::running_out_of_memory",
];
const NOT_UNDER_WINE: [&str; 2] = [
    // It aborts when it unwinds on one of the stacks that loom makes.
    "mem::log_model",
    // Wine 8 cannot rename over an open file, as Windows 10 can.
    "single_file::a_reader_keeps_the_file",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Default: both.
    platforms: Vec<Platform>,
    /// Arguments for the test programs, such as a test's name.
    #[arg(last = true)]
    test_args: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Platform {
    /// Linux on AArch64, under qemu.
    Aarch64,
    /// Windows on x86-64, under Wine.
    Windows,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let library = std_source()?;
    let all = Platform::value_variants();
    for platform in if args.platforms.is_empty() { all } else { &args.platforms } {
        let mut test = cargo(["test", "--locked", "--tests", "--no-fail-fast", "-Zbuild-std"]);
        test.args(PORTABLE.map(|name| format!("--package=stepwell-{name}")));
        test.env("RUSTC_BOOTSTRAP", "1").env("PROPTEST_CASES", "30");
        // Unoptimized, with a std that is so too, the tests take hours under qemu.
        test.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
        // In the usual folder, `RUSTC_BOOTSTRAP` would have every macro built again, here and after.
        shell::build_in(&mut test, &shell::target().join("cross"));
        match platform {
            Platform::Aarch64 => under_qemu(&mut test)?,
            Platform::Windows => under_wine(&mut test, &library)?,
        }
        shell::run(test.args(&args.test_args))?;
    }
    Ok(())
}

fn std_source() -> Result<PathBuf> {
    let sysroot = shell::rustc_print(&["sysroot"])?;
    let library = Path::new(&sysroot).join("lib/rustlib/src/rust/library");
    ensure!(library.is_dir(), "std's source is missing: run `rustup component add rust-src`");
    Ok(library)
}

/// Ends the arguments for cargo, as [`under_wine`] does.
fn under_qemu(test: &mut Command) -> Result<()> {
    for program in ["qemu-aarch64", "aarch64-linux-gnu-gcc"] {
        shell::output(Command::new(program).arg("--version")).context(INSTALL)?;
    }
    test.args(["--target=aarch64-unknown-linux-gnu", "--"]);
    test.args(NOT_UNDER_QEMU.map(|name| format!("--skip={name}")));
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64");
    test.env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
    Ok(())
}

fn under_wine(test: &mut Command, library: &Path) -> Result<()> {
    let folder = shell::target().join("wine");
    fs::create_dir_all(&folder)?;
    // Every program starts and ends with these two objects, which cargo does not build with std.
    for name in ["rsbegin", "rsend"] {
        let mut rustc = Command::new("rustc");
        rustc.args(["--emit=obj", "--target", WINDOWS]).env("RUSTC_BOOTSTRAP", "1");
        rustc.arg(library.join(format!("rtstartup/{name}.rs")));
        shell::run(rustc.arg("--out-dir").arg(&folder))?;
    }
    let mut gcc = Command::new("x86_64-w64-mingw32-gcc");
    gcc.arg("-shared").arg(shell::root().join("xtask/src/cross/bcryptprimitives.c"));
    shell::run(gcc.arg("-o").arg(folder.join("bcryptprimitives.dll"))).context(INSTALL)?;

    let settings = [
        ("WINEPREFIX", folder.join("prefix").into_os_string()),
        ("WINEPATH", folder.clone().into_os_string()),
        ("WINEDEBUG", "-all".into()),
        // Or Wine offers to download .NET and a browser.
        ("WINEDLLOVERRIDES", "mscoree,mshtml=".into()),
    ];
    shell::run(Command::new("wineboot").arg("--init").envs(settings.clone())).context(INSTALL)?;
    let folder = serde_json::to_string(&folder)?;
    test.args(["--target", WINDOWS]).envs(settings);
    test.arg(format!("--config=target.{WINDOWS}.rustflags=['-L', {folder}]"));
    test.arg(format!("--config=target.{WINDOWS}.runner='wine'"));
    test.arg("--").args(NOT_UNDER_WINE.map(|name| format!("--skip={name}")));
    Ok(())
}
