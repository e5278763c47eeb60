//! Runs links side by side, and keeps the search's clock.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use stepwell::compile_runner::Error;
use stepwell::compile_runner::reward::{Collector, Job, Pool};

use crate::link::{Link, Measurement};
use crate::options::Options;
use crate::recipe::Recipe;
use crate::report::Point;
use crate::{cargo, terminal};

/// How often a wait looks for Ctrl-C and moves the progress bar.
const TICK: Duration = Duration::from_millis(100);
/// Inlining a recursive function can take without end. A link is given up once it has taken this
/// many times as long as the last ones, and this much more.
const PATIENCE: (u32, Duration) = (10, Duration::from_secs(30));

pub(super) struct Links<'a> {
    pool: Pool<Link>,
    is_interrupted: &'a dyn Fn() -> bool,
    bar: ProgressBar,
    started: Instant,
    budget: Duration,
    /// How long one link takes while every worker is busy, once that is known.
    pace: Option<Duration>,
    earlier_seconds: f64,
    count: usize,
}

impl<'a> Links<'a> {
    /// The clock starts now, and adds to what `earlier` runs have spent.
    pub(super) fn new(
        link: &Link,
        options: &Options,
        earlier: Point,
        is_interrupted: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        let workers = options.jobs.map_or_else(thread::available_parallelism, Ok)?.get();
        let budget = Duration::from_secs(options.seconds);
        let collector = Collector::new(link.clone()).supervisor(cargo::patient_supervisor());
        let earlier_turns = earlier.links.div_ceil(workers) as u32;
        Ok(Self {
            pool: Pool::new(collector, workers)?,
            is_interrupted,
            bar: terminal::search_bar(budget),
            started: Instant::now(),
            budget,
            pace: Duration::from_secs_f64(earlier.seconds).checked_div(earlier_turns),
            earlier_seconds: earlier.seconds,
            count: earlier.links,
        })
    }

    pub(super) fn workers(&self) -> usize {
        self.pool.workers()
    }

    pub(super) fn bar(&self) -> &ProgressBar {
        &self.bar
    }

    /// The point in the search's history at which the smallest program has `size`.
    pub(super) fn now(&self, size: u64) -> Point {
        let seconds = self.earlier_seconds + self.started.elapsed().as_secs_f64();
        Point { seconds, links: self.count, size }
    }

    /// The part of the budget that is used, from 0 to 1 and beyond.
    pub(super) fn spent(&self) -> f64 {
        self.started.elapsed().div_duration_f64(self.budget)
    }

    /// How many more links each worker has time for.
    pub(super) fn turns_left(&self) -> usize {
        let left = self.budget.saturating_sub(self.started.elapsed());
        self.pace.map_or(0, |pace| left.div_duration_f64(pace).round() as usize)
    }

    /// Links each recipe, and gives the outcomes in their order. Only Ctrl-C fails them all.
    pub(super) fn run(&mut self, recipes: &[Recipe]) -> Result<Vec<Result<Measurement>>> {
        let module = self.pool.compiler().module().clone();
        for recipe in recipes {
            self.pool.submit(Job::new(&module).policy(recipe.clone()));
        }
        let (started, mut last_ended) = (Instant::now(), Instant::now());
        let mut outcomes = BTreeMap::new();
        while self.pool.pending() > 0 {
            if (self.is_interrupted)() {
                self.pool.cancel_pending();
                return Err(Error::Cancelled.into());
            }
            if self.pace.is_some_and(|pace| last_ended.elapsed() > pace * PATIENCE.0 + PATIENCE.1) {
                self.pool.cancel_pending();
            }
            self.bar.set_position(self.started.elapsed().as_secs());
            if let Some(finished) = self.pool.recv_timeout(TICK) {
                last_ended = Instant::now();
                let outcome = match finished.result {
                    Ok(linked) => Ok(rmp_serde::from_slice(&linked.artifact.unwrap_or_default())?),
                    Err(Error::Cancelled) => Err(anyhow!("it takes too long")),
                    Err(error) => Err(error.into()),
                };
                outcomes.insert(finished.id, outcome);
            }
        }
        self.count += recipes.len();
        if self.pace.is_none() || outcomes.values().all(Result::is_ok) {
            self.pace = Some(started.elapsed() / recipes.len().div_ceil(self.workers()) as u32);
        }
        Ok(outcomes.into_values().collect())
    }
}
