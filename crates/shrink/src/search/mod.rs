//! The search: first the flags, one change to a link, and then rules, many flips to a link.
//!
//! Rules are found in rounds. A round starts from the best rules plus the last round's winners, and
//! runs these links side by side:
//!
//! - one of just those rules, which *confirms* the winners if it is the smallest so far;
//! - several *trials*, each with a set of flips on top. A flip that is credited with a saving
//!   against the first link is a winner.
//!
//! Credit is an estimate and winners may spoil each other, so only a confirmed recipe is ever the
//! result. The last round has no trials.

mod flips;
mod graph;
mod learner;
mod links;

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use stepwell::compile_runner::OutputDirectory;
use stepwell::streams::Checkpoints;

use self::flips::{Candidate, Queue, Tried};
use self::graph::{Flip, Graph, credit};
use self::learner::Learner;
use self::links::Links;
use crate::link::{Link, Measurement};
use crate::options::Options;
use crate::program::Sizes;
use crate::recipe::{Change, Flags, Recipe, RulesFile};
use crate::report::{Point, percent};

/// The part of a run's budget after which no more flags are tried, if rules can be.
const FLAGS_SHARE: f64 = 1.0 / 6.0;
/// Fewer links to a round spend more on confirming; more leave more winners to spoil each other.
const ROUND_LINKS: usize = 6;

/// What a search has found, over all the runs that it took.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) best: Recipe,
    pub(crate) best_sizes: Sizes,
    /// Under the best flags, with no rules.
    pub(crate) flags_sizes: Sizes,
    /// One point after each set of links.
    pub(crate) history: Vec<Point>,
}

impl Summary {
    pub(crate) fn latest(&self) -> Point {
        self.history.last().copied().unwrap_or_default()
    }
}

/// All that a checkpoint holds besides the learner.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    summary: Summary,
    /// The link of the best recipe.
    measurement: Measurement,
    untried_changes: VecDeque<Change>,
    /// To be confirmed. The greatest saving is last, so that it overrules the others.
    winners: Vec<Flip>,
    tried: Tried,
}

pub(crate) struct Search<'a> {
    link: &'a Link,
    links: Links<'a>,
    progress: Progress,
    learner: Learner,
    learns: bool,
    checkpoints: Checkpoints,
    has_warned: bool,
}

impl<'a> Search<'a> {
    /// Goes on from the checkpoint in `output` of a search that began the same way, or else begins.
    pub(crate) fn new(
        link: &'a Link,
        earlier: Option<&RulesFile>,
        options: &Options,
        output: &OutputDirectory,
        is_interrupted: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        let directory = output.path(format!("checkpoints/{:08x}", identity(link, earlier)));
        let unusable = || format!("cannot go on; delete {} to start afresh", directory.display());
        let checkpoints = Checkpoints::open(&directory)?;
        let saved = checkpoints.latest().with_context(unusable)?;
        let learner = Learner::new(saved.as_ref()).with_context(unusable)?;
        let progress = saved.map(|saved| saved.value("progress")).transpose();
        let progress: Progress = progress.with_context(unusable)?.unwrap_or_default();
        let reached @ Point { links, seconds, .. } = progress.summary.latest();
        if links > 0 {
            eprintln!("Going on after {links} links in {seconds:.0} s.");
        }

        let mut search = Self {
            link,
            links: Links::new(link, options, reached, is_interrupted)?,
            progress,
            learner,
            learns: !options.fixed_order,
            checkpoints,
            has_warned: false,
        };
        if links == 0 {
            search.begin(earlier)?;
        }
        Ok(search)
    }

    /// Searches until the budget is spent or nothing is left to try. Calls `record` after each checkpoint.
    pub(crate) fn run(mut self, mut record: impl FnMut(&Summary) -> Result<()>) -> Result<()> {
        loop {
            self.save()?;
            record(&self.progress.summary)?;
            let Point { links, size, .. } = self.progress.summary.latest();
            let change = percent(size, self.link.baseline().sizes().code);
            self.links.bar().set_message(format!("{change:+.2}% after {links} links"));

            let trials = self.plan_trials();
            let has_time_for_flags = match trials.is_empty() {
                true => self.links.turns_left() > 0,
                false => self.links.spent() < FLAGS_SHARE,
            };
            if has_time_for_flags && !self.progress.untried_changes.is_empty() {
                self.try_flags()?;
                continue;
            }
            if trials.is_empty() && self.progress.winners.is_empty() {
                return Ok(());
            }
            // Other flags would void the rules.
            self.progress.untried_changes.clear();
            self.run_round(&trials)?;
        }
    }

    /// Takes the flags and rules of `earlier`, or else the best of the first flags.
    fn begin(&mut self, earlier: Option<&RulesFile>) -> Result<()> {
        let Some(earlier) = earlier else {
            let changes = Change::steps_from(&Flags::default(), self.link.baseline().format());
            self.progress.untried_changes = changes.into();
            return self.try_flags();
        };
        self.progress.summary.best.flags = earlier.flags().clone();
        self.try_flags()?;
        let graph = Graph::new(&self.progress.measurement);
        let rules = earlier.matching(self.link.functions());
        let flips = rules.iter().map(|(id, action)| Flip { functions: vec![id], action });
        self.progress.winners = flips.filter(|it| !flips::overrides_source(it, &graph)).collect();
        let (all, kept) = (earlier.rule_count(), self.progress.winners.len());
        self.note(&format!("{} of the {all} earlier rules no longer match.", all - kept));
        Ok(())
    }

    /// Gives each worker one change to the best flags, and keeps the change that gains most. Next
    /// come a further step of its setting, and the other changes that gained. The first time, one
    /// worker links the flags unchanged.
    fn try_flags(&mut self) -> Result<()> {
        let is_first = self.progress.summary.history.is_empty();
        let untried = &mut self.progress.untried_changes;
        let count = untried.len().min(self.links.workers() - usize::from(is_first));
        let changes = Vec::from_iter(untried.drain(..count));
        let flags = self.progress.summary.best.flags.clone();
        let changed = changes.iter().map(|change| flags.with(change));
        let all_flags = is_first.then(|| flags.clone()).into_iter().chain(changed);
        let recipes = Vec::from_iter(all_flags.map(Recipe::without_rules));

        let mut outcomes = self.links.run(&recipes)?.into_iter();
        if is_first && let Some(outcome) = outcomes.next() {
            self.set_best(Recipe::without_rules(flags.clone()), outcome.context("cannot link")?);
        }
        let mut gains = Vec::new();
        for (change, outcome) in changes.into_iter().zip(outcomes) {
            let smaller = self.unless_failed(outcome).filter(|it| self.is_smallest(it));
            gains.extend(smaller.map(|measurement| (change, measurement)));
        }
        gains.sort_by_key(|(_, measurement)| Reverse(measurement.sizes().code));
        if let Some((kept, measurement)) = gains.pop() {
            self.set_best(Recipe::without_rules(flags.with(&kept)), measurement);
            let mut onward = Change::steps_from(&flags.with(&kept), self.link.baseline().format());
            onward.retain(|change| change.has_setting_of(&kept) && !flags.has(change));
            let others = gains.into_iter().map(|(change, _)| change);
            let others = others.chain(std::mem::take(&mut self.progress.untried_changes));
            onward.extend(others.filter(|change| !change.has_setting_of(&kept)));
            self.progress.untried_changes = onward.into();
        }
        self.progress.summary.flags_sizes = self.progress.summary.best_sizes;
        self.add_point();
        Ok(())
    }

    /// As many trials as fill a round and leave time to confirm their winners.
    fn plan_trials(&self) -> Vec<Vec<Candidate>> {
        let workers = self.links.workers();
        let turns = self.links.turns_left().saturating_sub(1).min(ROUND_LINKS.div_ceil(workers));
        let confirming = usize::from(!self.progress.winners.is_empty());
        let count = (turns * workers).saturating_sub(confirming);

        let Progress { summary, measurement, tried, .. } = &self.progress;
        let candidates = flips::candidates(&Graph::new(measurement), &summary.best.rules, tried);
        let mut queue = Queue::new(candidates, |it| self.learner.expected_saving(it));
        std::iter::from_fn(|| queue.take_trial()).take(count).collect()
    }

    fn run_round(&mut self, trials: &[Vec<Candidate>]) -> Result<()> {
        let winners = std::mem::take(&mut self.progress.winners);
        let base = with_flips(&self.progress.summary.best, &winners);
        let mut recipes = Vec::from_iter((!winners.is_empty()).then(|| base.clone()));
        recipes.extend(trials.iter().map(|trial| with_flips(&base, flips_of(trial))));
        let mut outcomes = self.links.run(&recipes)?;
        let trial_outcomes = outcomes.split_off(recipes.len() - trials.len());

        let base_measurement = match outcomes.pop() {
            Some(outcome) => self.unless_failed(outcome),
            None => Some(self.progress.measurement.clone()),
        };
        // If the winners do not link, the trials on top of them show nothing.
        if let Some(base_measurement) = base_measurement {
            let new_winners = self.judge(trials, trial_outcomes, &base_measurement)?;
            if self.is_smallest(&base_measurement) {
                self.set_best(base, base_measurement);
            } else {
                self.progress.winners = self.still_winning(winners, &base_measurement);
            }
            self.progress.winners.extend(new_winners);
        }
        self.add_point();
        Ok(())
    }

    /// Credits the flips of `trials` against `base`, learns from them, and returns the winners.
    fn judge(
        &mut self,
        trials: &[Vec<Candidate>],
        outcomes: Vec<Result<Measurement>>,
        base: &Measurement,
    ) -> Result<Vec<Flip>> {
        let (base, mut winners) = (Graph::new(base), Vec::new());
        for (trial, outcome) in trials.iter().zip(outcomes) {
            trial.iter().for_each(|candidate| self.progress.tried.add(candidate));
            let Some(measurement) = self.unless_failed(outcome) else { continue };
            let savings =
                credit(&Vec::from_iter(flips_of(trial)), &base, &Graph::new(&measurement));
            for (candidate, saved) in trial.iter().zip(savings) {
                self.learner.add(candidate, saved)?;
                if saved > 0 {
                    winners.push((saved, &candidate.flip));
                }
            }
        }
        if self.learns {
            self.learner.train()?;
        }
        winners.sort_by_key(|(saved, _)| *saved);
        Ok(winners.into_iter().map(|(_, flip)| flip.clone()).collect())
    }

    /// Of winners that were no gain together, those to try again: the ones that still saved bytes,
    /// provided that some did not.
    fn still_winning(&self, winners: Vec<Flip>, together: &Measurement) -> Vec<Flip> {
        let (before, after) = (Graph::new(&self.progress.measurement), Graph::new(together));
        let savings = credit(&Vec::from_iter(&winners), &before, &after);
        if savings.iter().all(|&saved| saved > 0) {
            return Vec::new();
        }
        let credited = winners.into_iter().zip(savings);
        credited.filter_map(|(flip, saved)| (saved > 0).then_some(flip)).collect()
    }

    fn is_smallest(&self, measurement: &Measurement) -> bool {
        measurement.sizes().code < self.progress.summary.best_sizes.code
    }

    fn set_best(&mut self, recipe: Recipe, measurement: Measurement) {
        self.progress.summary.best = recipe;
        self.progress.summary.best_sizes = measurement.sizes();
        self.progress.measurement = measurement;
    }

    /// A link that fails only loses what it was to try. The first is reported.
    fn unless_failed(&mut self, outcome: Result<Measurement>) -> Option<Measurement> {
        if let Err(error) = &outcome
            && !std::mem::replace(&mut self.has_warned, true)
        {
            self.note(&format!("warning: a link is dropped: {error:#}"));
        }
        outcome.ok()
    }

    fn note(&self, message: &str) {
        self.links.bar().suspend(|| eprintln!("{message}"));
    }

    fn add_point(&mut self) {
        let summary = &mut self.progress.summary;
        summary.history.push(self.links.now(summary.best_sizes.code));
    }

    fn save(&mut self) -> Result<()> {
        let draft = self.checkpoints.begin(self.progress.summary.latest().links as u64);
        self.learner.save(draft).value("progress", &self.progress).commit()?.wait()?;
        Ok(())
    }
}

fn flips_of(trial: &[Candidate]) -> impl Iterator<Item = &Flip> {
    trial.iter().map(|candidate| &candidate.flip)
}

fn with_flips<'a>(recipe: &Recipe, flips: impl IntoIterator<Item = &'a Flip>) -> Recipe {
    let mut recipe = recipe.clone();
    recipe.rules.extend(flips.into_iter().flat_map(Flip::rules));
    recipe
}

/// Tells searches apart: by the program, and by the rules that they began with.
fn identity(link: &Link, earlier: Option<&RulesFile>) -> u32 {
    let earlier = earlier.map(RulesFile::to_string).unwrap_or_default();
    crc_fast::crc32_iscsi(format!("{} {earlier}", link.checksum()).as_bytes())
}
