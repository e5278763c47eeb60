//! The program's link, captured once and then repeated under any recipe, without cargo or rustc.

mod measurement;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use stepwell::compile_runner::reward::{Compiled, Compiler, Context};
use stepwell::compile_runner::{self, Error, Module, OutputDirectory};

pub(crate) use measurement::{Call, Decision, Measurement};

use crate::cargo::{Builder, IGNORE_ERRORS, Toolchain};
use crate::program::{Format, Program};
use crate::recipe::{Functions, Recipe, RulesFile};

/// The capture's link optimises nothing, so it is quick, and leaves every function in the program.
const UNOPTIMISED: [&str; 2] = ["--lto-O0", "--lto-CGO0"];
/// Has the inliner print each of its decisions.
const REMARKS: [&str; 2] =
    ["--mllvm=-pass-remarks=^inline$", "--mllvm=-pass-remarks-missed=^inline$"];
/// The file in which lld saves a link's arguments.
const ARGUMENTS: &str = "response.txt";

/// A [`Compiler`] whose policy is a recipe, and whose artifact is a [`Measurement`].
#[derive(Clone)]
pub(crate) struct Link {
    lld: PathBuf,
    module: Module,
    baseline: Arc<Program>,
    functions: Arc<Functions>,
    checksum: u32,
}

impl Link {
    /// Builds the program once more, and has lld copy every file that it reads into `output`.
    pub(crate) fn capture(
        builder: &Builder<'_>,
        toolchain: &Toolchain,
        baseline: Program,
        output: &OutputDirectory,
    ) -> Result<Self> {
        let is_elf = baseline.format() == Format::Elf;
        let archive = builder.side_file("link.tar");
        let mut options = Vec::from(UNOPTIMISED.map(String::from));
        options.extend(is_elf.then(|| IGNORE_ERRORS.into()));
        let mut command = builder.command_with(&options);
        command.push("-Cstrip=none".into());
        let (unoptimised, room) = builder
            .build_to_measure("the program for the linker to optimise", &command, &archive)
            .context("the toolchain's own linker, rust-lld, cannot be driven in this project")?;
        // It stands where the result will, and nobody should ship it.
        fs::remove_file(unoptimised.path())?;

        // The WebAssembly linker cannot run the pass that applies rules.
        let symbols = if is_elf { unoptimised.functions()? } else { Vec::new() };
        if symbols.is_empty() {
            let reason = if is_elf { "the link strips all symbols" } else { "this is WebAssembly" };
            eprintln!("Only flags are searched, and no rules, since {reason}.");
        }
        let functions = Functions::new(symbols.iter().map(|symbol| (symbol.name, symbol.bytes)));

        let directory = unpack(&archive, &output.path("link"))
            .with_context(|| format!("cannot unpack the captured link, {}", archive.display()))?;
        let arguments = fs::read_to_string(directory.join(ARGUMENTS))?;
        let is_for_capture_only =
            |argument: &&str| UNOPTIMISED.contains(argument) || *argument == IGNORE_ERRORS;
        let arguments = Vec::from_iter(arguments.lines().filter(|it| !is_for_capture_only(it)));
        fs::write(directory.join(ARGUMENTS), arguments.join("\n"))?;

        // A linker script may include one in the folder where the linker ran, as firmware's does
        // `memory.x`. The archive has every file under its absolute path.
        let former_directory = builder.project().workspace_root().strip_prefix("/")?;
        fs::create_dir_all(directory.join(former_directory))?;

        let flavor = if is_elf { "gnu" } else { "wasm" };
        let module = Module::new(builder.project().name(), ["-flavor", flavor])
            .with_args([&format!("@{ARGUMENTS}"), "--threads=1", "--strip-debug"])
            .with_args([format!("-L./{}", former_directory.display())])
            .with_args(room)
            .with_args(REMARKS)
            .with_directory(directory);
        let (baseline, functions) = (Arc::new(baseline), Arc::new(functions));
        let checksum = unoptimised.checksum();
        Ok(Self { lld: toolchain.lld().to_owned(), module, baseline, functions, checksum })
    }

    pub(crate) fn module(&self) -> &Module {
        &self.module
    }

    /// The program as rustc alone builds it.
    pub(crate) fn baseline(&self) -> &Program {
        &self.baseline
    }

    pub(crate) fn functions(&self) -> &Functions {
        &self.functions
    }

    /// Changes whenever the code that is linked does.
    pub(crate) fn checksum(&self) -> u32 {
        self.checksum
    }

    fn measure(&self, recipe: &Recipe, context: &Context) -> Result<Measurement> {
        let [rules_file, linked] = ["rules.csv", "linked"].map(|it| context.workdir().join(it));
        fs::write(&rules_file, RulesFile::new(recipe, &self.functions).to_string())?;
        let mut lld = self.module.command(&self.lld);
        lld.args(recipe.linker_options(&self.baseline, &rules_file)).arg("-o").arg(&linked);
        let remarks = context.run(&mut lld)?.stdout;
        let remarks = String::from_utf8_lossy(&remarks);
        Measurement::new(&Program::read(&linked)?, &remarks, &self.functions)
    }
}

impl Compiler for Link {
    type Policy = Recipe;

    fn compile(
        &self,
        _: &Module,
        recipe: Option<&Recipe>,
        context: &Context,
    ) -> compile_runner::Result<Compiled> {
        let compiled = |size: u64| Compiled::single(size as f64, None);
        let Some(recipe) = recipe else { return Ok(compiled(self.baseline.sizes().code)) };
        let measured = self.measure(recipe, context).and_then(|measurement| {
            Ok(compiled(measurement.sizes().code).with_artifact(rmp_serde::to_vec(&measurement)?))
        });
        measured.map_err(|error| error.downcast().unwrap_or_else(Error::other))
    }
}

/// Unpacks lld's archive afresh under `directory`, and returns the one folder that it holds.
fn unpack(archive: &Path, directory: &Path) -> Result<PathBuf> {
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    tar::Archive::new(File::open(archive)?).unpack(directory)?;
    Ok(directory.join(archive.file_stem().unwrap_or_default()))
}
