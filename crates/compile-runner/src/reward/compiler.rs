//! The trait that a measurable program implements, with its input and its result.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use stepwell_batch::Batch;
use tempfile::TempDir;

use crate::process::{Child, Output, Supervisor};
use crate::{Module, Result};

/// The key of a compile that has a single cost.
pub const DEFAULT_KEY: &str = "default";

/// A program whose cost depends on a policy. The [module's page](super) has an example.
///
/// A pool calls one compiler from all its workers at once.
pub trait Compiler {
    /// What steers a compile: a closure, a model's weights, a list of flags.
    type Policy: ?Sized;

    /// Compiles `module` once under `policy`, or under the program's own heuristic for `None`.
    ///
    /// Start processes through `context`, so that they time out and can be cancelled, and write
    /// files under [`Context::workdir`], so that they are removed.
    fn compile(
        &self,
        module: &Module,
        policy: Option<&Self::Policy>,
        context: &Context,
    ) -> Result<Compiled>;
}

/// The surroundings of one compile: a supervisor, and a directory that goes with the last clone.
#[derive(Clone, Debug)]
pub struct Context {
    supervisor: Supervisor,
    workdir: Arc<TempDir>,
    reward_only: bool,
}

impl Context {
    /// Makes a context, for calling a [`Compiler`] without a [`Collector`](super::Collector).
    pub fn new(supervisor: &Supervisor) -> Result<Self> {
        let workdir = Arc::new(crate::scratch::directory(&std::env::temp_dir())?);
        Ok(Self { supervisor: supervisor.clone(), workdir, reward_only: false })
    }

    /// Sets [`reward_only`](Self::reward_only).
    #[must_use]
    pub fn with_reward_only(mut self, reward_only: bool) -> Self {
        self.reward_only = reward_only;
        self
    }

    /// Whether only the costs will be used, so that the compiler may skip traces and the artifact.
    pub fn reward_only(&self) -> bool {
        self.reward_only
    }

    /// The absolute path of a directory that this compile alone uses, and that starts empty.
    pub fn workdir(&self) -> &Path {
        self.workdir.path()
    }

    /// Whether the result is no longer wanted. Long work outside any process should look.
    pub fn is_cancelled(&self) -> bool {
        self.supervisor.scope.is_cancelled()
    }

    /// Whether its processes are paused. A compiler whose work runs elsewhere passes that on.
    pub fn is_paused(&self) -> bool {
        self.supervisor.scope.is_paused()
    }

    /// [`Supervisor::run`], with `TMPDIR` set to the [`workdir`](Self::workdir) so that a killed
    /// compiler's temporary files are removed too.
    pub fn run(&self, command: &mut Command) -> Result<Output> {
        self.supervisor.run(command.env("TMPDIR", self.workdir()))
    }

    /// [`Supervisor::spawn`], with `TMPDIR` set in the same way.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        self.supervisor.spawn(command.env("TMPDIR", self.workdir()))
    }
}

/// What one compile measured.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Compiled {
    /// One outcome for each separately rewarded part: the whole module for inlining, each function
    /// for register allocation. Every compile of one module must give the same keys.
    pub outcomes: BTreeMap<String, Outcome>,
    /// What the compiler produced, such as the object file, if it is to be kept.
    pub artifact: Option<Vec<u8>>,
}

/// The result for one key of a compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Lower is better. It must be finite and not negative.
    pub cost: f64,
    /// The decisions that led to it, one row a step.
    pub trace: Option<Batch>,
}

impl Compiled {
    /// A result with no keys yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A result with the one key [`DEFAULT_KEY`].
    pub fn single(cost: f64, trace: Option<Batch>) -> Self {
        Self::new().with_outcome(DEFAULT_KEY, cost, trace)
    }

    /// Adds a key.
    #[must_use]
    pub fn with_outcome(mut self, key: impl Into<String>, cost: f64, trace: Option<Batch>) -> Self {
        self.outcomes.insert(key.into(), Outcome { cost, trace });
        self
    }

    /// Sets the artifact.
    #[must_use]
    pub fn with_artifact(mut self, artifact: Vec<u8>) -> Self {
        self.artifact = Some(artifact);
        self
    }
}
