//! A replay in one file, its description, and reading by id.

use std::io::Cursor;

use approx::assert_relative_eq;
use stepwell_replay::{
    Builder, Capacity, Checkpoints, Fifo, Hindsight, ItemId, Items, Lifo, Mixture, Offsets,
    Padding, Prioritized, Recency, Replay, Rng, Role, SamplesPerInsert, SavedReplay, Selector,
    Shuffled, Stack, StepPriorities, Stream, Transitions, Uniform, Windows, batch,
};

use crate::Outcome;
use crate::common::{assert_error, assert_pictured, filled, numbered, pictured, save, xs};

fn in_memory(replay: &Replay) -> Outcome<SavedReplay> {
    let mut bytes = Vec::new();
    replay.write_to(&mut bytes)?;
    Ok(SavedReplay::from_reader(Cursor::new(bytes))?)
}

#[test]
fn a_copy_has_every_setting_and_gives_the_batches_of_its_original() -> Outcome {
    let directory = tempfile::tempdir()?;
    let mixture = Mixture::new().with(0.3, Uniform).with(0.7, Recency::new([0.1, 0.2, 0.7]));
    let step_priorities = StepPriorities::new().exponent(0.7).max_fraction(0.2).zero_on_sample();
    let builders = [
        Replay::builder().episodes().selector(Shuffled::new()).note("ünïcode"),
        Replay::builder().windows(Windows::new(3).online()).capacity(Capacity::Items(9)).history(2),
        Replay::builder()
            .windows(Windows::new(4).stride(3).burn_in(1).padded().first_step_only(["state"]))
            .selector(Prioritized::new(0.9).beta(0.5).epsilon(0.01))
            .step_priorities(step_priorities)
            .cache(["state"]),
        Replay::builder()
            .transitions(Transitions::new().n_step(3, 0.9))
            .key(Role::Discount, "gamma")
            .without_role(Role::IsFirst)
            .selector(mixture)
            .stack_with(["image"], Stack::new(2).pad(Padding::Zeros).axis(-1))
            .compress(["image"]),
        Replay::builder()
            .offsets(Offsets::new().key("x", [-1, 0, 1, 5]).pad(Padding::Zeros))
            .selector(Fifo::new())
            .remove_on_sample()
            .capacity(Capacity::StepsPerWriter(25))
            .updatable(["state"]),
        Replay::builder()
            .selector(Lifo::new())
            .rate_limit(SamplesPerInsert::new(2.0, 100.0).min_steps(3))
            .spill(directory.path().join("spill"), 1 << 20)
            .capacity(Capacity::Bytes(1 << 22))
            .all_updatable()
            .share_observations(false)
            .chunk_steps(7)
            .save_buffer(1000)
            .min_items(2),
    ];
    for builder in builders {
        let original = builder.seed(5).build()?;
        let (mut writer, mut steps) = (original.writer(), pictured(0..30));
        steps.insert("reward", [1f32; 30])?;
        steps.insert("terminated", Vec::from_iter((0..30).map(|step| step % 8 == 7)))?;
        steps.insert("truncated", [false; 30])?;
        writer.add_many(&steps)?;
        original.sampler(2).next()?;
        let _made_just_before = original.sampler(2);

        let path = directory.path().join("replay");
        original.save(&path)?;
        assert_error(Replay::load(&directory), "got a directory");
        let copy = Replay::load(&path)?;
        assert_eq!(copy.describe(), original.describe());
        assert_eq!(SavedReplay::open(&path)?.describe()?, original.describe());
        assert_eq!(copy.positions().all()?, original.positions().all()?);
        assert_eq!(copy.sampler(4).next()?, original.sampler(4).next()?);
        assert_eq!(copy.sample(8)?, original.sample(8)?);
    }
    Ok(())
}

#[test]
fn a_loaded_episode_goes_on_or_ends_with_the_first_writer() -> Outcome {
    let original = Replay::builder().episodes().selector(Fifo::new()).remove_on_sample().build()?;
    let (mut resumed, mut other) = (original.named_writer("resumed")?, original.writer());
    resumed.add_many(&numbered(0..2))?;
    other.add_many(&numbered(10..13))?;

    let saved = in_memory(&original)?;
    let copy = saved.builder()?.resume_writer("resumed").load(&saved)?;
    assert_eq!((copy.len(), in_memory(&copy)?.describe()?.items), (0, 0));
    let mut resumed = copy.named_writer("resumed")?;
    assert_eq!(xs(&copy.sample(1)?), [10, 11, 12]);
    resumed.add_many(&numbered(2..4))?;
    resumed.end_episode();
    assert_eq!(xs(&copy.sample(1)?), [0, 1, 2, 3]);
    Ok(())
}

/// Always the item that came first.
#[derive(Default)]
struct First(Option<ItemId>);

impl Selector for First {
    fn insert(&mut self, item: ItemId, _: Option<f64>) {
        self.0.get_or_insert(item);
    }

    fn remove(&mut self, _: ItemId) {}

    fn select(&mut self, _: Items<'_>, _: &mut Rng) -> ItemId {
        self.0.unwrap()
    }
}

#[test]
fn code_of_the_users_is_passed_again() -> Outcome {
    let mixture = || Mixture::new().with(1.0, First::default());
    let hindsight = Hindsight::future("at", "goal", |_| Ok([1f32].into())).ratio(1.0);
    let builder = Replay::builder().transitions(Transitions::new().hindsight(hindsight));
    let original = builder.selector(mixture()).build()?;
    original.writer().add(&batch! { "next/at" => 3u8, "goal" => 9u8, "reward" => 0f32 })?;

    let saved = in_memory(&original)?;
    assert_error(saved.builder()?.load(&saved), "`Builder::selector`");
    assert_error(saved.builder()?.selector(mixture()).load(&saved), "`hindsight_reward`");
    let complete = saved.builder()?.selector(mixture()).hindsight_reward(|_| Ok([1f32].into()));
    assert_eq!(complete.load(&saved)?.sample(1)?, original.sample(1)?);
    assert_eq!(saved.builder_for_reading()?.load(&saved)?.sample(1)?.as_slice::<u8>("goal")?, [9]);
    assert_error(Replay::builder().hindsight_reward(|_| Ok([1f32].into())).build(), "hindsight");
    Ok(())
}

#[test]
fn a_checkpoint_has_the_settings_of_its_own_save() -> Outcome {
    let directory = tempfile::tempdir()?;
    let mut checkpoints = Checkpoints::open(&directory)?;
    let first = Replay::builder().compress(["image"]).build()?;
    first.writer().add_many(&pictured(0..100))?;
    save(&mut checkpoints, &first)?;
    let second = Replay::builder().compress(["image"]).windows(7).note("second");
    let second = crate::common::restore(&checkpoints, second)?;
    save(&mut checkpoints, &second)?;

    let saved = SavedReplay::in_checkpoint(&checkpoints.latest()?.unwrap(), "replay")?;
    let description = saved.describe()?;
    assert_eq!((description.items, description.steps, &*description.note), (94, 100, "second"));
    let [image, _, x] = &description.columns[..] else { panic!("there are three keys") };
    assert!(x.bytes == 400 && (1..100 * 1024 / 2).contains(&image.bytes), "{description}");
    assert_pictured(&saved.builder()?.load(&saved)?, 0..100);
    Ok(())
}

#[test]
fn a_replay_with_no_step_is_saved_too() -> Outcome {
    let saved = in_memory(&Replay::builder().windows(2).build()?)?;
    assert_eq!(saved.describe()?.columns, []);
    let copy = saved.builder()?.load(&saved)?;
    copy.writer().add_many(&numbered(0..2))?;
    assert_eq!(xs(&copy.sample(1)?), [0, 1]);
    Ok(())
}

#[test]
fn steps_and_priorities_are_read_by_id() -> Outcome {
    let padded = || Replay::builder().windows(Windows::new(2).burn_in(1).padded());
    let with_priorities = |builder: Builder| {
        filled(builder.selector(Prioritized::new(0.6).epsilon(0.1)).capacity(Capacity::Steps(3)), 2)
    };
    let replay = with_priorities(padded())?;
    let batch = replay.sample(1)?;
    let ids = batch.get("step_id")?;
    assert_eq!(replay.positions().by_id(ids)?, batch.exclude(["mask"])?);
    replay.update_priorities(ids, &[7.0])?;
    assert_relative_eq!(replay.priorities(ids)?[0], 7.0, max_relative = 1e-12);

    replay.writer().add_many(&numbered(2..4))?;
    assert_eq!(replay.holds(ids)?, [false, false, true]);
    assert!(replay.priorities(ids)?[0].is_nan());
    assert_error(replay.positions().by_id(ids), "gone at index 1");
    assert_eq!(replay.positions().episodes(), [0..1, 1..3]);

    let replay = with_priorities(padded().step_priorities(StepPriorities::new().exponent(0.5)))?;
    let ids = replay.sample(1)?.remove("step_id")?;
    replay.update_priorities(&ids, &[1.0, 4.0, f64::INFINITY])?;
    assert_eq!(replay.priorities(&ids)?[1..], [4.0, f64::INFINITY]);

    let uniform = filled(Replay::builder(), 1)?;
    assert_error(uniform.priorities(uniform.sample(1)?.get("step_id")?), "keeps no priorities");
    assert_error(uniform.positions().by_id(&ids), "of replay");
    Ok(())
}
