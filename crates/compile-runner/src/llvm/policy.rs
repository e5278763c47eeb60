//! What answers the inliner's questions.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use stepwell_batch::Batch;

use super::protocol::{Header, Observation};
use crate::{Error, Module, Result};

/// The key of a trace that holds the policy's answers: `i64`, 1 to inline and 0 to decline.
pub const DECISION: &str = "inlining_decision";
/// The feature that holds the answer of LLVM's own heuristic.
pub const DEFAULT_DECISION: &str = "inlining_default";
/// The key of a trace that holds [`Decision::logits`], as `f32` `[steps, 2]`, under MLGO's name.
pub const LOGITS: &str = "CategoricalProjectionNetwork_logits";

/// A call that LLVM could inline, described by named integers.
///
/// [`Inliner::features`](super::Inliner::features) lists the names. LLVM sends no function names.
#[derive(Debug)]
pub struct CallSite<'a> {
    header: &'a Header,
    index: usize,
    values: Vec<i64>,
    /// The first name asked for that does not exist.
    unknown: OnceCell<String>,
}

impl<'a> CallSite<'a> {
    /// Puts `observation` to `decide`, and checks that it used only features that exist.
    pub(super) fn ask(
        observation: &Observation<'a>,
        index: usize,
        decide: impl FnOnce(&Self) -> Result<Decision>,
    ) -> Result<Decision> {
        let header = observation.header();
        if let Some(spec) = header.features().iter().find(|spec| !spec.is_one_integer()) {
            return Err(Error::protocol(format!("feature `{}` is not one i64", spec.name())));
        }
        let values = observation.bytes().as_chunks().0.iter().copied().map(i64::from_ne_bytes);
        let call = Self { header, index, values: values.collect(), unknown: OnceCell::new() };
        let decision = decide(&call)?;
        call.unknown.get().map_or(Ok(decision), |name| Err(header.unknown_feature(name)))
    }

    /// The value of a feature, such as `"cost_estimate"`.
    ///
    /// A name that does not exist gives 0 here, and then fails the compile with
    /// [`Error::UnknownFeature`].
    pub fn feature(&self, name: &str) -> i64 {
        self.get(name).unwrap_or_else(|| {
            self.unknown.get_or_init(|| name.to_owned());
            0
        })
    }

    /// The value of a feature that this version of LLVM may lack.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.header.position(name).map(|at| self.values[at])
    }

    /// Every value, in the order of [`Inliner::features`](super::Inliner::features).
    pub fn values(&self) -> &[i64] {
        &self.values
    }

    /// Whether LLVM's own heuristic would inline this call.
    pub fn default_decision(&self) -> bool {
        self.feature(DEFAULT_DECISION) != 0
    }

    /// How many decisions of this compile came before.
    pub fn index(&self) -> usize {
        self.index
    }
}

/// A policy's answer. A `bool` converts into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether to inline.
    pub inline: bool,
    /// The logits of declining and of inlining, for the trace. Give them always or never.
    pub logits: Option<[f32; 2]>,
}

impl Decision {
    /// A decision that was sampled from `logits`, which the trace keeps under
    /// [`LOGITS`]. MLGO's PPO trainer needs them.
    pub fn with_logits(inline: bool, logits: [f32; 2]) -> Self {
        Self { inline, logits: Some(logits) }
    }
}

impl From<bool> for Decision {
    fn from(inline: bool) -> Self {
        Self { inline, logits: None }
    }
}

/// An inlining policy that the workers of a pool can share. Clones are cheap.
///
/// ```
/// use stepwell_compile_runner::llvm::Policy;
///
/// let cheap_calls = Policy::new(|call| call.feature("cost_estimate") < 5);
/// let first_ten = Policy::per_episode(|_module| {
///     let mut inlined = 0;
///     move |call| {
///         let inline = call.default_decision() && inlined < 10;
///         inlined += usize::from(inline);
///         inline
///     }
/// });
/// let recorded = Policy::replay([true, false, true]);
/// ```
#[derive(Clone)]
pub struct Policy(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    /// Makes the function that decides for one episode.
    Live(Arc<dyn Fn(&Module) -> Decider + Send + Sync>),
    Replay(Arc<[bool]>),
}

type Decider = Box<dyn FnMut(&CallSite<'_>) -> Decision>;

impl Policy {
    /// A policy that calls `decide` at every call site.
    pub fn new<D: Into<Decision>>(
        decide: impl Fn(&CallSite<'_>) -> D + Send + Sync + 'static,
    ) -> Self {
        let decide = Arc::new(decide);
        Self::per_episode(move |_| {
            let decide = decide.clone();
            move |call| decide(call)
        })
    }

    /// A policy with state, such as a random generator: `start` makes one closure for each compile,
    /// on the thread that runs it.
    pub fn per_episode<F, D>(start: impl Fn(&Module) -> F + Send + Sync + 'static) -> Self
    where
        F: FnMut(&CallSite<'_>) -> D + 'static,
        D: Into<Decision>,
    {
        Self(Kind::Live(Arc::new(move |module| {
            let mut decide = start(module);
            Box::new(move |call| decide(call).into())
        })))
    }

    /// A policy that gives these answers in order. The compile fails with [`Error::Episode`] if the
    /// compiler asks more or fewer questions.
    pub fn replay(actions: impl IntoIterator<Item = bool>) -> Self {
        Self(Kind::Replay(actions.into_iter().collect()))
    }

    /// [`replay`](Self::replay) of the decisions in a trace, which gives the same object again.
    pub fn replay_trace(trace: &Batch) -> Result<Self> {
        let decisions = trace.get(DECISION)?.to_vec::<i64>()?;
        Ok(Self::replay(decisions.iter().map(|&decision| decision != 0)))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Live(_) => f.write_str("Policy(<closure>)"),
            Kind::Replay(actions) => write!(f, "Policy(<{} actions>)", actions.len()),
        }
    }
}
