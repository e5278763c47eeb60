//! Restoring into a budget, and with fewer writers. The model test covers the other capacities.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use stepwell_replay::{
    Autoreset, Builder, Capacity, Error, Fifo, Prioritized, Replay, SavedReplay, StepPriorities,
    Tensor, Windows, batch,
};
use stepwell_streams::Checkpoints;

use crate::Outcome;
use crate::common::{assert_error, files, held, numbered, restore, save};
use crate::stores::spilled;

/// What decides how much memory a step takes.
#[derive(Clone, Copy, Debug)]
struct Settings {
    budget: Option<usize>,
    selector: u8,
    is_compressed: bool,
    is_updatable: bool,
}

impl Settings {
    fn any() -> impl Strategy<Value = Self> {
        let budget = prop::option::weighted(0.8, prop::sample::select(&[400_000, 800_000][..]));
        (budget, 0..3u8, 0..3u8).prop_map(|(budget, selector, store)| Self {
            budget,
            selector,
            is_compressed: store == 1,
            is_updatable: store == 2,
        })
    }

    fn builder(self) -> Builder {
        let builder = Replay::builder()
            .chunk_steps(16)
            .capacity(self.budget.map_or(Capacity::Unbounded, Capacity::Bytes));
        let builder = builder
            .compress(self.is_compressed.then_some("image"))
            .updatable(self.is_updatable.then_some("image"));
        match self.selector {
            0 => builder,
            1 => builder.selector(Prioritized::new(1.0)),
            _ => builder.selector(Fifo::new()),
        }
    }

    /// Its steps are numbered in the order in which they came.
    fn filled(self, environments: u32) -> Outcome<Replay> {
        let replay = self.builder().build()?;
        let mut writer = replay.vector_writer(environments as usize, Autoreset::Disabled);
        let image = Tensor::from_vec(
            &[environments as usize, 128],
            vec![0u8; 128 * environments as usize],
        )?;
        for first in (0..STEPS).step_by(environments as usize) {
            writer.add(
                &batch! { "image" => &image, "x" => Vec::from_iter(first..first + environments) },
            )?;
        }
        Ok(replay)
    }
}

const STEPS: u32 = 4800;

#[test]
fn a_restored_or_appended_replay_holds_the_newest_steps_that_fit_its_budget() {
    let config = ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let cases = (Settings::any(), Settings::any(), prop::sample::select(&[1, 3, 8][..]));
    let check = |(before, after, environments): (Settings, Settings, u32)| -> Outcome {
        let (directory, source) = (tempfile::tempdir()?, before.filled(environments)?);
        let mut checkpoints = Checkpoints::open(&directory)?;
        save(&mut checkpoints, &source)?;
        let appended = after.builder().build()?;
        appended.append(&source)?;
        // What fits is decided by the size at which steps were saved.
        let live = Settings { is_compressed: after.is_compressed && before.is_compressed, ..after }
            .filled(environments)?;
        let is_smaller =
            after.budget.is_some_and(|budget| budget < before.budget.unwrap_or(usize::MAX));
        let keeps_larger_tables =
            is_smaller && before.selector == after.selector && after.selector > 0;
        for replay in [restore(&checkpoints, after.builder())?, appended] {
            assert!(
                replay.usage().memory() <= after.budget.unwrap_or(usize::MAX),
                "{:?}",
                replay.usage()
            );
            let mut steps = held(&replay);
            steps.sort_unstable();
            assert!(
                steps.iter().copied().eq(STEPS - steps.len() as u32..STEPS),
                "they are not the newest"
            );
            assert!(
                steps.len() >= live.len().min(source.len()) / 2 || keeps_larger_tables,
                "{} steps, not about {}",
                steps.len(),
                live.len()
            );
            assert_eq!(replay.sample(8)?.len()?, 8);
        }
        Ok(())
    };
    let result = TestRunner::new(config)
        .run(&cases, |case| check(case).map_err(|error| TestCaseError::fail(error.to_string())));
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_steps_of_environments_that_do_not_come_back_are_evicted() -> Outcome {
    let builder = |environments: usize| {
        Replay::builder().capacity(Capacity::StepsPerWriter(40 / environments))
    };
    let (directory, replay) = (tempfile::tempdir()?, builder(4).build()?);
    let (mut checkpoints, mut writer) =
        (Checkpoints::open(&directory)?, replay.vector_writer(4, Autoreset::Disabled));
    (0..50).try_for_each(|_| writer.add(&batch! { "x" => [0u32; 4] }))?;
    save(&mut checkpoints, &replay)?;

    let resumed = restore(&checkpoints, builder(2))?;
    let mut writer = resumed.vector_writer(2, Autoreset::Disabled);
    assert_eq!(resumed.len(), 40);
    (0..50).try_for_each(|_| writer.add(&batch! { "x" => [1u32; 2] }))?;
    assert_eq!(held(&resumed), [1; 40]);
    Ok(())
}

#[test]
fn a_refused_spill_budget_names_one_for_the_full_replay_and_still_restores() -> Outcome {
    let directory = tempfile::tempdir()?;
    let builder = |budget| {
        let builder =
            Replay::builder().capacity(Capacity::Steps(40_000)).selector(Prioritized::new(1.0));
        builder.spill(directory.path().join("spill"), budget)
    };
    let (replay, steps) = (builder(200_000).build()?, numbered(0..40_000));
    let Err(Error::Partial { added, error, .. }) = replay.writer().add_many(&steps) else {
        panic!("they fit")
    };
    let Error::Budget { needed, .. } = *error else { panic!("{error}") };
    builder(needed).build()?.writer().add_many(&steps)?;

    let mut checkpoints = Checkpoints::open(directory.path().join("saves"))?;
    save(&mut checkpoints, &replay)?;
    assert_eq!(restore(&checkpoints, builder(200_000))?.len(), added);
    Ok(())
}

#[test]
fn a_save_never_vouches_for_a_changed_file_of_an_updatable_key() -> Outcome {
    let directory = tempfile::tempdir()?;
    let replay = spilled(&directory.path().join("spill"))?;
    // The first chunk's second file is that of `state`.
    let spilled_files = files(&directory.path().join("spill")).into_iter();
    for (path, _) in spilled_files.filter(|(path, len)| *len == 64 && path.ends_with("1")) {
        fs::write(path, [9; 64])?;
    }
    let mut checkpoints = Checkpoints::open(directory.path().join("saves"))?;
    assert_error(save(&mut checkpoints, &replay), "not as it was written");
    let oldest = replay.positions().get(&[0])?.get("step_id")?.clone();
    assert_error(replay.update(&oldest, &batch! { "state" => [1u32] }), "not as it was written");
    Ok(())
}

#[test]
fn a_replay_that_new_writers_took_past_its_budget_comes_back() -> Outcome {
    let directory = tempfile::tempdir()?;
    let builder = |budget| Replay::builder().spill(directory.path().join("spill"), budget);
    let replay = builder(200_000).build()?;
    replay.writer().add_many(&batch! { "x" => [1u32, 2, 3] })?;
    let _idle = replay.vector_writer(1000, Autoreset::Disabled);

    let file = directory.path().join("file");
    replay.save(&file)?;
    assert_eq!(Replay::load(&file)?.len(), 3);
    let smaller = builder(150_000).load(&SavedReplay::open(&file)?);
    assert!(matches!(smaller, Err(Error::Budget { .. })));
    Ok(())
}

#[test]
fn chunks_that_environments_shared_can_be_compressed_and_saved_again() -> Outcome {
    let directory = tempfile::tempdir()?;
    let (raw, compressed) = (directory.path().join("raw"), directory.path().join("compressed"));
    let replay = Replay::builder().build()?;
    let images = batch! { "image" => Tensor::from_vec(&[16, 128], vec![7u8; 16 * 128])? };
    replay.vector_writer(16, Autoreset::Disabled).add(&images)?;
    replay.save(&raw)?;

    Replay::builder().compress(["image"]).load(&SavedReplay::open(&raw)?)?.save(&compressed)?;
    let batch = Replay::load(&compressed)?.sample(16)?;
    assert_eq!(batch.get("image")?, images.get("image")?);
    Ok(())
}

/// A chunk counts for more once it is closed, if environments share it or its strings are long.
#[test]
fn closing_the_writers_of_a_replay_that_fills_its_capacity_in_bytes_loses_no_step() -> Outcome {
    const ENVIRONMENTS: usize = 64;
    let numbers = batch! { "x" => vec![0u64; ENVIRONMENTS] };
    let strings =
        batch! { "x" => Tensor::from_vec(&[ENVIRONMENTS], vec!["x".repeat(200); ENVIRONMENTS])? };
    for steps in [numbers, strings] {
        let builder = || Replay::builder().capacity(Capacity::Bytes(400_000)).chunk_steps(1);
        let (replay, directory) = (builder().build()?, tempfile::tempdir()?);
        let mut writer = replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled);
        while replay.stats().inserts == replay.len() as u64 {
            writer.add(&steps)?;
        }
        // New writers take up the room that is left, and evict nothing.
        let _idle = replay.named_vector_writer("idle", ENVIRONMENTS, Autoreset::Disabled)?;
        let mut checkpoints = Checkpoints::open(&directory)?;
        save(&mut checkpoints, &replay)?;
        let restored = restore(&checkpoints, builder().resume_writer("idle"))?;
        assert_eq!(restored.len(), replay.len(), "{:?}", steps.spec());
    }
    Ok(())
}

#[test]
fn a_window_keeps_the_priority_that_it_had_from_a_burn_in_that_is_gone() -> Outcome {
    let builder = || {
        Replay::builder()
            .windows(Windows::new(1).burn_in(1).padded())
            .capacity(Capacity::Steps(2))
            .step_priorities(StepPriorities::new())
            .selector(Prioritized::new(1.0))
    };
    let (replay, directory) = (builder().build()?, tempfile::tempdir()?);
    replay.writer().add_many_with_priorities(&numbered(0..3), &[8.0, 0.0, 2.0])?;
    let mut checkpoints = Checkpoints::open(&directory)?;
    save(&mut checkpoints, &replay)?;
    let restored = restore(&checkpoints, builder())?;
    // The means of 8 and 0, and of 0 and 2.
    let totals = [&replay, &restored].map(|replay| replay.masses().map(|masses| masses.total));
    assert_eq!(totals, [Some(5.0); 2]);
    Ok(())
}
