//! The bookkeeping that turns one module's costs into rewards.

use std::fmt;

use stepwell_batch::Batch;

use super::{Baseline, Compiled, Compiler, Context, Outcome, RewardStat, relative_reward};
use crate::process::Supervisor;
use crate::{Error, Module, Result};

/// The key that a [`Collector`] adds to each trace: `f32`, with the same value at every step.
pub const REWARD: &str = "reward";

/// Compiles a module under a policy and rewards the result against the module's baseline.
/// The [module's page](super) has an example.
pub struct Collector<C> {
    compiler: C,
    decay: f64,
    pub(super) supervisor: Supervisor,
    observers: Vec<Observer>,
}

type Observer = Box<dyn Fn(&Collected) + Send + Sync>;

/// The data of one module under one policy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collected {
    /// The module's name.
    pub module: String,
    /// One episode for each key, in the order of the keys.
    pub episodes: Vec<Episode>,
    /// The module's baseline after this compile, to pass to the next one.
    pub baseline: Baseline,
    /// The tag that the caller gave.
    pub model_id: Option<u64>,
    /// The [`Compiled::artifact`] of the compile that these episodes come from.
    pub artifact: Option<Vec<u8>>,
}

/// The result for one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Episode {
    /// The key.
    pub key: String,
    /// The cost under the policy.
    pub cost: f64,
    /// The cost under the compiler's own heuristic.
    pub default_cost: f64,
    /// The [`relative_reward`] of `cost` against `default_cost`.
    pub reward: f64,
    /// The compiler's trace, with [`REWARD`] added. That reward is against the moving average
    /// from before this compile.
    pub trace: Option<Batch>,
    steps: usize,
}

impl Episode {
    /// The rows of the trace.
    pub fn steps(&self) -> usize {
        self.steps
    }
}

impl Collected {
    /// The rows of all traces together.
    pub fn steps(&self) -> usize {
        self.episodes.iter().map(Episode::steps).sum()
    }

    /// The cost of all keys together.
    pub fn cost(&self) -> f64 {
        self.episodes.iter().map(|episode| episode.cost).sum()
    }
}

/// The compiles of one job, not yet scored.
pub(super) struct Measured {
    pub(super) baseline: Baseline,
    compiled: Compiled,
    under_policy: bool,
}

impl<C: Compiler> Collector<C> {
    /// A collector with a default [`Supervisor`], a decay of 1 and no observers.
    pub fn new(compiler: C) -> Self {
        crate::scratch::remove_abandoned();
        Self { compiler, decay: 1.0, supervisor: Supervisor::new(), observers: Vec::new() }
    }

    /// Sets how much of the moving average each result keeps, from 0 to 1:
    /// `average = average · decay + cost · (1 − decay)`. At 1 it stays the default cost.
    pub fn decay(mut self, decay: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&decay) {
            return Err(Error::invalid(format!("the decay is 0 to 1, got {decay}")));
        }
        self.decay = decay;
        Ok(self)
    }

    /// Sets the timeout and the cancellation manager of the compiler's processes.
    #[must_use]
    pub fn supervisor(mut self, supervisor: Supervisor) -> Self {
        self.supervisor = supervisor;
        self
    }

    /// Adds a function that sees each result before it is returned.
    #[must_use]
    pub fn observer(mut self, observer: impl Fn(&Collected) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// The compiler.
    pub fn compiler(&self) -> &C {
        &self.compiler
    }

    /// Compiles `module` and computes its rewards.
    ///
    /// | `policy` | `baseline` | Compiles |
    /// |---|---|---|
    /// | given | `None` | the default for its cost only, then the policy |
    /// | given | given | the policy |
    /// | `None` | `None` | the default, which also gives the baseline |
    /// | `None` | given | the default, for its trace; the baseline is returned unchanged |
    ///
    /// # Errors
    ///
    /// The compiler's own error, with no compile after it. [`Error::Episode`] if the keys differ
    /// from the baseline's, or a cost is negative or not finite.
    pub fn collect_data(
        &self,
        module: &Module,
        policy: Option<&C::Policy>,
        baseline: Option<&Baseline>,
        model_id: Option<u64>,
    ) -> Result<Collected> {
        let measured = self.measure(module, policy, baseline.cloned(), &self.supervisor)?;
        self.score(module, measured, model_id)
    }

    pub(super) fn measure(
        &self,
        module: &Module,
        policy: Option<&C::Policy>,
        mut baseline: Option<Baseline>,
        supervisor: &Supervisor,
    ) -> Result<Measured> {
        let compile = |policy, reward_only| {
            supervisor.scope.wait_while_paused();
            if supervisor.scope.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let context = Context::new(supervisor)?.with_reward_only(reward_only);
            let compiled = self.compiler.compile(module, policy, &context)?;
            for (key, outcome) in &compiled.outcomes {
                check_cost(module, key, "cost", outcome.cost)?;
            }
            Ok(compiled)
        };
        if baseline.is_none() && policy.is_some() {
            baseline = Some(start_baseline(&compile(None, true)?));
        }
        let compiled = compile(policy, false)?;
        let baseline = baseline.unwrap_or_else(|| start_baseline(&compiled));
        Ok(Measured { baseline, compiled, under_policy: policy.is_some() })
    }

    pub(super) fn score(
        &self,
        module: &Module,
        Measured { mut baseline, compiled, under_policy }: Measured,
        model_id: Option<u64>,
    ) -> Result<Collected> {
        let mismatch = |key, has, lacks| {
            Error::episode(module.name(), format!("key `{key}` is in the {has}, not the {lacks}"))
        };
        if let Some(key) = baseline.keys().find(|key| !compiled.outcomes.contains_key(*key)) {
            return Err(mismatch(key.clone(), "baseline", "result"));
        }
        let mut episodes = Vec::with_capacity(compiled.outcomes.len());
        for (key, Outcome { cost, mut trace }) in compiled.outcomes {
            let Some(RewardStat { default_cost, moving_average }) = baseline.get_mut(&key) else {
                return Err(mismatch(key, "result", "baseline"));
            };
            check_cost(module, &key, "default cost", *default_cost)?;
            check_cost(module, &key, "moving average", *moving_average)?;
            let steps = match &mut trace {
                Some(trace) => add_reward(trace, relative_reward(cost, *moving_average) as f32)?,
                None => 0,
            };
            if under_policy {
                *moving_average = *moving_average * self.decay + cost * (1.0 - self.decay);
            }
            let (default_cost, reward) = (*default_cost, relative_reward(cost, *default_cost));
            episodes.push(Episode { key, cost, default_cost, reward, trace, steps });
        }
        let (module, artifact) = (module.name().to_owned(), compiled.artifact);
        let collected = Collected { module, episodes, baseline, model_id, artifact };
        self.observers.iter().for_each(|observer| observer(&collected));
        Ok(collected)
    }
}

fn start_baseline(default: &Compiled) -> Baseline {
    let stat = |outcome: &Outcome| RewardStat::new(outcome.cost, outcome.cost);
    default.outcomes.iter().map(|(key, outcome)| (key.clone(), stat(outcome))).collect()
}

fn check_cost(module: &Module, key: &str, what: &str, cost: f64) -> Result<()> {
    if cost.is_finite() && cost >= 0.0 {
        return Ok(());
    }
    let reason = format!("key `{key}`: expected a finite {what} of at least 0, got {cost}");
    Err(Error::episode(module.name(), reason))
}

/// Gives every step `reward`, and returns how many there are.
fn add_reward(trace: &mut Batch, reward: f32) -> Result<usize> {
    let steps = trace.len()?;
    trace.insert(REWARD, vec![reward; steps])?;
    Ok(steps)
}

impl<C> fmt::Debug for Collector<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector")
            .field("decay", &self.decay)
            .field("supervisor", &self.supervisor)
            .finish_non_exhaustive()
    }
}
