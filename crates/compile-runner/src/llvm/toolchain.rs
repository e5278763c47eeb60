//! What differs between `rustc` and `clang`: their versions and their flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Supervisor;
use crate::{Error, Module, Result};

/// Before this, LLVM writes its default decision over another feature, or is untested.
const OLDEST_LLVM: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Rustc,
    Clang,
}

/// A compiler that says it has a recent LLVM.
#[derive(Clone, Debug)]
pub(super) struct Toolchain {
    kind: Kind,
    pub(super) program: PathBuf,
    /// The first line of its `--version`.
    pub(super) version: String,
}

impl Toolchain {
    pub(super) fn at(kind: Kind, program: &Path) -> Result<Self> {
        // Modules run in directories of their own, where a relative path would mean another file.
        let program = match program.components().count() {
            0 | 1 => program.to_owned(),
            _ => {
                std::path::absolute(program).map_err(|error| Error::file("find", program, error))?
            }
        };
        let (flag, marker) = match kind {
            Kind::Rustc => ("-vV", "LLVM version: "),
            Kind::Clang => ("--version", "clang version "),
        };
        let output = Supervisor::new().run(Command::new(&program).arg(flag))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text.lines().next().unwrap_or_default().to_owned();
        let toolchain = Self { kind, program, version };
        let major = text.split_once(marker).and_then(|(_, rest)| {
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
        });
        match major {
            Some(OLDEST_LLVM..) => Ok(toolchain),
            Some(major) => Err(toolchain.unfit(&format!("it has LLVM {major}"))),
            None => Err(toolchain.unfit("it names no LLVM version")),
        }
    }

    /// The one that `CLANG` names, or else the first of `clang`, `clang-22`, `clang-23`, ... on `PATH`
    /// that is recent enough.
    pub(super) fn find_clang() -> Result<Self> {
        if let Some(program) = variable("CLANG") {
            return Self::at(Kind::Clang, program.as_ref());
        }
        let versioned = (OLDEST_LLVM..OLDEST_LLVM + 10).map(|major| format!("clang-{major}"));
        let mut first_unfit = None;
        for name in ["clang".to_owned()].into_iter().chain(versioned) {
            match Self::at(Kind::Clang, name.as_ref()) {
                Ok(toolchain) => return Ok(toolchain),
                Err(Error::MissingProgram { .. }) => {}
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(error) => first_unfit = first_unfit.or(Some(error)),
            }
        }
        Err(first_unfit.unwrap_or_else(|| Error::Toolchain {
            program: "clang".into(),
            reason: "it is not on PATH, and CLANG is not set".into(),
            needed: Kind::Clang.needed(),
        }))
    }

    pub(super) fn unfit(&self, reason: &str) -> Error {
        Error::Toolchain {
            program: self.program.display().to_string(),
            reason: format!("it is \"{}\", and {reason}", self.version),
            needed: self.kind.needed(),
        }
    }

    /// The plain compile of `module` to one object, without `-o`.
    pub(super) fn command(&self, module: &Module) -> Command {
        let mut command = module.command(&self.program);
        match self.kind {
            // Each codegen unit and each LTO step would start its own advisor on the one channel.
            Kind::Rustc => command.args(["--emit=obj", "-Ccodegen-units=1", "-Clto=off"]),
            Kind::Clang if module.args().first().is_some_and(|arg| arg == "-cc1") => &mut command,
            Kind::Clang => command.arg("-c"),
        };
        command
    }

    /// The arguments that send the inliner's questions to the channel at `base`.
    pub(super) fn channel_args(&self, base: &str) -> Vec<OsString> {
        self.llvm_args(&[
            "-enable-ml-inliner=release",
            &format!("-inliner-interactive-channel-base={base}"),
            "-inliner-interactive-include-default",
        ])
    }

    /// The arguments that let inlining grow `module` by `factor`, unless it sets that itself.
    pub(super) fn growth_args(&self, module: &Module, factor: f32) -> Vec<OsString> {
        const OPTION: &str = "-ml-advisor-size-increase-threshold";
        let is_set = module.args().iter().any(|arg| arg.to_string_lossy().contains(OPTION));
        if is_set { Vec::new() } else { self.llvm_args(&[&format!("{OPTION}={factor:e}")]) }
    }

    fn llvm_args(&self, options: &[&str]) -> Vec<OsString> {
        let wrap = |option: &&str| match self.kind {
            Kind::Rustc => vec![format!("-Cllvm-args={option}").into()],
            Kind::Clang => vec!["-mllvm".into(), option.into()],
        };
        options.iter().flat_map(wrap).collect()
    }

    /// Writes the smallest module that reaches the inliner into `directory`.
    pub(super) fn probe_module(&self, directory: &Path) -> Result<Module> {
        let (file, source, flags): (_, _, &[&str]) = match self.kind {
            Kind::Rustc => (
                "probe.rs",
                "#![no_std]\n#[inline(never)]\npub fn probe() {}\n",
                &["--crate-type=lib", "-Copt-level=z"],
            ),
            Kind::Clang => ("probe.c", "void probe(void) {}\n", &["-Oz"]),
        };
        // By its path, since rustup picks a toolchain by the current directory.
        let path = directory.join(file);
        std::fs::write(&path, source).map_err(|error| Error::file("write", &path, error))?;
        Ok(Module::new(file, flags.iter().map(Path::new).chain([&*path])))
    }
}

/// The clang that [`Inliner::clang`](super::Inliner::clang) would drive.
pub(crate) fn clang_program() -> Result<PathBuf> {
    Toolchain::find_clang().map(|toolchain| toolchain.program)
}

pub(super) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Kind {
    fn needed(self) -> &'static str {
        match self {
            Self::Rustc => "rustc 1.95 or newer, with LLVM 22 or newer,",
            Self::Clang => "clang 22 or newer",
        }
    }
}
