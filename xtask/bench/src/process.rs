//! The `process/` rows: DreamerV3's steps and batches, for a client in another process.
//!
//! The client is this program again. It reads an order from each line of its input, and answers with
//! the nanoseconds that it measured.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::time::{ClockId, clock_gettime};
use stepwell_replay::{Stream, Tensor};
use stepwell_share::{Client, Server};

use crate::harness::{Bench, alternate, time};
use crate::replay::uncached;
use crate::replay::windows::{CAPACITY, STEP_BYTES, Steps, builder};
use crate::row::{Row, duration};

/// The variable that tells the client where the replay is.
pub(crate) const REPLAY: &str = "STEPWELL_BENCH_REPLAY";
const STEPS_A_ROUND: usize = 20_000;
const BATCHES_A_ROUND: usize = 10;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let steps = Steps::new();
    if bench.wants("process/insert") {
        insert(bench, &steps)?;
    }
    if bench.wants("process/sample_16x64") {
        sample(bench, &steps)?;
    }
    Ok(())
}

/// Into a full replay. The limit copies to as much shared memory, which has been used.
fn insert(bench: &mut Bench, steps: &Steps) -> Result<()> {
    let (replay, mut writers) = steps.fill(builder(32), 1, CAPACITY + 5000)?;
    let server = Server::start(&replay)?;
    let mut actor = OtherProcess::start(&server)?;
    let (mut in_actor, mut in_both) = (Duration::ZERO, Duration::ZERO);
    let ours = || {
        let mut theirs = Duration::ZERO;
        let both = processor_time(|| theirs = actor.order("insert")) + theirs;
        (in_actor, in_both) = (in_actor + theirs, in_both + both);
        both
    };

    let (mut memory, stride) = (shared_memory()?, STEP_BYTES.next_multiple_of(64));
    let mut rows = (0..memory.len() / stride).cycle();
    let limit = || {
        processor_time(|| {
            for (added, row) in rows.by_ref().take(STEPS_A_ROUND).enumerate() {
                let mut offset = row * stride;
                // The image and the vector first, so that they start on cache lines.
                let tensors = steps.after(added).tensors();
                for column in [1, 5, 0, 2, 3, 4] {
                    let value = Tensor::as_bytes(&tensors[column]).expect("steps are contiguous");
                    uncached::copy(&mut memory[offset..][..value.len()], value);
                    offset += value.len();
                }
            }
        })
    };
    let rounds = bench.scaled(11, 31);
    let timing = alternate(rounds, ours, limit).per(STEPS_A_ROUND);
    let added = replay.stats().inserts as usize - CAPACITY - 5000;
    ensure!(added == rounds * STEPS_A_ROUND, "steps were lost");
    steps.check(&replay.sample(16)?)?;

    let local = processor_time(|| steps.add(&mut writers, &mut 0, STEPS_A_ROUND));
    let local = duration(local.as_nanos() as f64 / STEPS_A_ROUND as f64);
    let share = 100.0 * in_actor.div_duration_f64(in_both);
    let note = format!("CPU time of both ends, {share:.0}% in the actor; {local} in one process");
    bench.push(Row::ratio("process/insert", timing).threads(2).at_most(2.5).note(note));
    Ok(())
}

fn sample(bench: &mut Bench, steps: &Steps) -> Result<()> {
    let (replay, _writers) = steps.fill(builder(64), 8, CAPACITY + 5000)?;
    let server = Server::start(&replay)?;
    let mut learner = OtherProcess::start(&server)?;
    let limit = || time(|| (0..BATCHES_A_ROUND).for_each(|_| drop(replay.sample(16))));
    let timing = alternate(bench.scaled(21, 51), || learner.order("sample"), limit);
    let row = Row::ratio("process/sample_16x64", timing.per(BATCHES_A_ROUND));
    bench.push(row.at_most(1.3).note("the limit is the same sample in the owner's process"));
    Ok(())
}

pub(crate) fn be_client(path: &Path) -> Result<()> {
    let (client, steps) = (Client::connect(path)?, Steps::new());
    let (mut writer, mut sampler, mut added) = (client.writer()?, client.sampler(16).open()?, 0);
    for order in std::io::stdin().lines() {
        let took = if order? == "insert" {
            processor_time(|| {
                for _ in 0..STEPS_A_ROUND {
                    writer.add(steps.after(added)).expect("the step fits");
                    added += 1;
                }
                writer.flush().expect("the owner is there");
            })
        } else {
            steps.check(&sampler.next()?)?;
            time(|| (0..BATCHES_A_ROUND).for_each(|_| drop(sampler.next().expect("a batch"))))
        };
        println!("{}", took.as_nanos());
    }
    Ok(())
}

/// The CPU time that all threads of this process take during `work`.
fn processor_time(work: impl FnOnce()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let start = now();
    work();
    now() - start
}

#[allow(unsafe_code)]
fn shared_memory() -> Result<MmapMut> {
    let file = File::from(memfd_create("limit", MemfdFlags::CLOEXEC)?);
    file.set_len((CAPACITY * STEP_BYTES) as u64)?;
    // SAFETY: nothing else has the file.
    let mut memory = unsafe { MmapMut::map_mut(&file) }?;
    memory.fill(1);
    Ok(memory)
}

struct OtherProcess(Child, BufReader<ChildStdout>);

impl OtherProcess {
    fn start(server: &Server) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(REPLAY, server.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let answers = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self(child, answers))
    }

    fn order(&mut self, order: &str) -> Duration {
        let mut answer = String::new();
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{order}")
            .expect("the client listens");
        self.1.read_line(&mut answer).expect("the client answers");
        Duration::from_nanos(answer.trim().parse().expect("the client has done its work"))
    }
}

impl Drop for OtherProcess {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        _ = self.0.wait();
    }
}
