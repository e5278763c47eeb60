//! The main loop: keep every core compiling the flip that promises the most bytes per second.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use stepwell::compile_runner::llvm::Inliner;
use stepwell::compile_runner::reward::{Job, JobId, Pool};
use stepwell::compile_runner::{Error, Module};
use stepwell::streams::{Checkpoints, Rng};

use crate::climb::{Climb, Compile, Flip, Progress};
use crate::learner::Learner;
use crate::output::Output;
use crate::policy::policy;
use crate::terminal;

/// The noise added to the flips' scores, which are logarithms.
const TEMPERATURE: f32 = 0.3;
/// How many modules one choice looks at, so that it stays quick in a large corpus.
const MODULES_PER_CHOICE: usize = 32;
/// How many compiles of one module may fail in a row.
const MOST_FAILURES: u32 = 10;
/// The longest time between checkpoints. One is also saved whenever an object shrinks.
const SAVE_EVERY: Duration = Duration::from_secs(10);

/// The course of a search, over all the runs that it took.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The seconds spent, and the total size by then.
    pub(crate) curve: Vec<(f64, u64)>,
    draws: u64,
}

impl History {
    pub(crate) fn seconds(&self) -> f64 {
        self.curve.last().map_or(0.0, |(seconds, _)| *seconds)
    }
}

/// Why a search ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    OutOfTime,
    OutOfFlips,
    Interrupted,
}

/// A compile in flight.
struct Trial {
    climb: usize,
    flip: Flip,
    started: Instant,
}

pub(crate) struct Search {
    pub(crate) climbs: Vec<Climb>,
    pub(crate) history: History,
    pool: Pool<Inliner>,
    trials: HashMap<JobId, Trial>,
    learner: Learner,
    seed: u64,
    output: Output,
    checkpoints: Checkpoints,
    started: Instant,
    /// The seconds that earlier runs spent.
    earlier: f64,
}

impl Search {
    /// Restores the search of these modules under this seed if `output` has one, and measures them.
    pub(crate) fn new(
        mut pool: Pool<Inliner>,
        modules: &[Module],
        seed: u64,
        output: Output,
    ) -> Result<Self> {
        let started = Instant::now();
        let checkpoints = Checkpoints::open(output.checkpoints(pool.compiler(), modules, seed))?;
        let restore = || -> Result<(Learner, History, _)> {
            let Some(saved) = checkpoints.latest()? else {
                return Ok((Learner::new(seed, None)?, History::default(), BTreeMap::new()));
            };
            Ok((
                Learner::new(seed, Some(&saved))?,
                saved.value("history")?,
                saved.value("modules")?,
            ))
        };
        let (learner, history, progress) = restore().with_context(|| {
            format!("cannot go on; delete {} to start afresh", checkpoints.directory().display())
        })?;
        let earlier = history.seconds();
        if earlier > 0.0 {
            eprintln!(
                "Going on after {earlier:.0} s, with the best policies, the replay and the model. \
                 Compiles that ended after the last checkpoint are not restored."
            );
        }
        let (climbs, trials) = (measure(&mut pool, modules, progress)?, HashMap::new());
        Ok(Self {
            climbs,
            history,
            pool,
            trials,
            learner,
            seed,
            output,
            checkpoints,
            started,
            earlier,
        })
    }

    /// Searches until `budget` has passed since [`new`](Self::new) was called.
    pub(crate) fn run(&mut self, budget: Duration) -> Result<End> {
        self.save()?;
        let bar = terminal::seconds_bar(budget);
        let mut saved = Instant::now();
        let end = loop {
            let Some(left) = budget.checked_sub(self.started.elapsed()) else {
                break End::OutOfTime;
            };
            self.submit();
            if self.trials.is_empty() {
                break End::OutOfFlips;
            }
            // The compilers work while this thread saves.
            if self.climbs.iter().any(|climb| climb.unwritten) || saved.elapsed() > SAVE_EVERY {
                self.save()?;
                saved = Instant::now();
            }
            terminal::show_progress(&bar, self.started.elapsed(), &self.climbs);

            if let Some(finished) = self.pool.recv_timeout(left.min(Duration::from_secs(1))) {
                let trial = self.trials.remove(&finished.id).context("an unknown job ended")?;
                match finished.result {
                    Ok(collected) => self.record(&trial, collected.try_into()?)?,
                    Err(Error::Cancelled) => break End::Interrupted,
                    Err(error) => self.record_failure(&trial, error, &bar)?,
                }
            }
        };
        self.pool.cancel_pending();
        self.save()?;
        Ok(end)
    }

    /// Gives every idle worker a flip to try.
    fn submit(&mut self) {
        if self.trials.is_empty() && self.climbs.iter().all(|climb| climb.flips.is_empty()) {
            self.climbs.iter_mut().for_each(Climb::start_over);
        }
        while self.trials.len() < self.pool.workers()
            && let Some((index, flip)) = self.choose()
        {
            let climb = &mut self.climbs[index];
            let flip = climb.flips.swap_remove(flip);
            let job = Job::new(&climb.module).policy(policy(climb.rules_with(&flip)));
            let trial = Trial { climb: index, flip, started: Instant::now() };
            self.trials.insert(self.pool.submit(job), trial);
        }
    }

    /// Draws a module and one of its flips, from a softmax over the expected gain per second.
    fn choose(&mut self) -> Option<(usize, usize)> {
        let mut rng = Rng::new(self.seed, self.history.draws);
        self.history.draws += 1;
        let mut open = Vec::from_iter(self.climbs.iter().enumerate());
        open.retain(|(_, climb)| !climb.flips.is_empty());
        rng.shuffle(&mut open);

        let mut scores = Vec::new();
        for (module, climb) in open.into_iter().take(MODULES_PER_CHOICE) {
            let stakes = (climb.best.size as f32 / climb.seconds).ln();
            for (index, flip) in climb.flips.iter().enumerate() {
                let logit = self.learner.logit(flip.features.view(), flip.rule.inline);
                let gumbel = -(-rng.f64().ln()).ln() as f32;
                scores.push((logit + stakes + TEMPERATURE * gumbel, (module, index)));
            }
        }
        scores.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
    }

    fn record(&mut self, Trial { climb, flip, started }: &Trial, compile: Compile) -> Result<()> {
        let climb = &mut self.climbs[*climb];
        climb.seconds += 0.2 * (started.elapsed().as_secs_f32() - climb.seconds);
        climb.failures = 0;
        let saved = flip.size.saturating_sub(compile.size);
        self.learner.learn(&compile.calls, &flip.rule, flip.flipped, saved)?;
        match saved {
            0 => climb.reject(flip),
            _ => climb.accept(flip, compile),
        }
        Ok(())
    }

    /// A flip that breaks the compiler is rejected. If they all do, something else is wrong.
    fn record_failure(&mut self, trial: &Trial, error: Error, bar: &ProgressBar) -> Result<()> {
        let climb = &mut self.climbs[trial.climb];
        let name = climb.module.name();
        climb.failures += 1;
        ensure!(climb.failures < MOST_FAILURES, "`{name}` no longer compiles: {error}");
        if climb.failures == 1 {
            bar.suspend(|| eprintln!("warning: a trial of `{name}` is dropped: {error}"));
        }
        climb.reject(&trial.flip);
        Ok(())
    }

    /// Saves a checkpoint and then the results, so that no result is ever ahead of the checkpoint.
    fn save(&mut self) -> Result<()> {
        let seconds = self.earlier + self.started.elapsed().as_secs_f64();
        self.history.curve.push((seconds, self.climbs.iter().map(|climb| climb.best.size).sum()));
        let modules: BTreeMap<_, _> =
            self.climbs.iter().map(|climb| (climb.module.name(), &climb.progress)).collect();
        let draft = self.learner.save(self.checkpoints.begin(self.history.draws));
        draft.value("history", &self.history).value("modules", &modules).commit()?.wait()?;
        self.output.write(self.pool.compiler(), &mut self.climbs, &self.history)
    }
}

/// Compiles each module plainly and under its saved rules. One that fails is reported and left out.
fn measure(
    pool: &mut Pool<Inliner>,
    modules: &[Module],
    mut saved: BTreeMap<String, Progress>,
) -> Result<Vec<Climb>> {
    let bar = terminal::count_bar(modules.len());
    let mut waiting = Vec::from_iter(modules.iter().rev());
    let (mut running, mut climbs) = (HashMap::new(), Vec::new());
    loop {
        while running.len() < pool.workers()
            && let Some(module) = waiting.pop()
        {
            let progress = saved.remove(module.name());
            let rules = progress.as_ref().map_or(vec![], |progress| progress.rules.clone());
            // The pool runs the plain command first, since it has no baseline for the module yet.
            let id = pool.submit(Job::new(module).policy(policy(rules)));
            running.insert(id, (module, progress, Instant::now()));
        }
        let Some(finished) = pool.recv() else { break };
        let (module, progress, started) =
            running.remove(&finished.id).context("an unknown job ended")?;
        let name = module.name();
        let skip = |reason: String| {
            bar.suspend(|| eprintln!("skipped {name}: {reason}"));
            bar.inc(1);
        };
        let compile = match finished.result {
            Ok(collected) => Compile::try_from(collected)?,
            Err(error @ Error::Cancelled) => return Err(error.into()),
            Err(error) => {
                skip(format!("it does not compile: {error}"));
                continue;
            }
        };
        let sizes = (compile.default_size, compile.size);
        if progress.as_ref().is_some_and(|saved| (saved.default_size, saved.best_size) != sizes) {
            bar.suspend(|| eprintln!("`{name}` has changed, so its search starts afresh."));
            waiting.push(module);
            continue;
        }
        if compile.size > compile.default_size {
            // LLVM stops asking, and inlining, once a module has grown twentyfold.
            skip("the default decisions give a larger object than the plain compile".into());
            continue;
        }
        let seconds = started.elapsed().as_secs_f32() / 2.0;
        climbs.push(Climb::new(module.clone(), progress.unwrap_or_default(), compile, seconds));
        bar.inc(1);
    }
    ensure!(!climbs.is_empty(), "none of the inputs compiles");
    climbs.sort_by(|a, b| a.module.name().cmp(b.module.name()));
    Ok(climbs)
}
