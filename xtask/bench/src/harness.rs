//! Choosing rows and timing them.
//!
//! ```ignore
//! if bench.wants("area/name") {
//!     let timing = race(|| ours(&mut output), || bare_loop(&mut other_output));
//!     ensure!(output == expected, "area/name gave a wrong answer");
//!     bench.push(Row::ratio("area/name", timing).at_most(1.25));
//! }
//! ```

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::peers::Versions;
use crate::row::{OURS, Row};

/// One run of the benchmark: what was asked for, and the rows so far.
pub(crate) struct Bench {
    filter: String,
    full: bool,
    python: Option<PathBuf>,
    folder: PathBuf,
    rows: Vec<Row>,
    /// The rows that were asked about and wanted, but have no result yet.
    begun: RefCell<BTreeSet<String>>,
    /// The nanoseconds of limits that Rust has timed for rows of the wheel.
    python_limits: BTreeMap<String, f64>,
    pub(crate) versions: Versions,
}

impl Bench {
    pub(crate) fn new(filter: &str, full: bool, python: Option<PathBuf>) -> Result<Self> {
        let program = std::env::current_exe()?;
        let target =
            program.ancestors().nth(2).context("the benchmark is not in cargo's folder")?;
        let folder = target.join("bench");
        std::fs::create_dir_all(&folder)?;
        let (rows, begun, python_limits, versions) = Default::default();
        let filter = filter.to_owned();
        Ok(Self { filter, full, python, folder, rows, begun, python_limits, versions })
    }

    pub(crate) fn filter(&self) -> &str {
        &self.filter
    }

    /// Runs the rows of `area`. If it fails or panics, the rows that it had begun get the reason
    /// for their result, and it is run again for the others.
    pub(crate) fn attempt(&mut self, area: &str, run: impl Fn(&mut Self) -> Result<()>) {
        loop {
            self.begun.take();
            let error = match catch_unwind(AssertUnwindSafe(|| run(self))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error,
                Err(_) => anyhow!("it panicked"),
            };
            eprintln!("A row of {area} failed: {error:#}");
            let begun = self.begun.take();
            if begun.is_empty() {
                return self.rows.push(Row::failed(area, OURS, &error));
            }
            self.rows.extend(begun.iter().map(|name| Row::failed(name, OURS, &error)));
        }
    }

    /// Whether the row `name` has yet to run. Ask just before it, and before any costly set-up.
    pub(crate) fn wants(&self, name: &str) -> bool {
        let wanted = name.contains(&self.filter) && self.rows.iter().all(|row| row.name != name);
        if wanted {
            self.begun.borrow_mut().insert(name.to_owned());
        }
        wanted
    }

    /// Whether any of the rows that share one set-up is to run.
    pub(crate) fn wants_any(&self, names: &[&str]) -> bool {
        names.iter().filter(|name| self.wants(name)).count() > 0
    }

    /// `full` under `--full`, else `quick`. All quick rows together get three minutes.
    pub(crate) fn scaled<T>(&self, quick: T, full: T) -> T {
        if self.full { full } else { quick }
    }

    /// `target/bench`, which holds the results. It is on a real disk, which the system's
    /// temporary folder may not be, so scratch folders go here too.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The interpreter that has the peers, under `--peers`.
    pub(crate) fn python(&self) -> Option<&Path> {
        self.python.as_deref()
    }

    /// Records a row, if it is wanted.
    pub(crate) fn push(&mut self, row: Row) {
        if self.wants(&row.name) {
            eprintln!("{:<36}{}", row.name, row.result());
            self.begun.get_mut().remove(&row.name);
            self.rows.push(row);
        }
    }

    /// Keeps a limit for the row `name`, which Python is about to time.
    pub(crate) fn keep_limit(&mut self, name: &str, limit_ns: f64) {
        self.python_limits.insert(name.to_owned(), limit_ns);
    }

    /// Records a row from Python, which adds its peers to a Rust row of the same name.
    pub(crate) fn merge(&mut self, mut row: Row) {
        row.limit_ns = row.limit_ns.or(self.python_limits.remove(&row.name));
        match self.rows.iter_mut().find(|first| first.name == row.name) {
            Some(first) => first.take_peers(row),
            None => self.push(row),
        }
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.rows
    }
}

/// The two times of the round with the median ratio.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) ns: f64,
    pub(crate) limit_ns: f64,
}

impl Timing {
    /// The time over the limit.
    pub(crate) fn ratio(self) -> f64 {
        self.ns / self.limit_ns
    }

    /// The times of one of `count` operations.
    pub(crate) fn per(self, count: usize) -> Self {
        Self { ns: self.ns / count as f64, limit_ns: self.limit_ns / count as f64 }
    }
}

/// How long `work` takes.
pub(crate) fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(work());
    start.elapsed()
}

/// Runs both sides `rounds` times, changing which goes first. Each returns the time that it
/// measured, so that it can leave its set-up out.
pub(crate) fn alternate(
    rounds: usize,
    mut ours: impl FnMut() -> Duration,
    mut limit: impl FnMut() -> Duration,
) -> Timing {
    let mut timings: Vec<Timing> = (0..rounds)
        .map(|round| {
            let (ours, limit) = if round % 2 == 0 {
                (ours(), limit())
            } else {
                let limit = limit();
                (ours(), limit)
            };
            Timing { ns: ours.as_nanos() as f64, limit_ns: limit.as_nanos() as f64 }
        })
        .collect();
    timings.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    timings[rounds / 2]
}

/// Times one call of each side: warms both up, then alternates short rounds for about 0.6 s.
pub(crate) fn race<A, B>(mut ours: impl FnMut() -> A, mut limit: impl FnMut() -> B) -> Timing {
    let (calls, rounds) = calibrate(|| (ours(), limit()));
    alternate(rounds, || repeat(calls, &mut ours), || repeat(calls, &mut limit)).per(calls)
}

/// The median nanoseconds of one call, for a row that has no limit.
pub(crate) fn solo<T>(mut work: impl FnMut() -> T) -> f64 {
    let (calls, rounds) = calibrate(&mut work);
    let mut times: Vec<Duration> = (0..rounds).map(|_| repeat(calls, &mut work)).collect();
    times.sort();
    times[rounds / 2].as_nanos() as f64 / calls as f64
}

fn repeat<T>(calls: usize, work: &mut impl FnMut() -> T) -> Duration {
    time(|| (0..calls).for_each(|_| drop(black_box(work()))))
}

/// The calls that make a round long enough to time, and the rounds that fit the row's share.
fn calibrate<T>(mut work: impl FnMut() -> T) -> (usize, usize) {
    const ROUND: Duration = Duration::from_millis(4);
    const ROW: Duration = Duration::from_millis(600);
    repeat(2, &mut work);
    let mut calls = 1;
    loop {
        let took = repeat(calls, &mut work);
        if took >= ROUND {
            return (calls, (ROW.div_duration_f64(took) as usize).max(7));
        }
        calls *= 2;
    }
}

/// This process's resident anonymous memory, in bytes. Only Linux says.
pub(crate) fn resident() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
    Ok(kilobytes.context("the kernel reports no RssAnon")?.parse::<f64>()? * 1024.0)
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    #[test]
    fn a_row_that_fails_or_panics_costs_only_itself() {
        let mut bench = Bench::new("a/", false, None).unwrap();
        let runs = RefCell::new(Vec::new());
        bench.attempt("a/", |bench| {
            for name in ["a/good", "a/wrong", "b/unwanted", "a/panics", "a/last"] {
                if bench.wants(name) {
                    runs.borrow_mut().push(name);
                    ensure!(name != "a/wrong", "wrong answer");
                    assert_ne!(name, "a/panics");
                    bench.push(Row::time(name, 1.0));
                }
            }
            Ok(())
        });
        assert_eq!(runs.take(), ["a/good", "a/wrong", "a/panics", "a/last"]);
        let reasons = bench.rows().iter().map(|row| row.failed.get(OURS).map(String::as_str));
        assert_eq!(
            Vec::from_iter(reasons),
            [None, Some("wrong answer"), Some("it panicked"), None]
        );
    }
}
