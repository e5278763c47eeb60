//! Runs links side by side, and keeps the search within its budget.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use stepwell::compile_runner::Error;
use stepwell::compile_runner::reward::{Collector, Job, Pool};

use crate::link::{Link, Measurement};
use crate::options::{Budget, Options};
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
    budget: Budget,
    /// How long one link takes while every worker is busy, once that is known.
    pace: Option<Duration>,
    /// Where the earlier runs stopped.
    earlier: Point,
    /// The links of this run that have ended.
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
        let budget = options.budget();
        let collector = Collector::new(link.clone()).supervisor(cargo::patient_supervisor());
        let earlier_turns = earlier.links.div_ceil(workers) as u32;
        Ok(Self {
            pool: Pool::new(collector, workers)?,
            is_interrupted,
            bar: terminal::search_bar(budget),
            started: Instant::now(),
            budget,
            pace: Duration::from_secs_f64(earlier.seconds).checked_div(earlier_turns),
            earlier,
            count: 0,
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
        let seconds = self.earlier.seconds + self.started.elapsed().as_secs_f64();
        Point { seconds, links: self.earlier.links + self.count, size }
    }

    /// The part of the budget that is used, from 0 to 1 and beyond.
    pub(super) fn spent(&self) -> f64 {
        match self.budget {
            Budget::Time(time) => self.started.elapsed().div_duration_f64(time),
            Budget::Links(links) => self.count as f64 / links as f64,
        }
    }

    /// How many more links each worker may run.
    pub(super) fn turns_left(&self) -> usize {
        match self.budget {
            Budget::Time(time) => {
                let left = time.saturating_sub(self.started.elapsed());
                self.pace.map_or(0, |pace| left.div_duration_f64(pace).round() as usize)
            }
            Budget::Links(links) => links.saturating_sub(self.count).div_ceil(self.workers()),
        }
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
            self.bar.set_position(match self.budget {
                Budget::Time(_) => self.started.elapsed().as_secs(),
                Budget::Links(_) => self.count as u64,
            });
            if let Some(finished) = self.pool.recv_timeout(TICK) {
                last_ended = Instant::now();
                self.count += 1;
                let outcome = match finished.result {
                    Ok(linked) => Ok(rmp_serde::from_slice(&linked.artifact.unwrap_or_default())?),
                    Err(Error::Cancelled) => Err(anyhow!("it takes too long")),
                    Err(error) => Err(error.into()),
                };
                outcomes.insert(finished.id, outcome);
            }
        }
        if self.pace.is_none() || outcomes.values().all(Result::is_ok) {
            self.pace = Some(started.elapsed() / recipes.len().div_ceil(self.workers()) as u32);
        }
        Ok(outcomes.into_values().collect())
    }
}
