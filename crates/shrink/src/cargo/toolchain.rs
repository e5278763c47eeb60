//! The project's compiler and its linker, and whether they can be driven.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Project;

/// The first version on which the linker's options are known to work: that of Rust 1.95.
const OLDEST_LLVM: u32 = 22;
/// Parts of the names of targets whose programs are neither ELF nor plain WebAssembly.
const OTHER_FORMATS: [&str; 7] =
    ["apple", "windows", "uefi", "cygwin", "aix", "emscripten", "wasip2"];

pub(crate) struct Toolchain {
    lld: PathBuf,
}

impl Toolchain {
    /// Fails, before anything is built, if the compiler or `target` is of no use.
    pub(crate) fn find(project: &Project, target: Option<&str>) -> Result<Self> {
        let ask = |question: &str| {
            let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
            super::run(rustc.arg(question).current_dir(project.directory()))
                .context("cannot run rustc")
        };
        let version = ask("-vV")?;
        let field = |name| version.lines().find_map(|line| line.strip_prefix(name));
        let llvm = field("LLVM version: ").and_then(|llvm| llvm.split('.').next()?.parse().ok());
        ensure!(
            llvm >= Some(OLDEST_LLVM),
            "`{}` cannot be driven: LLVM {OLDEST_LLVM} is needed, as in Rust 1.95",
            version.lines().next().unwrap_or_default(),
        );
        if let Some(target) = target {
            ensure!(
                !OTHER_FORMATS.iter().any(|part| target.contains(part)),
                "the target {target} cannot be driven: only ELF and WebAssembly modules can"
            );
        }

        let host = field("host: ").context("`rustc -vV` does not name its host")?;
        let sysroot = ask("--print=sysroot")?;
        let lld = Path::new(sysroot.trim_end()).join("lib/rustlib").join(host).join("bin/rust-lld");
        ensure!(
            lld.is_file(),
            "this toolchain cannot be driven: it has no {}, as those from rustup have",
            lld.display()
        );
        Ok(Self { lld })
    }

    pub(crate) fn lld(&self) -> &Path {
        &self.lld
    }

    /// The folder in which a C compiler finds that linker under the name `ld.lld`.
    pub(super) fn lld_wrappers(&self) -> PathBuf {
        self.lld.with_file_name("gcc-ld")
    }
}
