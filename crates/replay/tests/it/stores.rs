//! Byte budgets, compression and spilling. `tests/allocations.rs` checks budgets against the allocator.

use std::fs;
use std::path::Path;

use stepwell_batch::Slice;
use stepwell_replay::{
    Batch, Builder, Capacity, Error, Prioritized, Replay, Stream, Tensor, batch,
};

use crate::Outcome;
use crate::common::{IMAGE_BYTES, assert_pictured, files, held, noise, pictured};

const BUDGET: usize = 256 << 10;

pub(crate) fn spilling(directory: &Path) -> Builder {
    Replay::builder().updatable(["state"]).chunk_steps(16).spill(directory, BUDGET)
}

/// A replay with most of `pictured(0..600)` on disk.
pub(crate) fn spilled(directory: &Path) -> Outcome<Replay> {
    let replay = spilling(directory).build()?;
    replay.writer().add_many(&pictured(0..600))?;
    assert!(replay.usage().disk > BUDGET);
    Ok(replay)
}

#[test]
fn a_budget_keeps_the_newest_steps_that_fit() -> Outcome {
    let replay = Replay::builder().capacity(Capacity::Bytes(BUDGET)).build()?;
    let (mut writer, steps) = (replay.writer(), (10 * BUDGET / IMAGE_BYTES) as u32);
    for x in 0..steps {
        writer.add_many(&pictured(x..x + 1))?;
        assert!(replay.usage().memory() <= BUDGET);
    }
    assert!(replay.stats().bytes > BUDGET / 2, "{:?}", replay.usage());
    assert_pictured(&replay, steps - replay.len() as u32..steps);
    Ok(())
}

/// Makes room for `builder`'s least items, by raising the budget as the errors say.
fn grow_budget(builder: impl Fn(usize) -> Builder) -> Outcome {
    let Err(Error::Budget { budget: 100, needed, .. }) =
        builder(100).spec(pictured(0..1).index_axis(0, 0)?.spec()).build()
    else {
        panic!("the budget was not refused at construction");
    };
    let replay = builder(100).build()?;
    let at_first_step = replay.writer().add_many(&pictured(0..1));
    assert!(matches!(at_first_step, Err(Error::Budget { .. })), "{at_first_step:?}");

    let replay = builder(needed).build()?;
    let mut writer = replay.writer();
    for x in 0..500 {
        writer.add_many(&pictured(x..x + 1))?;
        if x >= 100 {
            replay.sample_timeout(1, std::time::Duration::ZERO)?;
        }
        assert!(replay.usage().memory() <= needed, "{:?} in {needed}", replay.usage());
    }
    Ok(())
}

#[test]
fn a_budget_too_small_is_refused_with_a_size_that_works() -> Outcome {
    let within = |bytes| Replay::builder().capacity(Capacity::Bytes(bytes));
    grow_budget(within)?;
    grow_budget(|bytes| within(bytes).windows(65))?;
    grow_budget(|bytes| within(bytes).windows(10).chunk_steps(32))?;
    grow_budget(|bytes| within(bytes).min_items(100).selector(Prioritized::new(1.0)))?;
    grow_budget(|bytes| within(bytes).windows(8).compress(["image"]))
}

#[test]
fn a_budget_too_small_for_its_writers_is_an_error() -> Outcome {
    let replay = Replay::builder().capacity(Capacity::Bytes(BUDGET)).chunk_steps(16).build()?;
    let mut writers: Vec<_> = (0..20).map(|_| replay.writer()).collect();
    let added = writers.iter_mut().try_for_each(|writer| writer.add_many(&pictured(0..1)));
    assert!(matches!(added, Err(Error::Budget { .. })));
    assert!(replay.usage().memory() <= BUDGET);
    writers.drain(..10);
    Ok(writers[9].add_many(&pictured(0..1))?)
}

#[test]
fn spilling_never_goes_past_the_budget_unsaid() -> Outcome {
    let (directory, budget) = (tempfile::tempdir()?, 32 << 10);
    let replay = Replay::builder().spill(directory.path(), budget).build()?;
    let mut writer = replay.writer();
    // What it takes to keep track of the spilled steps must in the end fill the budget.
    for x in 0.. {
        match writer.add_many(&pictured(x..x + 1)) {
            Ok(()) => {
                assert!(replay.usage().memory() <= budget, "{:?} at step {x}", replay.usage())
            }
            Err(Error::Budget { .. }) => {
                assert_pictured(&replay, 0..x);
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

#[test]
fn compression_shrinks_what_it_can_and_costs_nothing_elsewhere() -> Outcome {
    let bytes = |steps: &Batch, keys: &[&str]| -> Outcome<usize> {
        let replay = Replay::builder().compress(keys.iter().copied()).chunk_steps(16).build()?;
        replay.writer().add_many(steps)?;
        assert!(replay.positions().all()?.exclude(["step_id"])? == *steps);
        Ok(replay.usage().chunks)
    };
    let (plain, noisy) = (pictured(0..64), batch! { "image" => noise(&[64, IMAGE_BYTES], 0) });
    assert!(bytes(&plain, &["image"])? < bytes(&plain, &[])? / 10);
    assert_eq!(bytes(&noisy, &["image"])?, bytes(&noisy, &[])?);
    Ok(())
}

#[test]
fn one_seed_gives_the_same_batches_from_every_store() -> Outcome {
    let directory = tempfile::tempdir()?;
    let run = |store: Builder, spills: bool| -> Outcome<Vec<Batch>> {
        let builder = store.windows(3).stack(["image"], 2).capacity(Capacity::Steps(500));
        let builder = builder.updatable(["state"]).selector(Prioritized::new(0.6).beta(0.4));
        let replay = builder.seed(9).identity(1).build()?;
        let (mut writers, mut sampler) =
            ([replay.writer(), replay.writer()], replay.sampler(4).ahead(1));
        let mut batches = Vec::new();
        for round in 0..60 {
            let mut steps = pictured(10 * round..10 * round + 10);
            steps.insert("noise", noise(&[10, 600], round.into()))?;
            writers[round as usize % 2].add_many(&steps)?;
            let batch = sampler.next()?;
            replay.update(batch.get("step_id")?, &batch! { "state" => [[round; 3]; 4] })?;
            replay.update_priorities(batch.get("step_id")?, &[round; 4])?;
            batches.push(batch);
        }
        assert_eq!(replay.usage().disk > 0, spills);
        Ok(batches)
    };
    let raw = run(Replay::builder(), false)?;
    assert!(raw == run(Replay::builder().compress(["image", "noise"]), false)?);
    assert!(raw == run(spilling(directory.path()), true)?);
    assert!(raw == run(spilling(directory.path()).compress(["image", "noise"]), true)?);
    Ok(())
}

#[test]
fn updates_reach_spilled_steps() -> Outcome {
    let directory = tempfile::tempdir()?;
    let replay = spilled(directory.path())?;
    let mut steps = replay.positions().all()?;
    let every_third = steps.get("step_id")?.slice(0, Slice::from(..).step(3))?;
    assert_eq!(replay.update(&every_third, &batch! { "state" => [7u32; 200] })?, 0);
    let states: Vec<u32> = (0..600).map(|x| if x % 3 == 0 { 7 } else { x }).collect();
    steps.insert("state", states)?;
    assert!(replay.positions().all()? == steps);
    Ok(())
}

/// The bytes of spilled rows, without the note of each folder's owner.
fn bytes_in(directory: &Path) -> usize {
    let is_lock = |path: &Path| path.extension().is_some_and(|extension| extension == "lock");
    files(directory).iter().filter(|file| !is_lock(&file.0)).map(|file| file.1).sum()
}

#[test]
fn files_go_when_their_steps_do() -> Outcome {
    let directory = tempfile::tempdir()?;
    let replay = spilling(directory.path()).capacity(Capacity::Steps(400)).build()?;
    replay.writer().add_many(&pictured(0..1600))?;
    assert_pictured(&replay, 1200..1600);
    assert!((1..400 * IMAGE_BYTES).contains(&replay.usage().disk));
    assert_eq!(bytes_in(directory.path()), replay.usage().disk);
    replay.clear();
    assert_eq!(bytes_in(directory.path()), 0);
    replay.writer().add_many(&pictured(0..400))?;
    drop(replay);
    assert_eq!(fs::read_dir(&directory)?.count(), 0);
    Ok(())
}

#[test]
fn only_the_leftovers_of_a_crash_are_removed() -> Outcome {
    let (elsewhere, directory) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let living = spilled(directory.path())?;
    fs::write(directory.path().join("stepwell-spill-notes.lock"), "the user's own")?;
    let before = bytes_in(directory.path());
    // What a killed process leaves is its files, with no lock on any.
    let crashed = spilled(elsewhere.path())?;
    for (path, _) in files(elsewhere.path()) {
        let copy = directory.path().join(path.strip_prefix(&elsewhere)?);
        fs::create_dir_all(copy.parent().unwrap())?;
        fs::copy(path, copy)?;
    }
    assert_eq!(bytes_in(directory.path()), before + crashed.usage().disk);

    let _next = spilling(directory.path()).build()?;
    assert_eq!(bytes_in(directory.path()), before);
    assert!(directory.path().join("stepwell-spill-notes.lock").exists());
    assert_pictured(&living, 0..600);
    Ok(())
}

#[test]
fn a_disk_that_takes_no_more_is_an_error_and_loses_nothing() -> Outcome {
    let directory = tempfile::tempdir()?;
    let replay = spilled(directory.path())?;
    let mut writer = replay.writer();
    let (file, _) = files(directory.path()).into_iter().max_by_key(|file| file.1).unwrap();
    let (folder, away) = (file.parent().unwrap(), directory.path().join("away"));
    fs::rename(folder, &away)?;
    let added = match writer.add_many(&pictured(600..700)) {
        Err(Error::Partial { added, error, .. }) if matches!(*error, Error::Io { .. }) => {
            added as u32
        }
        Err(Error::Io { .. }) => 0,
        other => panic!("expected a failed write, got {other:?}"),
    };
    assert!(replay.usage().memory() <= BUDGET);
    fs::rename(&away, folder)?;
    writer.add_many(&pictured(600 + added..700))?;
    assert_pictured(&replay, 0..700);
    Ok(())
}

#[test]
fn a_missing_or_truncated_file_is_an_error_that_names_it() -> Outcome {
    let directory = tempfile::tempdir()?;
    let replay = spilled(directory.path())?;
    let (path, len) = files(directory.path()).into_iter().max_by_key(|file| file.1).unwrap();
    let (bytes, real) = (fs::read(&path)?, fs::canonicalize(&path)?);
    let names_it = |read| matches!(read, Err(Error::Io { path, .. }) if path == real);
    fs::write(&path, &bytes[..len / 2])?;
    assert!(names_it(replay.positions().all()));
    fs::remove_file(&path)?;
    assert!(names_it(replay.sample(2000)));
    assert_eq!(held(&replay).len(), 600, "the other keys are still there");
    fs::write(&path, bytes)?;
    assert_pictured(&replay, 0..600);
    Ok(())
}

#[test]
fn long_rows_and_large_batches_are_whole_on_every_store() -> Outcome {
    // An odd length, so that rows start at every alignment.
    const LEN: usize = 20_001;
    const STEPS: usize = 150;
    let frame = |x: usize| (0..LEN).map(move |at| ((at / 9 + x) % 251) as u8);
    let frames = |xs: &mut dyn Iterator<Item = usize>| Vec::from_iter(xs.flat_map(frame));
    let column = |from| Tensor::from_vec(&[STEPS, LEN], frames(&mut (from..from + STEPS)));
    let stacks = |ahead: usize| {
        let stack = |t: usize| [2, 1, 0].map(|back| (t + ahead).saturating_sub(back));
        frames(&mut (0..STEPS).flat_map(stack))
    };
    let steps = batch! { "obs" => column(0)?, "next/obs" => column(1)?, "state" => column(2)? };
    let (update, directory) = (batch! { "state" => column(3)? }, tempfile::tempdir()?);
    let expected =
        [("obs", stacks(0)), ("next/obs", stacks(1)), ("state", frames(&mut (3..3 + STEPS)))];

    let builder = || Replay::builder().stack(["obs"], 3).updatable(["state"]).chunk_steps(16);
    for store in
        [builder(), builder().compress(["obs"]), builder().spill(directory.path(), 3 << 20)]
    {
        let replay = store.build()?;
        let mut writer = replay.writer();
        writer.add_many(&steps.slice(0, ..100)?)?;
        (100..STEPS as isize).try_for_each(|t| writer.add(&steps.index(t)?))?;
        replay.update(replay.positions().all()?.get("step_id")?, &update)?;
        let batch = replay.positions().all()?;
        for (key, bytes) in &expected {
            assert!(batch.as_slice::<u8>(*key)? == bytes, "{key} differs");
        }
    }
    Ok(())
}
