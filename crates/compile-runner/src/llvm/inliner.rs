//! Inlining for size, as a [`Compiler`].

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use stepwell_batch::{Batch, Tensor};

use super::policy::{DEFAULT_DECISION, Kind, LOGITS};
use super::toolchain::{self, Toolchain, variable};
use super::{CallSite, Channel, Decision, Policy, text_size};
use crate::process::Supervisor;
use crate::reward::{Compiled, Compiler, Context};
use crate::{Error, Module, Result};

/// LLVM stops asking, and inlining, once a module's IR has grown by this factor. Its own factor of 2
/// would cut the default heuristic short. With none, a policy that always inlines might never end.
const POLICY_GROWTH: f32 = 20.0;
/// LLVM's own factor, under which version 0.1.0 recorded its traces.
const LLVM_GROWTH: f32 = 2.0;
/// For answers that are known to end: LLVM's own, and recorded ones.
const ANY_GROWTH: f32 = 1e30;

/// A stock `rustc` or `clang` whose inlining decisions are yours, and whose cost is the
/// [`text_size`] of the object. The [crate's page](crate) has an example.
///
/// A [`Module`]'s arguments are those of a plain compile, with an optimisation level and without
/// `-o`. For `rustc`, `--emit=obj -Ccodegen-units=1 -Clto=off` is added, and for `clang`, `-c`.
///
/// A trace has one `i64` `[steps]` key for each of [`features`](Self::features), and
/// [`DECISION`](super::DECISION).
/// A module with nothing to decide has a trace of no rows.
#[derive(Clone, Debug)]
pub struct Inliner {
    toolchain: Toolchain,
    features: Vec<String>,
    keep_objects: bool,
}

/// One compile under a policy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inlined {
    /// The object file.
    pub object: Vec<u8>,
    /// Its [`text_size`].
    pub size: u64,
    /// The features and the answer of each decision.
    pub trace: Batch,
}

impl Inliner {
    /// The compiler that the variable `RUSTC` names, or else `rustc` on `PATH`.
    ///
    /// # Errors
    ///
    /// Each constructor checks the version, then compiles one empty function through the channel.
    /// If either fails, [`Error::Toolchain`] names the version that is needed.
    pub fn rustc() -> Result<Self> {
        Self::rustc_at(variable("RUSTC").unwrap_or_else(|| "rustc".into()))
    }

    /// The `rustc` at this path, or of this name on `PATH`.
    pub fn rustc_at(program: impl AsRef<Path>) -> Result<Self> {
        Self::probe(Toolchain::at(toolchain::Kind::Rustc, program.as_ref())?)
    }

    /// The compiler that the variable `CLANG` names, or else the first of `clang`, `clang-22`,
    /// `clang-23` and so on that is on `PATH` and recent enough.
    pub fn clang() -> Result<Self> {
        Self::probe(Toolchain::find_clang()?)
    }

    /// The `clang` at this path, or of this name on `PATH`.
    pub fn clang_at(program: impl AsRef<Path>) -> Result<Self> {
        Self::probe(Toolchain::at(toolchain::Kind::Clang, program.as_ref())?)
    }

    fn probe(toolchain: Toolchain) -> Result<Self> {
        crate::scratch::remove_abandoned();
        let context = Context::new(&Supervisor::new())?;
        let module = toolchain.probe_module(context.workdir())?;
        let mut inliner = Self { toolchain, features: Vec::new(), keep_objects: false };
        let unfit = |reason: &str| inliner.toolchain.unfit(reason);
        let (_, features) = match inliner.drive(&module, &context, ANY_GROWTH, |_| Ok(false.into()))
        {
            Ok(driven) => driven,
            Err(error @ (Error::Io { .. } | Error::Cancelled)) => return Err(error),
            Err(error) => {
                return Err(unfit(&format!(
                    "its LLVM has no interactive inliner channel ({error})"
                )));
            }
        };
        if !features.iter().any(|name| name == DEFAULT_DECISION) {
            return Err(unfit("its LLVM does not send its default decision"));
        }
        inliner.features = features;
        Ok(inliner)
    }

    /// Sets whether [`Compiler::compile`] returns the object file as its artifact. Off by default.
    #[must_use]
    pub fn keep_objects(mut self, keep: bool) -> Self {
        self.keep_objects = keep;
        self
    }

    /// The compiler's path, or its name on `PATH`.
    pub fn program(&self) -> &Path {
        &self.toolchain.program
    }

    /// The first line of the compiler's `--version`.
    pub fn version(&self) -> &str {
        &self.toolchain.version
    }

    /// The names of the features that this compiler sends, in its order.
    pub fn features(&self) -> &[String] {
        &self.features
    }

    /// The words of the plain compile of `module`, from the program on, without `-o`.
    pub fn command(&self, module: &Module) -> Vec<OsString> {
        let command = self.toolchain.command(module);
        [command.get_program()].into_iter().chain(command.get_args()).map(OsStr::to_owned).collect()
    }

    /// Compiles `module` with no channel, and returns the object file.
    pub fn compile_plain(&self, module: &Module, context: &Context) -> Result<Vec<u8>> {
        let path = object_path(context)?;
        context.run(self.toolchain.command(module).arg("-o").arg(&path))?;
        read_object(module, path)
    }

    /// Compiles `module` on this thread, with a closure that may borrow and mutate.
    ///
    /// ```
    /// # use stepwell_compile_runner::{Module, llvm::Inliner, process::Supervisor, reward::Context};
    /// # let folder = tempfile::tempdir()?;
    /// # let source = folder.path().join("sum.rs");
    /// # std::fs::write(&source, "pub fn sum(v: &[u32]) -> u32 { v.iter().sum() }")?;
    /// # let args = ["--crate-type=lib", "-Copt-level=z", source.to_str().unwrap()];
    /// # let module = Module::new("sum", args);
    /// let (inliner, context) = (Inliner::rustc()?, Context::new(&Supervisor::new())?);
    /// let mut costs = Vec::new();
    /// let inlined = inliner.compile_with(&module, &context, |call| {
    ///     costs.push(call.feature("cost_estimate"));
    ///     call.default_decision()
    /// })?;
    /// assert_eq!(inlined.trace.len()?, costs.len());
    /// assert_eq!(inlined.object, inliner.compile_plain(&module, &context)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile_with<D: Into<Decision>>(
        &self,
        module: &Module,
        context: &Context,
        mut decide: impl FnMut(&CallSite<'_>) -> D,
    ) -> Result<Inlined> {
        Ok(self.drive(module, context, POLICY_GROWTH, |call| Ok(decide(call).into()))?.0)
    }

    fn replay(&self, module: &Module, context: &Context, actions: &[bool]) -> Result<Inlined> {
        let mismatch = |asked: &str| {
            let reason = format!("expected {} questions, as recorded, got {asked}", actions.len());
            Error::episode(module.name(), reason)
        };
        let replay_with = |growth| {
            let (inlined, _) = self.drive(module, context, growth, |call| {
                let action = actions.get(call.index()).ok_or_else(|| mismatch("more"))?;
                Ok((*action).into())
            })?;
            match inlined.trace.len()? {
                asked if asked == actions.len() => Ok(inlined),
                asked => Err(mismatch(&asked.to_string())),
            }
        };
        // A recording ends early if it met a limit, and then fits under that limit alone.
        let mut replayed = replay_with(ANY_GROWTH);
        for growth in [POLICY_GROWTH, LLVM_GROWTH] {
            if matches!(replayed, Err(Error::Episode { .. })) {
                replayed = replay_with(growth).or(replayed);
            }
        }
        replayed
    }

    /// Compiles through the channel. Also returns the names of the features.
    fn drive(
        &self,
        module: &Module,
        context: &Context,
        growth: f32,
        mut decide: impl FnMut(&CallSite<'_>) -> Result<Decision>,
    ) -> Result<(Inlined, Vec<String>)> {
        let (channel, path) = (Channel::new()?, object_path(context)?);
        let mut command = self.toolchain.command(module);
        command.args(self.toolchain.growth_args(module, growth));
        command.args(self.toolchain.channel_args(channel.base())).arg("-o").arg(&path);
        let child = context.spawn(&mut command)?;

        let (mut steps, mut logits) = (0, Vec::new());
        let log = channel.serve(module, child, |observation| {
            let decision = CallSite::ask(observation, steps, &mut decide)?;
            steps += 1;
            logits.extend(decision.logits);
            Ok(decision.inline.into())
        })?;

        let (Some(header), Ok([(_, mut trace)])) = (log.header, <[_; 1]>::try_from(log.traces))
        else {
            return Err(Error::protocol("the inliner must send exactly one context"));
        };
        if !logits.is_empty() {
            if logits.len() != steps {
                let reason = format!("only {} of {steps} decisions have logits", logits.len());
                return Err(Error::episode(module.name(), reason));
            }
            trace.insert(LOGITS, Tensor::from_slice(&[steps, 2], logits.as_flattened())?)?;
        }
        let object = read_object(module, path)?;
        let features = header.features().iter().map(|spec| spec.name().to_owned()).collect();
        Ok((Inlined { size: text_size(&object)?, object, trace }, features))
    }
}

impl Compiler for Inliner {
    type Policy = Policy;

    fn compile(
        &self,
        module: &Module,
        policy: Option<&Policy>,
        context: &Context,
    ) -> Result<Compiled> {
        let Inlined { object, size, trace } = match policy {
            None if context.reward_only() => {
                let size = text_size(&self.compile_plain(module, context)?)?;
                return Ok(Compiled::single(size as f64, None));
            }
            None => {
                self.drive(module, context, ANY_GROWTH, |call| Ok(call.default_decision().into()))?
                    .0
            }
            Some(Policy(Kind::Live(start))) => self.compile_with(module, context, start(module))?,
            Some(Policy(Kind::Replay(actions))) => self.replay(module, context, actions)?,
        };
        let compiled = Compiled::single(size as f64, Some(trace));
        Ok(if self.keep_objects { compiled.with_artifact(object) } else { compiled })
    }
}

/// Where the compiler is to write. Whatever an earlier compile in this context left there is
/// removed, so that it cannot pass for the new object.
fn object_path(context: &Context) -> Result<PathBuf> {
    let path = context.workdir().join("module.o");
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(Error::file("remove", &path, error))
        }
        _ => Ok(path),
    }
}

fn read_object(module: &Module, path: PathBuf) -> Result<Vec<u8>> {
    std::fs::read(&path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => {
            Error::MissingOutput { module: module.name().to_owned(), what: "object", path }
        }
        _ => Error::file("read", &path, error),
    })
}
