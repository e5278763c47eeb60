//! A save costs what has changed, however large the replay is and however often it has been saved.

use stepwell_replay::{
    Autoreset, Builder, Fifo, Mixture, Prioritized, Replay, Shuffled, StepPriorities, Stream, batch,
};
use stepwell_streams::Checkpoints;

use crate::Outcome;
use crate::common::{filled, restore, save};

#[test]
fn the_tables_of_selectors_are_saved_in_sections_that_restore_exactly() -> Outcome {
    let mixture = || {
        Mixture::new()
            .with(0.4, Prioritized::new(1.0))
            .with(0.3, Shuffled::new())
            .with(0.3, Fifo::new())
    };
    let builders: [&dyn Fn() -> Builder; 2] = [&|| Replay::builder().selector(mixture()), &|| {
        Replay::builder().selector(Prioritized::new(1.0)).step_priorities(StepPriorities::new())
    }];
    for builder in builders {
        let (directory, replay) = (tempfile::tempdir()?, filled(builder(), 100_000)?);
        let mut checkpoints = Checkpoints::open(&directory)?;
        assert!(save(&mut checkpoints, &replay)?.bytes_written > 2_000_000);
        assert!(save(&mut checkpoints, &replay)?.bytes_written < 20_000);

        let ids = replay.positions().get(&[5, 6])?.get("step_id")?.clone();
        replay.update_priorities(&ids, &[f64::INFINITY, 0.0])?;
        assert!(save(&mut checkpoints, &replay)?.bytes_written < 300_000);
        let draw = |replay: &Replay| replay.sampler(64).seed(1).for_evaluation().next();
        assert_eq!(draw(&restore(&checkpoints, builder())?)?, draw(&replay)?);
    }
    Ok(())
}

#[test]
fn thousands_of_environments_add_little_to_a_save() -> Outcome {
    let (directory, replay) = (tempfile::tempdir()?, Replay::builder().build()?);
    let (mut checkpoints, mut writer) =
        (Checkpoints::open(&directory)?, replay.vector_writer(4096, Autoreset::Disabled));
    (0..20u32).try_for_each(|time| {
        writer.add(&batch! { "x" => vec![time; 4096], "is_last" => vec![time == 9; 4096] })
    })?;
    save(&mut checkpoints, &replay)?;
    assert!(save(&mut checkpoints, &replay)?.bytes_written < 20_000);
    Ok(())
}

#[test]
fn many_saves_leave_few_pieces() -> Outcome {
    let metadata_after = |saves: u32| -> Outcome<usize> {
        let builder = || Replay::builder().updatable(["state"]).chunk_steps(128);
        let (directory, replay) = (tempfile::tempdir()?, builder().build()?);
        let (mut checkpoints, mut writer) = (Checkpoints::open(&directory)?, replay.writer());
        for x in 1..=200 {
            writer.add(&batch! { "x" => x, "state" => x })?;
            if x % (200 / saves) == 0 {
                save(&mut checkpoints, &replay)?;
            }
        }
        assert_eq!(restore(&checkpoints, builder())?.positions().all()?, replay.positions().all()?);
        Ok(checkpoints.latest()?.expect("one was saved").part("replay")?.metadata().len())
    };
    assert!(metadata_after(100)? < metadata_after(1)? + 100);
    Ok(())
}
