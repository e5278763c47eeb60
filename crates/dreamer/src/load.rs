//! From files to a replay.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::{fmt, panic, thread};

use stepwell_batch::Batch;
use stepwell_replay::stepwell_streams::Interrupt;
use stepwell_replay::{Capacity, Writer};

use crate::chain::{first_needed, link, sorted};
use crate::name::Name;
use crate::{Directory, Error, Result, chunk};

/// The most files that are decoded at once.
const THREADS: usize = 16;

/// What a load did.
#[derive(Debug, Default)]
#[must_use = "files may have been skipped"]
#[non_exhaustive]
pub struct Loaded {
    /// The files whose steps were added.
    pub files: usize,
    /// The steps added. The replay may have evicted some of them.
    pub steps: usize,
    /// Those steps in the order of adding: runs of them, each with its writer's number, and its place
    /// among that writer's steps.
    pub runs: Vec<(u64, Range<u64>)>,
    /// The foreign and damaged files.
    pub skipped: Vec<Skipped>,
}

/// A file that a load left out.
#[derive(Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub reason: Error,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped `{}`: {}", self.path.display(), self.reason)
    }
}

impl Directory {
    /// Adds the newest files that fill the replay's capacity in items or steps, or with any other
    /// capacity, all files. See [`load_newest`](Self::load_newest).
    pub fn load(&self) -> Result<Loaded> {
        match self.capacity_in_runs() {
            Some(Runs { most, length, .. }) => self.load_runs(most, length),
            None => self.load_newest(usize::MAX),
        }
    }

    /// Adds the newest files, of those not yet loaded or saved, in which at least `windows` windows
    /// start. As in DreamerV3, every run of steps counts as a window.
    ///
    /// Each chain of files gets a writer of its own, and windows enter in the order of the files in
    /// which they start. The `stepid` column is dropped unless the replay's spec has it.
    ///
    /// A file that is foreign, damaged or unlike the replay's spec is skipped and reported, and no
    /// window spans the gap. A missing directory is an error. The steps wait for a rate limit as
    /// any others do, and if the replay refuses some, those added before stay.
    ///
    /// A replay that has steps already, and a capacity in items or steps, gets only what fits.
    pub fn load_newest(&self, windows: usize) -> Result<Loaded> {
        self.load_runs(windows, self.ledger.replay.min_item_steps())
    }

    /// Loads the newest files in which `count` runs of `length` steps start.
    fn load_runs(&self, count: usize, length: usize) -> Result<Loaded> {
        let (_loading, mut report) = (self.ledger.loading.lock(), Loaded::default());
        let mut names = self.new_chunks(&mut report.skipped)?;
        let (mut first, mut surplus) = (first_needed(&names, count, length).0, 0);
        if let Some(Runs { most, held, length }) = self.capacity_in_runs()
            && self.ledger.replay.stats().steps > 0
        {
            let room = most.saturating_sub(held);
            let (fitting, runs) = first_needed(&names, room, length);
            if fitting >= first {
                (first, surplus) = (fitting, runs.saturating_sub(room));
            }
        }
        names.drain(..first);
        let states = names.iter().map(|_| State::Unread).collect();
        Loader { successors: link(&names), directory: self, names, states, surplus, report }.run()
    }

    /// `None` unless the capacity is in items or steps.
    fn capacity_in_runs(&self) -> Option<Runs> {
        let (replay, stats) = (&self.ledger.replay, self.ledger.replay.stats());
        match replay.capacity() {
            Capacity::Items(most) => {
                Some(Runs { most, held: stats.items, length: replay.min_item_steps() })
            }
            Capacity::Steps(most) => Some(Runs { most, held: stats.steps, length: 1 }),
            _ => None,
        }
    }

    /// The chunks that are not in the replay yet, oldest first.
    fn new_chunks(&self, skipped: &mut Vec<Skipped>) -> Result<Vec<Name>> {
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        let mut entries = self.list()?;
        // Of the files of one chunk, the longest comes first.
        entries.sort_by_key(|(_, name)| name.map(|name| std::cmp::Reverse((name.rows, name.time))));
        for (path, name) in entries {
            match name {
                None => skipped.push(Skipped { path, reason: Error::Name }),
                Some(name)
                    if self.ledger.place(&self.ledger.entries.lock(), name.uuid).is_some() => {}
                Some(name) if seen.insert(name.uuid) => names.push(name),
                Some(_) => skipped.push(Skipped { path, reason: Error::Duplicate }),
            }
        }
        Ok(sorted(names))
    }
}

/// How many runs of `length` steps a replay can hold, and how many it does.
struct Runs {
    most: usize,
    held: usize,
    length: usize,
}

enum State {
    Unread,
    Read(Result<Batch>),
    /// It fits the replay, which has its first `added` rows.
    Open {
        steps: Batch,
        added: usize,
    },
    /// Added whole, or skipped.
    Done,
}

/// One load. Memory holds a file for each chain in progress, and one for each thread.
struct Loader<'a> {
    directory: &'a Directory,
    names: Vec<Name>,
    successors: Vec<Option<usize>>,
    states: Vec<State>,
    /// The first file's rows that there is no room for.
    surplus: usize,
    report: Loaded,
}

/// The writer of a chain of files, and the steps that it has added.
struct Chain(Writer, u64);

impl Loader<'_> {
    fn run(mut self) -> Result<Loaded> {
        let length = self.directory.ledger.replay.min_item_steps();
        // Each chain's writer waits at the next file of the chain.
        let mut writers = HashMap::new();
        for file in 0..self.names.len() {
            if Interrupt::current().is_some_and(|interrupt| interrupt.is_raised()) {
                return Err(stepwell_replay::Error::Interrupted.into());
            }
            let writer = writers.remove(&file);
            if !self.open(file) {
                continue;
            }
            let mut writer = writer.unwrap_or_else(|| {
                let mut writer = self.directory.ledger.replay.writer();
                writer.set_online(false);
                Chain(writer, 0)
            });
            self.add(&mut writer, file, usize::MAX)?;
            self.states[file] = State::Done;
            self.report.files += 1;

            // Complete the windows that start in this file before any of another file.
            let (mut next, mut missing) = (self.successors[file], length - 1);
            while let Some(later) = next.filter(|&later| missing > 0 && self.open(later)) {
                missing -= self.add(&mut writer, later, missing)?;
                next = self.successors[later];
            }
            writers.extend(self.successors[file].map(|next| (next, writer)));
        }
        Ok(self.report)
    }

    /// Adds what the replay lacks of an open file's first `rows` rows. Returns how many of those exist.
    fn add(&mut self, Chain(writer, count): &mut Chain, file: usize, rows: usize) -> Result<usize> {
        let (name, State::Open { steps, added }) = (self.names[file], &mut self.states[file])
        else {
            unreachable!("the file was opened")
        };
        let end = rows.min(name.rows);
        if end > *added {
            let (start, number) = (if file == 0 { self.surplus } else { *added }, writer.number());
            if *added == 0 {
                let first = *count as i64 - start as i64;
                self.directory.ledger.entries.lock().record_load(name.uuid, number, first);
            }
            writer.add_many(&steps.slice(0, start..end)?)?;
            let run = *count..*count + (end - start) as u64;
            (*added, *count) = (end, run.end);
            self.report.steps += end - start;
            self.report.runs.push((number, run));
        }
        Ok(end)
    }

    /// Whether the file can be added. One that cannot is reported, once.
    fn open(&mut self, file: usize) -> bool {
        if let State::Unread = self.states[file] {
            self.read_from(file);
        }
        self.states[file] = match std::mem::replace(&mut self.states[file], State::Done) {
            State::Read(read) => match read.and_then(|steps| self.fit(steps)) {
                Ok(steps) => State::Open { steps, added: 0 },
                Err(reason) => {
                    let path = self.directory.path.join(self.names[file].to_string());
                    self.report.skipped.push(Skipped { path, reason });
                    State::Done
                }
            },
            state => state,
        };
        matches!(self.states[file], State::Open { .. })
    }

    /// Decodes `file`, and on other threads the oldest files that are still unread.
    fn read_from(&mut self, file: usize) {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(THREADS);
        let waiting = self.states.iter().filter(|state| matches!(state, State::Read(_))).count();
        let unread = (0..self.names.len())
            .filter(|&other| other != file && matches!(self.states[other], State::Unread));
        let others = Vec::from_iter(unread.take(threads.saturating_sub(waiting + 1)));
        let read = |file: usize| State::Read(chunk::read(&self.directory.path, self.names[file]));
        thread::scope(|scope| {
            // A file whose thread cannot start stays unread until its turn.
            let spawn = |other| {
                Some((other, thread::Builder::new().spawn_scoped(scope, move || read(other)).ok()?))
            };
            let helpers = Vec::from_iter(others.into_iter().filter_map(spawn));
            self.states[file] = read(file);
            for (other, helper) in helpers {
                self.states[other] =
                    helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
            }
        });
    }

    /// The steps as the replay takes them, if they have its spec.
    fn fit(&self, mut steps: Batch) -> Result<Batch> {
        let spec = self.directory.ledger.replay.spec();
        if !spec.is_some_and(|spec| spec.keys().contains(chunk::STEP_ID)) {
            steps.remove(chunk::STEP_ID)?;
        }
        if let Some(spec) = spec {
            spec.check(&steps.index(0)?)?;
        }
        Ok(steps)
    }
}
