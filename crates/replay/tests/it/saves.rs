//! What a save writes and holds on to. `tests/resume` kills runs in the middle of saves.

use std::time::Duration;

use crossbeam_channel::Sender;
use stepwell_replay::{Builder, Capacity, Error, Prioritized, Replay, batch};
use stepwell_streams::Checkpoints;
use tempfile::TempDir;

use crate::Outcome;
use crate::common::{
    IMAGE_BYTES, PATIENCE, assert_error, assert_pictured, filled, noise, pictured, restore, save,
};
use crate::spy::Spy;
use crate::stores::{spilled, spilling};

/// More than the index and the manifest take in these tests.
const BOOKKEEPING: u64 = 32 << 10;

#[test]
fn a_save_writes_new_steps_and_updated_columns_but_no_updated_cache() -> Outcome {
    let directory = tempfile::tempdir()?;
    let builder = || Replay::builder().updatable(["state"]).cache(["image"]).chunk_steps(128);
    let (replay, mut checkpoints) = (builder().build()?, Checkpoints::open(&directory)?);
    let mut writer = replay.writer();
    writer.add_many(&pictured(0..1000))?;
    assert!(save(&mut checkpoints, &replay)?.bytes_written > 1000 * IMAGE_BYTES as u64);

    let values = batch! { "state" => vec![7u32; 1000], "image" => noise(&[1000, IMAGE_BYTES], 0) };
    replay.update(replay.positions().all()?.get("step_id")?, &values)?;
    writer.add_many(&pictured(1000..1010))?;
    assert!(save(&mut checkpoints, &replay)?.bytes_written < 10 * IMAGE_BYTES as u64 + BOOKKEEPING);

    let restored = restore(&checkpoints, builder())?;
    assert!(save(&mut checkpoints, &restored)?.bytes_written < BOOKKEEPING);
    let steps = restored.positions().all()?;
    assert_eq!(steps.get("state")?, replay.positions().all()?.get("state")?);
    assert_eq!(steps.get("image")?.as_bytes(), pictured(0..1010).get("image")?.as_bytes());
    Ok(())
}

#[test]
fn a_checkpoint_shares_spilled_files_and_outlives_them() -> Outcome {
    let directory = tempfile::tempdir()?;
    let (spill, saves) = (directory.path().join("spill"), directory.path().join("saves"));
    let (replay, mut checkpoints) = (spilled(&spill)?, Checkpoints::open(saves)?);
    let (saved, usage) = (save(&mut checkpoints, &replay)?, replay.usage());
    assert!(saved.bytes_written < usage.chunks as u64 + BOOKKEEPING, "{saved:?} of {usage:?}");

    replay.update(
        replay.positions().all()?.get("step_id")?,
        &batch! { "state" => vec![7u32; 600] },
    )?;
    drop(replay);
    assert_pictured(&restore(&checkpoints, Replay::builder().updatable(["state"]))?, 0..600);
    let restored = restore(&checkpoints, spilling(&spill))?;
    assert!(restored.usage().disk > 0);
    assert_pictured(&restored, 0..600);
    let again = save(&mut checkpoints, &restored)?;
    assert!(again.bytes_written < BOOKKEEPING, "{again:?}");
    Ok(())
}

/// Checkpoints whose saves stand still until the sender is dropped.
fn stalled(directory: &TempDir) -> Outcome<(Checkpoints, Sender<()>)> {
    let (brake, released) = crossbeam_channel::bounded(0);
    let builder = Checkpoints::builder().before_io(move |_, _| {
        _ = released.recv_timeout(PATIENCE);
        Ok(())
    });
    Ok((builder.open(directory)?, brake))
}

/// Steps of `pictured`, many times the buffers between a save and its file.
const STEPS: u32 = 4000;
const SAVE_BUFFER: usize = 100 << 10;

fn full(builder: Builder) -> Outcome<Replay> {
    let replay = builder.capacity(Capacity::Steps(STEPS as usize)).chunk_steps(16);
    let replay = replay.save_buffer(SAVE_BUFFER).build()?;
    replay.writer().add_many(&pictured(0..STEPS))?;
    Ok(replay)
}

#[test]
fn adds_go_on_during_a_save_until_its_buffer_is_full() -> Outcome {
    let (directory, replay) = (tempfile::tempdir()?, full(Replay::builder())?);
    let (mut checkpoints, brake) = stalled(&directory)?;
    let saving = checkpoints.begin(0).part("replay", &replay).commit()?;
    let mut writer = replay.writer();
    writer.set_timeout(Some(Duration::ZERO));
    let Err(Error::Partial { added, error, .. }) = writer.add_many(&pictured(STEPS..2 * STEPS))
    else {
        panic!("the add was not held back");
    };
    assert_error(Err::<(), _>(error), "a save to catch up");
    assert!(added * IMAGE_BYTES > SAVE_BUFFER / 2);
    assert!(replay.usage().saving <= SAVE_BUFFER + 2 * 16 * IMAGE_BYTES, "{:?}", replay.usage());
    replay.sample_timeout(4, Duration::ZERO)?;
    writer.set_timeout(Some(Duration::from_millis(20)));
    assert_error(writer.add_many(&pictured(0..1)), "a save to catch up");
    assert!(replay.stats().add_wait >= Duration::from_millis(20));

    drop(brake);
    writer.set_timeout(Some(PATIENCE));
    writer.add_many(&pictured(STEPS + added as u32..2 * STEPS))?;
    saving.wait()?;
    assert_eq!(replay.usage().saving, 0);
    assert_pictured(&restore(&checkpoints, Replay::builder())?, 0..STEPS);
    Ok(())
}

#[test]
fn updates_during_a_save_do_not_reach_it() -> Outcome {
    let builder = || Replay::builder().updatable(["image"]);
    let (directory, replay) = (tempfile::tempdir()?, full(builder())?);
    let (mut checkpoints, brake) = stalled(&directory)?;
    let saving = checkpoints.begin(0).part("replay", &replay).commit()?;
    let values = batch! { "image" => noise(&[1, IMAGE_BYTES], 0) };
    let updated = (1..=STEPS as isize).try_for_each(|back| {
        let step = replay.positions().keys(["step_id"]).get(&[-back])?;
        replay.update_timeout(step.get("step_id")?, &values, Duration::ZERO).map(drop)
    });
    assert_error(updated, "a save to catch up");
    assert!(replay.usage().saving <= SAVE_BUFFER + 16 * IMAGE_BYTES, "{:?}", replay.usage());
    assert_eq!(replay.positions().keys(["image"]).get(&[-1])?, values);

    drop(brake);
    saving.wait()?;
    assert_pictured(&restore(&checkpoints, builder())?, 0..STEPS);
    Ok(())
}

#[test]
fn restoring_into_a_budget_keeps_the_newest_steps_that_fit() -> Outcome {
    let (directory, budget) = (tempfile::tempdir()?, 256 << 10);
    let mut checkpoints = Checkpoints::open(&directory)?;
    for saved in [Replay::builder(), Replay::builder().compress(["image"])] {
        let replay = saved.build()?;
        replay.writer().add_many(&pictured(0..STEPS))?;
        save(&mut checkpoints, &replay)?;
        for updatable in [None, Some("image")] {
            let within = || Replay::builder().updatable(updatable);
            let restored =
                |budget| restore(&checkpoints, within().capacity(Capacity::Bytes(budget)));
            // The saved chunks may be too large for it.
            let budget = match restored(budget).map_err(|error| error.downcast()) {
                Ok(_) => budget,
                Err(Ok(error)) if let Error::Budget { needed, .. } = *error => needed,
                Err(other) => panic!("{other:?}"),
            };
            let replay = restored(budget)?;
            assert!(replay.usage().memory() <= budget, "{:?}", replay.usage());
            assert!(!replay.is_empty());
            assert_pictured(&replay, STEPS - replay.len() as u32..STEPS);
            replay.writer().add_many(&pictured(0..10))?;
        }
    }
    Ok(())
}

#[test]
fn priorities_carry_over_to_another_exponent() -> Outcome {
    let directory = tempfile::tempdir()?;
    let with = |alpha| {
        let spy = Spy::new(Box::new(Prioritized::new(alpha)));
        (Replay::builder().selector(spy.clone()), spy)
    };
    let (replay, mut checkpoints) = (filled(with(0.5).0, 3)?, Checkpoints::open(&directory)?);
    replay.update_priorities(replay.positions().all()?.get("step_id")?, &[4.0, 0.0, 16.0])?;
    save(&mut checkpoints, &replay)?;
    let (builder, spy) = with(1.0);
    restore(&checkpoints, builder)?.writer().add(&batch! { "x" => 3u32 })?;
    assert_eq!(spy.probabilities(), [4.0 / 36.0, 0.0, 16.0 / 36.0, 16.0 / 36.0]);
    Ok(())
}

#[test]
fn a_setting_that_the_saved_steps_do_not_suit_is_named() -> Outcome {
    let directory = tempfile::tempdir()?;
    let (replay, mut checkpoints) = (Replay::builder().build()?, Checkpoints::open(&directory)?);
    replay.writer().add(&batch! { "obs" => 0u8, "next/obs" => 1u8, "state" => 0u8 })?;
    save(&mut checkpoints, &replay)?;
    let other_spec = batch! { "obs" => 0u8, "next/obs" => 1u8, "state" => 0i8 }.spec();
    assert_error(restore(&checkpoints, Replay::builder().spec(other_spec)), "state");
    assert_error(
        restore(&checkpoints, Replay::builder().share_observations(false)),
        "share_observations",
    );
    assert_error(restore(&checkpoints, Replay::builder().updatable(["state"])), "updatable");
    Ok(())
}

#[test]
fn nothing_waits_for_a_save_that_has_not_been_committed() -> Outcome {
    let (directory, replay) = (tempfile::tempdir()?, full(Replay::builder())?);
    let mut checkpoints = Checkpoints::open(&directory)?;
    let draft = checkpoints.begin(0).part("replay", &replay);
    let mut writer = replay.writer();
    writer.set_timeout(Some(Duration::ZERO));
    writer.add_many(&pictured(STEPS..2 * STEPS))?;
    draft.commit()?.wait()?;
    assert_pictured(&restore(&checkpoints, Replay::builder())?, 0..STEPS);
    Ok(())
}
