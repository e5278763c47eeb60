//! Saving and loading a full replay of incompressible steps.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use stepwell_replay::{Builder, Capacity, Replay, Writer, batch};

use super::{Scratch, stall};
use crate::harness::{Bench, alternate, time};
use crate::replay::bare::Pages;
use crate::replay::windows::{self, CAPACITY, STEP_BYTES, Steps};
use crate::row::Row;

const WRITERS: usize = 8;

/// A replay that has begun to evict.
struct Full {
    steps: Steps,
    capacity: usize,
    replay: Replay,
    writers: Vec<Writer>,
    /// The steps that each writer has had.
    added: usize,
}

impl Full {
    /// Chunks shrink with the replay, so that partly evicted ones are the same share of it.
    fn builder(capacity: usize) -> Builder {
        let builder = windows::builder(64).capacity(Capacity::Items(capacity));
        builder.chunk_steps(1024 * capacity / CAPACITY)
    }

    fn new(bench: &Bench, change: fn(Builder) -> Builder) -> Result<Self> {
        let (steps, capacity) = (Steps::new(), bench.scaled(CAPACITY / 4, CAPACITY));
        let count = (capacity + capacity / 20).next_multiple_of(WRITERS);
        let (replay, writers) = steps.fill(change(Self::builder(capacity)), WRITERS, count)?;
        Ok(Self { steps, capacity, replay, writers, added: count / WRITERS })
    }

    fn bytes(&self) -> usize {
        self.replay.stats().steps * STEP_BYTES
    }

    fn size(&self) -> String {
        format!("{:.1} GB", self.bytes() as f64 / 1e9)
    }
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants_any(&["checkpoint/save", "checkpoint/load"]) {
        save_and_load(bench)?;
    }
    if bench.wants("checkpoint/stall") {
        stall(bench)?;
    }
    if bench.wants("checkpoint/incremental") {
        incremental(bench)?;
    }
    Ok(())
}

fn bare_write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::create(path)?;
    bytes.chunks(1 << 20).try_for_each(|piece| file.write_all(piece))?;
    Ok(file.sync_all()?)
}

fn save_and_load(bench: &mut Bench) -> Result<()> {
    let full = Full::new(bench, |builder| builder)?;
    let (source, rounds) = (Pages::used(full.bytes()), bench.scaled(5, 7));
    // Removes the round before's files and waits until the file system has dealt with that.
    let renew = |scratch: &RefCell<Option<Scratch>>| -> Result<Scratch> {
        drop(scratch.take());
        let fresh = Scratch::new(bench)?;
        bare_write(&fresh.folder.path().join("bare"), &[])?;
        Ok(fresh)
    };
    let (ours, bare) = (RefCell::new(None), RefCell::new(None));
    let timed = |slot: &RefCell<Option<Scratch>>, work: &dyn Fn(&mut Scratch) -> Result<()>| {
        let mut scratch = renew(slot).expect("the folder can be written to");
        let took = time(|| work(&mut scratch).expect("the disk has room"));
        slot.replace(Some(scratch));
        took
    };
    let saving = alternate(
        if bench.wants("checkpoint/save") { rounds } else { 1 },
        || timed(&ours, &|scratch| scratch.save(&full.replay).map(drop)),
        || timed(&bare, &|scratch| bare_write(&scratch.folder.path().join("bare"), &source)),
    );
    drop(source);

    let [ours, bare] = [ours, bare].map(|slot| slot.into_inner().expect("a round has run"));
    let load = || ours.load(Full::builder(full.capacity));
    let threads = thread::available_parallelism()?.get().min(8);
    let read = || -> std::io::Result<Pages> {
        let (mut pages, share) = (Pages::new(full.bytes()), full.bytes().div_ceil(threads));
        let read = |(at, target): (usize, &mut [u8])| {
            let mut file = File::open(bare.folder.path().join("bare"))?;
            file.seek(SeekFrom::Start((at * share) as u64))?;
            file.read_exact(target)
        };
        thread::scope(|scope| {
            let readers: Vec<_> = pages
                .chunks_mut(share)
                .enumerate()
                .map(|part| scope.spawn(move || read(part)))
                .collect();
            readers.into_iter().try_for_each(|reader| reader.join().expect("it does not panic"))
        })?;
        Ok(pages)
    };
    let restored = load()?;
    ensure!(restored.stats() == full.replay.stats(), "the replay did not come back whole");
    full.steps.check(&restored.sample(64)?)?;
    drop(restored);
    let loading = alternate(rounds, || time_kept(load), || time_kept(|| Ok(read()?)));

    let note = format!("{}; other threads wait for the syncs", full.size());
    bench.push(Row::ratio("checkpoint/save", saving).at_most(1.3).note(note));
    let note = format!("{}, both from the page cache", full.size());
    bench.push(Row::ratio("checkpoint/load", loading).threads(threads).at_most(1.3).note(note));
    Ok(())
}

/// Times `work`, but not the freeing of what it gives.
fn time_kept<T>(work: impl FnOnce() -> Result<T>) -> Duration {
    let mut kept = None;
    time(|| kept = Some(work().expect("what was written can be read")))
}

fn stall(bench: &mut Bench) -> Result<()> {
    let mut full = Full::new(bench, |builder| builder)?;
    let (size, Full { steps, capacity, replay, writers, added }) = (full.size(), &mut full);
    let mut turn = 0;
    let add = || {
        let took = time(|| steps.add(&mut writers[turn..=turn], &mut added.clone(), 1));
        turn = (turn + 1) % WRITERS;
        *added += usize::from(turn == 0);
        took
    };
    let check =
        |scratch: &Scratch| steps.check(&scratch.load(Full::builder(*capacity))?.sample(16)?);
    stall::measure(bench, "checkpoint/stall", &size, replay, add, check)
}

fn incremental(bench: &mut Bench) -> Result<()> {
    let mut full = Full::new(bench, |builder| builder.updatable(["vector"]))?;
    let mut scratch = Scratch::new(bench)?;
    scratch.save(&full.replay)?;
    let count = (full.capacity / 100).next_multiple_of(WRITERS);
    let mut written_after = |updates| -> Result<f64> {
        full.steps.add(&mut full.writers, &mut full.added, count);
        for _ in 0..updates {
            let (ids, values) = (full.replay.sample(16)?, full.replay.sample(16)?);
            full.replay
                .update(ids.get("step_id")?, &batch! { "vector" => values.get("vector")? })?;
        }
        Ok(scratch.save(&full.replay)?.bytes_written as f64)
    };
    let (plain, updated) = (written_after(0)?, written_after(10)?);

    let restored = scratch.load(Full::builder(full.capacity).updatable(["vector"]))?;
    let vectors = |replay: &Replay| replay.positions().keys(["vector"]).all();
    ensure!(vectors(&restored)? == vectors(&full.replay)?, "an update or a step was not saved");
    let (new, overwritten) = ((count * STEP_BYTES) as f64, (10 * 16 * 64 * 4096) as f64);
    let note = format!(
        "{}; with 10 updates between, {:.1}, or {:.2} over the steps and the updates",
        full.size(),
        updated / new,
        updated / (new + overwritten),
    );
    let row = Row::value("checkpoint/incremental", plain / new, "times the new steps");
    bench.push(row.at_most(1.5).note(note));
    Ok(())
}
