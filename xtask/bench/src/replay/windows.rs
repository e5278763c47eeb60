//! DreamerV3's workloads: windows of 16 KB steps.

use std::cell::RefCell;
use std::thread;

use anyhow::{Result, ensure};
use stepwell_replay::{Batch, Builder, Capacity, Replay, StepId, Stream, Tensor, Writer, batch};

use super::bare::{Dice, Pages, Rings};
use super::uncached;
use crate::harness::{Bench, Timing, alternate, race, time};
use crate::row::Row;

pub(crate) const CAPACITY: usize = 100_000;
pub(crate) const STEP_BYTES: usize = 16_435;

/// A few different, incompressible steps, which each writer adds in turn.
pub(crate) struct Steps(Vec<Batch>);

impl Steps {
    pub(crate) fn new() -> Self {
        let mut dice = Dice(1);
        let step = |_| {
            let image =
                Tensor::from_vec(&[64, 64, 3], dice.bytes(64 * 64 * 3)).expect("the shape fits");
            let mut floats = |len| (0..len).map(|_| dice.below(1 << 24) as f32).collect::<Vec<_>>();
            batch! {
                "image" => image, "vector" => floats(1024), "action" => floats(12),
                "is_first" => false, "is_last" => false, "is_terminal" => false,
            }
        };
        Self((0..7).map(step).collect())
    }

    /// Adds `count` steps, one to each writer in turn. `added` counts those that each has had.
    pub(crate) fn add(&self, writers: &mut [Writer], added: &mut usize, count: usize) {
        for _ in 0..count / writers.len() {
            let step = &self.0[*added % self.0.len()];
            writers.iter_mut().for_each(|writer| writer.add(step).expect("the step fits"));
            *added += 1;
        }
    }

    /// The step that a writer adds after `added` others.
    pub(crate) fn after(&self, added: usize) -> &Batch {
        &self.0[added % self.0.len()]
    }

    /// Checks that every row of `batch` holds the step that its id names.
    pub(crate) fn check(&self, batch: &Batch) -> Result<()> {
        let images = batch.as_slice::<u8>("image")?.chunks(64 * 64 * 3);
        for (id, image) in StepId::from_tensor(batch.get("step_id")?)?.into_iter().zip(images) {
            ensure!(
                image == self.0[id.index() as usize % self.0.len()].as_slice::<u8>("image")?,
                "a wrong image"
            );
        }
        Ok(())
    }

    fn bytes(&self) -> Vec<Vec<&[u8]>> {
        self.0
            .iter()
            .map(|step| step.tensors().iter().filter_map(Tensor::as_bytes).collect())
            .collect()
    }

    fn rings(&self, rows: usize, pages: fn(usize) -> Pages) -> Rings {
        Rings::new(self.bytes()[0].iter().map(|column| column.len()), rows, pages)
    }

    fn push(&self, rings: &mut [Rings], writers: usize, count: usize) {
        let bytes = self.bytes();
        (0..count)
            .for_each(|step| rings[step % rings.len()].push(&bytes[step / writers % bytes.len()]));
    }

    /// A replay that has had `count` steps from each of `writers` in turn.
    pub(crate) fn fill(
        &self,
        builder: Builder,
        writers: usize,
        count: usize,
    ) -> Result<(Replay, Vec<Writer>)> {
        let replay = builder.build()?;
        let mut writers: Vec<_> = (0..writers).map(|_| replay.writer()).collect();
        self.add(&mut writers, &mut 0, count);
        Ok((replay, writers))
    }
}

pub(crate) fn builder(length: usize) -> Builder {
    Replay::builder().windows(length).capacity(Capacity::Items(CAPACITY)).chunk_steps(1024)
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let steps = Steps::new();
    if bench.wants("replay/insert") {
        let timing = |rings| {
            insert(&steps, || builder(32), rings, CAPACITY, 2 * CAPACITY, bench.scaled(3, 7))
        };
        let (one_ring, apart) = (timing(1)?, timing(8)?);
        let note = format!("{:.2}x a copy that also keeps the writers apart", apart.ratio());
        bench.push(Row::ratio("replay/insert", one_ring).at_most(1.25).note(note));
    }
    if bench.wants_any(&["replay/evict", "replay/sample_1x32"]) {
        evict_and_sample(bench, &steps)?;
    }
    if bench.wants_any(&[
        "replay/sample_16x64",
        "replay/sample_16x64_read",
        "replay/sample_16x64_threads",
    ]) {
        sample_16x64(bench, &steps)?;
    }
    if bench.wants("replay/update") {
        update(bench, &steps)?;
    }
    (6..=12).try_for_each(|power| chunks(bench, &steps, 1 << power))
}

/// Times the limit of `replay/sample_16x64` again, for the row of the wheel that shares it.
pub(crate) fn limit_for_python(bench: &mut Bench) -> Result<()> {
    const ROW: &str = "python/sample_16x64_out";
    if bench.python().is_some() && bench.wants(ROW) {
        let steps = Steps::new();
        let (replay, _writers) = steps.fill(builder(64), 8, CAPACITY + 5000)?;
        let timing = sample(&steps, &replay, &steps.rings(CAPACITY, Pages::used), 16, 64)?;
        bench.keep_limit(ROW, timing.limit_ns);
    }
    Ok(())
}

/// Adds `count` steps to a new replay that keeps `held`. The limit copies them to `rings` rings
/// in turn. Both sides start on fresh pages.
fn insert(
    steps: &Steps,
    builder: impl Fn() -> Builder,
    rings: usize,
    held: usize,
    count: usize,
    rounds: usize,
) -> Result<Timing> {
    let mut checked = Ok(());
    let ours = || {
        let mut filled = None;
        let took = time(|| {
            filled = Some(steps.fill(builder(), 8, count).expect("the settings are valid"))
        });
        if let (Some((replay, _)), Ok(())) = (filled, &checked) {
            checked = replay.sample(2).map_err(Into::into).and_then(|batch| steps.check(&batch));
        }
        took
    };
    let limit = || {
        let mut rings: Vec<_> = (0..rings).map(|_| steps.rings(held / rings, Pages::new)).collect();
        // A single ring's page is still in cache after the kernel has zeroed it.
        rings[0].is_cached = rings.len() == 1;
        time(|| steps.push(&mut rings, 8, count))
    };
    let timing = alternate(rounds, ours, limit).per(count);
    checked.map(|()| timing)
}

fn evict_and_sample(bench: &mut Bench, steps: &Steps) -> Result<()> {
    const ROUND: usize = 20_000;
    let mut added = CAPACITY + 5000;
    let (replay, mut writers) = steps.fill(builder(32), 1, added)?;
    let mut rings = steps.rings(CAPACITY, Pages::used);
    if bench.wants("replay/evict") {
        let ours = || time(|| steps.add(&mut writers, &mut added, ROUND));
        let timing = alternate(bench.scaled(11, 50), ours, || {
            time(|| steps.push(std::slice::from_mut(&mut rings), 1, ROUND))
        });
        bench.push(Row::ratio("replay/evict", timing.per(ROUND)).at_most(1.25));
    }
    ensure!(replay.len() == CAPACITY, "the replay is not full");
    let timing = sample(steps, &replay, &rings, 1, 32)?;
    bench.push(Row::ratio("replay/sample_1x32", timing).at_most(1.15));
    Ok(())
}

fn sample(
    steps: &Steps,
    replay: &Replay,
    rings: &Rings,
    windows: usize,
    length: usize,
) -> Result<Timing> {
    let (mut dice, mut outputs) = (Dice(2), rings.outputs(windows * length));
    steps.check(&replay.sample(windows)?)?;
    Ok(race(|| replay.sample(windows), || rings.sample(&mut dice, length, &mut outputs)))
}

fn sample_16x64(bench: &mut Bench, steps: &Steps) -> Result<()> {
    let (replay, _writers) = steps.fill(builder(64), 8, CAPACITY + 5000)?;
    let rings = steps.rings(CAPACITY, Pages::used);
    bench.push(
        Row::ratio("replay/sample_16x64", sample(steps, &replay, &rings, 16, 64)?).at_most(1.1),
    );
    if bench.wants("replay/sample_16x64_read") {
        sample_and_read(bench, &replay, &rings);
    }

    let threads = thread::available_parallelism()?.get().min(16);
    let mut sampler = replay.sampler(16).threads(threads);
    let share = |thread| (Dice(thread as u64), rings.outputs((16 + thread) / threads * 64));
    let mut shares: Vec<_> = (0..threads).map(share).collect();
    let limit = || {
        thread::scope(|scope| {
            let copy = |(dice, outputs): &mut (Dice, Rings)| rings.sample(dice, 64, outputs);
            let (own, others) = shares.split_first_mut().expect("there is a thread");
            others.iter_mut().for_each(|share| drop(scope.spawn(move || copy(share))));
            copy(own);
        });
    };
    steps.check(&sampler.next()?)?;
    let timing = race(|| sampler.next(), limit);
    bench.push(Row::ratio("replay/sample_16x64_threads", timing).threads(threads).at_most(1.1));
    Ok(())
}

/// One pass over all of a batch, as a learner makes.
fn read<'a>(columns: impl Iterator<Item = &'a [u8]>) -> u64 {
    let words = columns.flat_map(|column| column.as_chunks().0);
    words.fold(0, |sum, &word| sum.wrapping_add(u64::from_le_bytes(word)))
}

/// The limit is the faster of a copy through the caches and one past them.
fn sample_and_read(bench: &mut Bench, replay: &Replay, rings: &Rings) {
    let (mut dice, mut outputs) = (Dice(2), rings.outputs(16 * 64));
    let ours =
        || replay.sample(16).map(|batch| read(batch.tensors().iter().filter_map(Tensor::as_bytes)));
    let [cached, uncached] = [false, true].map(|is_uncached| {
        race(ours, || {
            rings.copy_runs(1, &mut dice, 64, &mut outputs, is_uncached);
            read(outputs.columns.iter().map(|(column, _)| &**column))
        })
    });
    let [over_cached, over_uncached] = [cached, uncached].map(Timing::ratio);
    let row = Row::ratio(
        "replay/sample_16x64_read",
        if over_cached > over_uncached { cached } else { uncached },
    );
    bench.push(
        row.at_most(1.1)
            .note(format!("{over_cached:.2}x a cached copy, {over_uncached:.2}x an uncached one")),
    );
}

fn update(bench: &mut Bench, steps: &Steps) -> Result<()> {
    const WINDOW: usize = 64 * 1024 * size_of::<f32>();
    let (replay, _writers) = steps.fill(builder(64).updatable(["vector"]), 8, CAPACITY)?;
    let values = batch! { "vector" => replay.sample(16)?.get("vector")? };
    let ids = (0..200)
        .map(|_| Ok(replay.sample(16)?.get("step_id")?.clone()))
        .collect::<Result<Vec<_>>>()?;
    let source = values.get("vector")?.as_bytes().expect("batches are contiguous");
    let (mut column, mut dice) = (Pages::used(CAPACITY * WINDOW / 64), Dice(3));
    let limit = || {
        for window in source.chunks_exact(WINDOW) {
            let start = dice.below(CAPACITY - 64) * (WINDOW / 64);
            uncached::copy(&mut column[start..][..WINDOW], window);
        }
    };
    let turns = RefCell::new(ids.iter().cycle());
    let timing =
        race(|| replay.update(turns.borrow_mut().next().expect("it cycles"), &values), limit);

    let oldest = replay.positions().slice(..1024)?.get("step_id")?.reshape(&[16, 64, 2])?;
    replay.update(&oldest, &values)?;
    ensure!(
        replay.positions().slice(..1024)?.get("vector")?.as_bytes() == Some(source),
        "an update was lost"
    );
    bench.push(Row::ratio("replay/update", timing).at_most(1.25));
    Ok(())
}

/// The worse of inserting and sampling, with chunks of `size` steps.
fn chunks(bench: &mut Bench, steps: &Steps, size: usize) -> Result<()> {
    let name = format!("replay/chunks_{size}");
    if !bench.wants(&name) {
        return Ok(());
    }
    let (builder, count) =
        (|| Replay::builder().windows(64).chunk_steps(size), bench.scaled(16_000, CAPACITY));
    let inserting = insert(steps, builder, 1, count, count, 5)?;
    let (replay, _writers) = steps.fill(builder(), 8, count)?;
    let sampling = sample(steps, &replay, &steps.rings(count, Pages::used), 16, 64)?;
    let [insert, sample] = [inserting, sampling].map(Timing::ratio);
    let row = Row::ratio(&name, if insert > sample { inserting } else { sampling });
    bench.push(row.at_most(1.3).note(format!("insert {insert:.2}x, sample {sample:.2}x")));
    Ok(())
}
