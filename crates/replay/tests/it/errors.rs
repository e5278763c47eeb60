//! Bad input gets an error that names its cause, and changes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use stepwell_replay::{
    Autoreset, Batch, BoxError, Builder, Capacity, Checkpoints, DType, Error, Hindsight, ItemId,
    Items, Mixture, Prioritized, Recency, Replay, Rng, SamplesPerInsert, Selector, StepPriorities,
    Stream, Tensor, Transitions, Uniform, VectorStep, Windows, batch,
};

use crate::Outcome;
use crate::common::{assert_error, filled, held, numbered};
use crate::spy::Spy;

fn step(obs: u8) -> Batch {
    batch! {
        "action" => 0i64,
        "info" => { "note" => obs.to_string().as_str() },
        "next/obs" => [obs + 1; 3],
        "obs" => [obs; 3],
        "state" => 0.5f32,
        "truncated" => false,
    }
}

fn with(mut batch: Batch, key: &str, value: impl Into<Tensor>) -> Batch {
    batch.insert(key, value.into()).unwrap();
    batch
}

fn stacked(steps: &[Batch]) -> Batch {
    Batch::stack(steps, 0).unwrap()
}

/// A replay whose next add would open a chunk and evict a step.
struct Watched {
    replay: Replay,
    spy: Spy<Prioritized>,
}

impl Watched {
    fn new() -> Outcome<Self> {
        let spy = Spy::new(Box::new(Prioritized::new(1.0)));
        let builder = Replay::builder().capacity(Capacity::Steps(2)).chunk_steps(2);
        Ok(Self { replay: builder.updatable(["state"]).selector(spy.clone()).build()?, spy })
    }

    #[track_caller]
    fn refuses<T>(&self, cause: &str, call: impl FnOnce() -> Result<T, Error>) {
        let state =
            || (self.replay.positions().all().unwrap(), self.replay.stats(), self.spy.priorities());
        let before = state();
        assert_error(call(), cause);
        assert_eq!(state(), before);
    }
}

/// Steps that should have been `step(obs)`, each with the key at fault.
fn faulty(obs: u8) -> [(Batch, &'static str); 7] {
    [
        (step(obs).exclude(["info/note"]).unwrap(), "info"),
        (with(step(obs), "info/extra", 1u8), "info/extra"),
        (with(step(obs), "action", 0.75f64), "`action`"),
        (with(step(obs), "action", [0i64]), "`action`"),
        (with(step(obs), "next/obs", 1u8), "`next/obs`"),
        (with(step(obs), "info/note", 1u8), "`info/note`"),
        (step(obs + 5), "`obs`"),
    ]
}

#[test]
fn a_faulty_step_is_refused() -> Outcome {
    let watched = Watched::new()?;
    let mut writer = watched.replay.writer();
    writer.add_many(&stacked(&[step(0), step(1), step(2)]))?;
    for (bad, cause) in faulty(3) {
        watched.refuses(cause, || writer.add(&bad));
        watched.refuses(cause, || writer.add_many(&stacked(&[bad])));
    }
    let two = stacked(&[step(3), step(4)]);
    watched.refuses("`obs`", || writer.add_many(&stacked(&[step(3), step(4), step(9)])));
    watched.refuses("`state`", || writer.add_many(&with(two.clone(), "state", [0.5f32])));
    watched.refuses("`action`", || writer.add_many(&step(3)));
    watched.refuses("priority", || writer.add_many_with_priorities(&two, &[1.0]));
    for bad in [f64::NAN, -1.0] {
        watched.refuses("priority", || writer.add_with_priority(&step(3), bad));
        watched.refuses("priority", || writer.add_many_with_priorities(&two, &[1.0, bad]));
    }
    writer.add_many(&two)?;
    assert_eq!(watched.replay.positions().all()?.exclude(["step_id"])?, two);
    Ok(())
}

#[test]
fn a_fault_in_one_environment_adds_the_step_of_none() -> Outcome {
    let watched = Watched::new()?;
    let mut writer = watched.replay.vector_writer(2, Autoreset::SameStep);
    writer.add(&stacked(&[step(0), step(10)]))?;
    for (bad, cause) in faulty(1) {
        watched.refuses(cause, || writer.add(&stacked(&[bad.clone(), bad])));
    }
    let good = stacked(&[step(1), step(11)]);
    let ending = with(good.clone(), "truncated", [false, true]);
    let finals = batch! { "obs" => [1u8, 2] };
    watched
        .refuses("`obs`", || writer.add(&stacked(&[with(step(1), "info/note", "lost"), step(77)])));
    watched.refuses("2 environments", || writer.add(&stacked(&[step(1)])));
    watched.refuses("mask", || writer.add(VectorStep::new(&good).mask(&[true])));
    watched.refuses("mask", || writer.end_episodes(&[true]));
    watched.refuses("priority", || writer.add(VectorStep::new(&good).priorities(&[1.0, f64::NAN])));
    watched.refuses("final_observations", || writer.add(&ending));
    watched.refuses("obs", || writer.add(VectorStep::new(&ending).final_observations(&finals)));
    writer.add(&good)?;
    assert_eq!(watched.replay.positions().all()?.exclude(["step_id"])?, good);
    Ok(())
}

#[test]
fn a_faulty_update_is_refused() -> Outcome {
    let (watched, other) = (Watched::new()?, filled(Replay::builder(), 2)?);
    let replay = &watched.replay;
    replay.writer().add_many(&stacked(&[step(0), step(1)]))?;
    let ids = replay.positions().all()?.remove("step_id")?;
    let foreign = other.positions().all()?.remove("step_id")?;
    let half_foreign = Tensor::cat([&ids.slice(0, ..1)?, &foreign.slice(0, 1..)?])?;
    let values = batch! { "state" => [7.0f32, 8.0] };

    watched.refuses("step id of replay", || replay.update(&half_foreign, &values));
    watched.refuses("step id of replay", || replay.update_priorities(&half_foreign, &[2.0, 3.0]));
    watched.refuses("`ids`", || replay.update(&[1u8, 2].into(), &values));
    watched.refuses("`state`", || replay.update(&ids, &batch! { "state" => [7.0f64, 8.0] }));
    watched.refuses("`state`", || replay.update(&ids, &batch! { "state" => [7.0f32] }));
    watched
        .refuses("`unknown`", || replay.update(&ids, &with(values.clone(), "unknown", [0u8; 2])));
    watched.refuses("`truncated`", || {
        replay.update(&ids, &with(values.clone(), "truncated", [true; 2]))
    });
    for bad in [&[2.0, f64::NAN][..], &[2.0, -1.0], &[2.0]] {
        watched.refuses("priority", || replay.update_priorities(&ids, bad));
    }
    Ok(())
}

#[test]
fn a_faulty_read_is_refused() -> Outcome {
    let (watched, other) = (Watched::new()?, filled(Replay::builder(), 2)?);
    let replay = &watched.replay;
    replay.writer().add_many(&stacked(&[step(0), step(1)]))?;
    for outside in [2, -3, isize::MIN, isize::MAX] {
        watched.refuses("position", || replay.positions().get(&[0, outside]));
        watched.refuses("position", || replay.positions().next(&[outside]));
    }
    watched.refuses("`missing`", || replay.positions().keys(["missing"]).all());
    watched.refuses("stack", || replay.positions().stack(["obs"], 0).all());
    watched.refuses("at most 16", || replay.positions().stack(["obs"], 1 << 24).get(&[0; 17]));
    watched.refuses("batch size", || replay.sample(0));
    watched.refuses("batch size", || replay.sample(usize::MAX));
    watched.refuses("beta", || replay.set_beta(0.5));
    watched.refuses("another replay", || replay.append(replay));
    watched.refuses("`x`", || replay.append(&other));
    let _first = replay.named_writer("actor")?;
    watched.refuses("actor", || replay.named_writer("actor"));
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let new = Replay::builder;
    let looking = |n, gamma| new().transitions(Transitions::new().n_step(n, gamma));
    let refused: [(Builder, &str); _] = [
        (new().windows(0), "windows"),
        (new().windows(usize::MAX), "windows"),
        (new().windows(Windows::new(2).stride(0)), "stride"),
        (new().windows(Windows::new(2).burn_in(usize::MAX)), "burn_in"),
        (new().windows(Windows::new(2).stride(2).online()), "online"),
        (looking(0, 0.5), "n_step"),
        (looking(2, f64::NAN), "gamma"),
        (new().stack(["x"], 0), "stack"),
        (new().chunk_steps(0), "chunk_steps"),
        (new().identity(0), "identity"),
        (new().selector(Prioritized::new(-1.0)), "alpha"),
        (new().selector(Recency::new([])), "selector"),
        (new().selector(Recency::new([1.0, f64::NAN])), "selector"),
        (new().selector(Mixture::new().with(0.5, Uniform)), "sum to 1"),
        (new().step_priorities(StepPriorities::new().max_fraction(2.0)), "max_fraction"),
        // These would wait for ever.
        (new().capacity(Capacity::Items(0)), "capacity"),
        (new().capacity(Capacity::Steps(3)).windows(4), "capacity"),
        (new().capacity(Capacity::StepsPerWriter(3)).windows(4), "capacity"),
        (new().capacity(Capacity::Items(3)).min_items(4), "min_items"),
        (new().capacity(Capacity::Steps(6)).windows(4).min_items(4), "min_items"),
        (new().rate_limit(SamplesPerInsert::new(1.0, 0.0)), "tolerance"),
    ];
    refused.into_iter().for_each(|(builder, cause)| assert_error(builder.build(), cause));
}

#[test]
fn a_setting_that_the_steps_do_not_suit_is_refused() -> Outcome {
    let hindsight = || Hindsight::future("obs", "goal", |_| unreachable!());
    let unsuited: [(&dyn Fn(Builder) -> Builder, &str); _] = [
        (&|builder| builder.stack(["frame"], 2), "`frame`"),
        (&|builder| builder.compress(["image"]), "`image`"),
        (&|builder| builder.updatable(["info"]), "`info/note`"),
        (&|builder| builder.cache(["obs"]), "obs`"),
        (&|builder| builder.updatable(["truncated"]), "`truncated`"),
        (&|builder| builder.windows(Windows::new(2).first_step_only(["h"])), "`h`"),
        (&|builder| builder.transitions(Transitions::new().n_step(2, 0.5)), "`terminated`"),
        (&|builder| builder.transitions(Transitions::new().hindsight(hindsight())), "`reward`"),
    ];
    for (set, cause) in unsuited {
        assert_error(set(Replay::builder().spec(step(0).spec())).build(), cause);
        let replay = set(Replay::builder()).build()?;
        assert_error(replay.writer().add(&step(0)), cause);
        assert!(replay.spec().is_none());
    }
    Ok(())
}

#[test]
fn a_refused_first_step_does_not_fix_the_spec() -> Outcome {
    let replay = Replay::builder().build()?;
    let mut writer = replay.writer();
    assert_error(writer.add(&Batch::new()), "at least one key");
    assert_error(writer.add(&batch! { "step_id" => 1u8 }), "`step_id`");
    assert_error(writer.add(&batch! { "is_last" => 1u8 }), "`is_last`");
    assert_error(writer.add_many(&batch! { "x" => [1u8, 2], "y" => [1u8] }), "`y`");
    assert_error(writer.add_with_priority(&step(0), f64::NAN), "priority");
    writer.add_many(&numbered(0..2))?;
    assert_eq!(held(&replay), [0, 1]);
    Ok(())
}

#[test]
fn a_selector_that_chooses_nonsense_is_reported() -> Outcome {
    struct Wild;
    impl Selector for Wild {
        fn insert(&mut self, _: ItemId, _: Option<f64>) {}
        fn remove(&mut self, _: ItemId) {}
        fn select(&mut self, _: Items<'_>, _: &mut Rng) -> ItemId {
            ItemId::from_index(usize::MAX)
        }
    }
    let replay = filled(Replay::builder().selector(Wild).remove_on_sample(), 3)?;
    assert!(matches!(replay.sample(2), Err(Error::Callback { .. })));
    assert_eq!(replay.len(), 3);
    Ok(())
}

#[test]
fn a_selector_that_cannot_be_saved_fails_the_commit() -> Outcome {
    struct Unsavable;
    impl Selector for Unsavable {
        fn insert(&mut self, _: ItemId, _: Option<f64>) {}
        fn remove(&mut self, _: ItemId) {}
        fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
            items.uniform(rng)
        }
        fn save(&self) -> Result<Vec<u8>, BoxError> {
            Err("no format yet".into())
        }
    }
    let replay = filled(Replay::builder().selector(Mixture::new().with(1.0, Unsavable)), 3)?;
    let directory = tempfile::tempdir()?;
    let mut checkpoints = Checkpoints::open(&directory)?;
    let error = checkpoints.begin(1).part("replay", &replay).commit().unwrap_err();
    assert_eq!(error.to_string(), "the selector: no format yet");
    assert!(checkpoints.latest()?.is_none());
    replay.sample(1)?;
    Ok(())
}

#[test]
fn a_sampler_refuses_to_gather_endlessly_ahead() -> Outcome {
    let replay = filled(Replay::builder(), 1)?;
    assert_error(replay.sampler(1).ahead(usize::MAX).next(), "`ahead`: expected at most 65536");
    assert_eq!(replay.stats().samples, 0);
    Ok(())
}

#[test]
fn ids_are_taken_in_every_form_that_keeps_their_bytes() -> Outcome {
    let replay = filled(Replay::builder().updatable(["x"]), 3)?;
    let ids = replay.positions().slice(1..)?.remove("step_id")?;
    let bytes = ids.as_bytes().unwrap();
    for (value, (dtype, words)) in (7u32..).zip([(DType::I64, 2), (DType::U32, 4), (DType::I32, 4)])
    {
        let same = Tensor::from_bytes(dtype, &[2, words], bytes)?;
        assert_eq!(replay.update(&same, &batch! { "x" => [value; 2] })?, 0);
        assert_eq!(held(&replay), [0, value, value]);
    }
    let narrowed = Vec::from_iter(ids.as_slice::<u64>()?.iter().map(|&word| word as u32));
    let narrowed = Tensor::from_vec(&[2, 2], narrowed)?;
    assert_error(replay.update_priorities(&narrowed, &[1.0; 2]), "u32[..., 4]");
    assert_error(replay.update_priorities(&narrowed.cast(DType::U64)?, &[1.0; 2]), "upper bits");
    Ok(())
}

#[test]
fn a_timeout_and_an_interrupt_keep_their_kind_between_the_crates() -> Outcome {
    let replay = Replay::builder().build()?;
    let late = replay.sampler(1).timeout(Duration::ZERO).next().unwrap_err();
    assert!(matches!(late, stepwell_streams::Error::Timeout(_)));
    assert!(matches!(late.downcast_ref(), Some(Error::Timeout { .. })));
    assert!(matches!(late.into(), Error::Timeout { waiting_for: "items to sample", .. }));
    assert!(matches!(stepwell_streams::Error::Interrupted.into(), Error::Interrupted));
    Ok(())
}

#[test]
fn more_environments_than_memory_holds_are_refused() -> Outcome {
    let refused = Replay::builder().build()?.try_vector_writer(usize::MAX, Autoreset::Disabled);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    Ok(())
}

/// Panics in its call number `panics_at`, and counts its calls.
struct Fragile {
    calls: Arc<AtomicUsize>,
    panics_at: usize,
}

impl Fragile {
    fn count(&self) {
        let call = self.calls.fetch_add(1, Relaxed);
        assert!(call != self.panics_at, "out of order");
    }
}

impl Selector for Fragile {
    fn insert(&mut self, _: ItemId, _: Option<f64>) {
        self.count();
    }

    fn remove(&mut self, _: ItemId) {
        self.count();
    }

    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        self.count();
        items.uniform(rng)
    }
}

#[test]
fn a_selector_that_panicked_is_not_called_again() -> Outcome {
    for panics_at in 0..6 {
        let calls = Arc::default();
        let selector = Fragile { calls: Arc::clone(&calls), panics_at };
        let builder = Replay::builder().episodes().capacity(Capacity::Steps(3));
        let replay = builder.selector(selector).build()?;
        let round = |_| {
            replay.writer().add_many(&crate::common::numbered(0..2))?;
            replay.sample(1).map(drop)
        };
        assert_error((0..9).try_for_each(round), "the selector: it panicked: out of order");
        assert_error(replay.writer().add(&batch! { "x" => 0u32 }), "out of order");
        assert_error(replay.write_to(std::io::sink()), "out of order");
        assert!(held(&replay).ends_with(&[0, 1]));
        replay.clear();
        assert_eq!(calls.load(Relaxed), panics_at + 1);
    }
    Ok(())
}
