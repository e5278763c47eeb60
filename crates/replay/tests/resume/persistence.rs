//! What a checkpoint of a replay holds, and what a failed save leaves.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;
use std::{io, thread};

use stepwell_replay::{
    Batch, Builder, Capacity, Error, Prioritized, Replay, SamplesPerInsert, Stream, Writer, batch,
};
use stepwell_streams::checkpoint::Operation;
use stepwell_streams::{Checkpoints, from_fn};
use tempfile::tempdir;

use crate::{Result, STORES, Store, image, save};

fn add(writer: &mut Writer, serials: Range<u64>) -> stepwell_replay::Result<()> {
    serials.into_iter().try_for_each(|serial| {
        writer.add(&batch! { "image" => image(serial), "serial" => serial, "state" => vec![0u8; 1024], "truncated" => false })
    })
}

fn steps(replay: &Replay) -> Result<Batch> {
    Ok(replay.positions().all()?)
}

fn serials(batch: &Batch) -> Result<Vec<u64>> {
    Ok(batch.get("serial")?.to_vec()?)
}

fn set_states(replay: &Replay, ids: &Batch, value: u8) -> Result {
    let shape = ids.get("state")?.shape();
    let state = stepwell_replay::Tensor::from_vec(shape, vec![value; shape.iter().product()])?;
    replay.update(ids.get("step_id")?, &batch! { "state" => state })?;
    Ok(())
}

#[test]
fn every_counter_comes_back() -> Result {
    let directory = tempdir()?;
    let builder = || Replay::builder().capacity(Capacity::Steps(4)).selector(Prioritized::new(1.0));
    let replay = builder().build()?;
    assert!(replay.sample_timeout(1, Duration::from_millis(1)).is_err());
    let mut writer = replay.writer();
    add(&mut writer, 0..5)?;
    let early = replay.sample(3)?;
    add(&mut writer, 5..10)?;
    assert_eq!(replay.update_priorities(early.get("step_id")?, &[2.0; 3])?, 3);

    let restored =
        builder().restore(&save(&mut Checkpoints::open(&directory)?, &replay)?, "replay")?;
    assert_eq!((restored.stats(), restored.stats().inserts), (replay.stats(), 10));
    assert_eq!(serials(&restored.sample(32)?)?, serials(&replay.sample(32)?)?);
    add(&mut restored.writer(), 10..11)?;
    assert_eq!(restored.stats().inserts, 11);
    Ok(())
}

#[test]
fn the_callers_rate_limit_holds_and_not_the_saved_one() -> Result {
    let directory = tempdir()?;
    let limited = || Replay::builder().rate_limit(SamplesPerInsert::new(1.0, 2.0));
    let added_at_once = |replay: &Replay| {
        let mut writer = replay.writer();
        writer.set_timeout(Some(Duration::ZERO));
        (0..50).take_while(|_| add(&mut writer, 0..1).is_ok()).count()
    };
    let replay = limited().build()?;
    assert_eq!(added_at_once(&replay), 2);

    let saved = save(&mut Checkpoints::open(&directory)?, &replay)?;
    assert_eq!(added_at_once(&Replay::builder().restore(&saved, "replay")?), 50);
    assert_eq!(added_at_once(&limited().restore(&saved, "replay")?), 0);
    Ok(())
}

#[test]
fn an_open_episode_is_cut_off_unless_its_writer_is_resumed() -> Result {
    let directory = tempdir()?;
    let builder = || Replay::builder().windows(4);
    let replay = builder().build()?;
    let mut writer = replay.named_writer("actor")?;
    add(&mut writer, 0..3)?;
    let saved = save(&mut Checkpoints::open(&directory)?, &replay)?;

    for (builder, windows, cut) in
        [(builder(), 0, true), (builder().resume_writer("actor"), 3, false)]
    {
        let restored = builder.restore(&saved, "replay")?;
        let mut writer = restored.named_writer("actor")?;
        add(&mut writer, 3..6)?;
        assert_eq!(restored.len(), windows);
        assert_eq!(
            steps(&restored)?.as_slice::<bool>("truncated")?,
            [false, false, cut, false, false, false]
        );
    }
    Ok(())
}

#[test]
fn any_store_reopens_as_any_other_with_another_capacity_and_window() -> Result {
    for from in STORES {
        let directory = tempdir()?;
        let mut checkpoints = Checkpoints::open(directory.path().join("checkpoints"))?;
        let replay = from.builder(directory.path()).windows(2).build()?;
        add(&mut replay.writer(), 0..100)?;
        let (saved, expected) = (save(&mut checkpoints, &replay)?, steps(&replay)?.slice(0, 30..)?);
        drop(replay);
        for to in STORES {
            let builder = || to.builder(directory.path()).windows(5).capacity(Capacity::Steps(70));
            let restored = builder().restore(&saved, "replay")?;
            assert!(restored.len() == 66 && steps(&restored)? == expected, "{from:?} as {to:?}");
            let again = builder().restore(&save(&mut checkpoints, &restored)?, "replay")?;
            assert!(steps(&again)? == expected, "{from:?} as {to:?}, saved again");
        }
    }
    Ok(())
}

/// Saves 100 steps, then 200 with the operation number `failing` failing. False if there is none such.
fn fail_second_save(store: Store, failing: i64) -> Result<bool> {
    let directory = tempdir()?;
    let countdown = Arc::new(AtomicI64::new(-1));
    let shared = countdown.clone();
    let faulty = Checkpoints::builder().keep(1).before_io(move |_, _| {
        match shared.fetch_sub(1, Ordering::SeqCst) {
            0 => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    });
    let mut checkpoints = faulty.open(directory.path().join("checkpoints"))?;
    let builder = || {
        store.builder(directory.path()).chunk_steps(16).updatable(["state"]).resume_writer("actor")
    };
    let replay = builder().build()?;
    let mut writer = replay.named_writer("actor")?;
    add(&mut writer, 0..100)?;
    let first = steps(&replay)?;
    save(&mut checkpoints, &replay)?;

    add(&mut writer, 100..200)?;
    set_states(&replay, &first.slice(0, 10..20)?, 7)?;
    countdown.store(failing, Ordering::SeqCst);
    let succeeded = save(&mut checkpoints, &replay).is_ok();
    let reached = countdown.swap(-1, Ordering::SeqCst) < 0;

    let loaded = |checkpoint| steps(&builder().restore(&checkpoint, "replay")?);
    let expected = if succeeded { steps(&replay)? } else { first };
    assert!(
        loaded(checkpoints.latest()?.ok_or("none")?)? == expected,
        "{store:?}, operation {failing}"
    );
    assert!(
        loaded(save(&mut checkpoints, &replay)?)? == steps(&replay)?,
        "{store:?}, after operation {failing}"
    );
    assert_eq!(replay.usage().saving, 0);
    Ok(reached)
}

#[test]
fn a_failure_at_any_point_of_a_save_leaves_one_state_or_the_other() -> Result {
    for store in STORES {
        let mut failing = 0;
        while fail_second_save(store, failing)? {
            failing += 1;
        }
        // Windows syncs no directories.
        assert!(failing > if cfg!(windows) { 6 } else { 8 });
    }
    Ok(())
}

#[test]
fn a_save_writes_new_steps_and_updated_columns_but_no_cache() -> Result {
    type Declare = fn(Builder) -> Builder;
    let cases: [(Declare, _); 2] = [
        (|builder| builder.updatable(["state"]), 400 << 10..450 << 10),
        (|builder| builder.cache(["state"]), 0..50 << 10),
    ];
    for (declare, after_update) in cases {
        let directory = tempdir()?;
        let mut checkpoints = Checkpoints::open(&directory)?;
        let replay = declare(Replay::builder()).build()?;
        let mut written = || -> Result<_> {
            Ok(checkpoints.begin(0).part("replay", &replay).commit()?.wait()?.bytes_written)
        };
        let mut writer = replay.writer();
        add(&mut writer, 0..380)?;
        assert!(written()? > 380 * (5 << 10));
        add(&mut writer, 380..400)?;
        assert!(written()? < 30 * (5 << 10));
        set_states(&replay, &steps(&replay)?, 1)?;
        assert!(after_update.contains(&written()?));
    }
    Ok(())
}

#[test]
fn a_save_shows_its_moment_and_holds_writers_back_only_past_the_buffer() -> Result {
    let directory = tempdir()?;
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let slow = Checkpoints::builder().before_io(move |operation, _| {
        if operation == Operation::Create {
            _ = gate.recv();
        }
        Ok(())
    });
    let mut checkpoints = slow.open(&directory)?;
    let release = release; // Dropped before `checkpoints`, so that a failure does not hang.
    let builder =
        || Store::Raw.builder(directory.path()).capacity(Capacity::Steps(200)).updatable(["state"]);
    let replay = builder().save_buffer(400 << 10).build()?;
    let mut writer = replay.named_writer("actor")?;
    add(&mut writer, 0..200)?;
    let before = steps(&replay)?;
    let saving = checkpoints.begin(0).part("replay", &replay).commit()?;

    set_states(&replay, &before.slice(0, 150..)?, 9)?;
    writer.set_timeout(Some(Duration::ZERO));
    add(&mut writer, 200..240)?;
    assert!(matches!(add(&mut writer, 240..400), Err(Error::Timeout { .. })));
    assert!(replay.usage().saving < 500 << 10);

    drop(release);
    saving.wait()?;
    add(&mut writer, 400..600)?;
    let restored = builder()
        .resume_writer("actor")
        .restore(&checkpoints.latest()?.ok_or("none")?, "replay")?;
    assert!(steps(&restored)? == before);
    Ok(())
}

#[test]
fn saves_among_running_writers_hold_whole_consecutive_steps() -> Result {
    for store in STORES {
        let directory = tempdir()?;
        let mut checkpoints = Checkpoints::open(directory.path().join("checkpoints"))?;
        let builder = || store.builder(directory.path()).capacity(Capacity::Steps(90));
        let (replay, done) = (builder().build()?, AtomicBool::new(false));
        let mut check = || -> Result {
            replay.sample(1)?;
            let held = steps(&builder().restore(&save(&mut checkpoints, &replay)?, "replay")?)?;
            let serials = serials(&held)?;
            assert!(
                serials
                    .windows(2)
                    .all(|pair| pair[0] + 1 == pair[1] || pair[0] >> 32 != pair[1] >> 32)
            );
            assert!(
                held.as_slice::<u8>("image")?
                    == serials.into_iter().map(image).collect::<Vec<_>>().concat()
            );
            Ok(())
        };
        thread::scope(|threads| {
            for actor in 0..2 {
                let (mut writer, done) = (replay.writer(), &done);
                let serials =
                    (actor << 32..).take(20_000).take_while(|_| !done.load(Ordering::Relaxed));
                threads.spawn(move || {
                    serials.for_each(|serial| add(&mut writer, serial..serial + 1).unwrap())
                });
            }
            let checked = (0..8).try_for_each(|_| check());
            done.store(true, Ordering::Relaxed);
            checked
        })?;
    }
    Ok(())
}

#[test]
fn a_prefetched_sampler_resumes_at_the_batch_consumed() -> Result {
    let directory = tempdir()?;
    let mut checkpoints = Checkpoints::open(&directory)?;
    let replay = Replay::builder().seed(3).build()?;
    add(&mut replay.writer(), 0..100)?;
    for ahead in [0, 2] {
        let (fetched, seen) = std::sync::mpsc::channel();
        let mut batches = replay
            .sampler(4)
            .ahead(ahead)
            .map(move |batch| (fetched.send(()), batch).1)
            .prefetch(4);
        (0..3).try_for_each(|_| batches.next().map(drop))?;
        assert_eq!(seen.iter().take(7).count(), 7);
        checkpoints
            .begin(0)
            .part("replay", &replay)
            .stream("batches", &batches)
            .commit()?
            .wait()?;

        let saved = checkpoints.latest()?.ok_or("none")?;
        let mut resumed =
            Replay::builder().restore(&saved, "replay")?.sampler(4).ahead(ahead).prefetch(4);
        saved.load_stream("batches", &mut resumed)?;
        for _ in 0..10 {
            assert!(resumed.next()? == batches.next()?);
        }
    }
    Ok(())
}

#[test]
fn load_and_drop_stop_a_prefetch_that_waits_on_an_empty_replay() -> Result {
    for in_closure in [false, true] {
        let (replay, alive) = (Replay::builder().build()?, Arc::new(()));
        let (own, witness) = (replay.clone(), alive.clone());
        let source = if in_closure {
            from_fn(move || own.sample(1)).boxed()
        } else {
            replay.sampler(1).ahead(2).boxed()
        };
        let mut batches = source.map(move |batch| (&witness, batch).1).prefetch(2);
        // Starts the thread, and returns without an item.
        let (start, impatient) = (batches.save()?, stepwell_streams::Interrupt::new());
        impatient.raise();
        assert!(impatient.scope(|| batches.next()).is_err());
        thread::sleep(Duration::from_millis(20));

        batches.load(&start)?;
        add(&mut replay.writer(), 5..6)?;
        assert_eq!(serials(&batches.next()?)?, [5]);
        replay.clear();
        while impatient.scope(|| batches.next()).is_ok() {}
        drop(batches);
        while Arc::strong_count(&alive) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
