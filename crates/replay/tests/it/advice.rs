//! Settings and keys that are probably a mistake get a warning with a fix that works.

use std::fmt;
use std::sync::{Arc, Mutex};

use stepwell_replay::{
    Batch, Builder, Checkpoints, DType, Replay, Role, Tensor, Transitions, Windows, batch,
};
use tracing::{Event, Metadata, Subscriber, field::Field, span};

use crate::Outcome;
use crate::common::{assert_error, filled, restore, save};

struct Listener(Arc<Mutex<Vec<String>>>);

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "stepwell::usage"
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            self.0.lock().unwrap().push(format!("{value:?}"))
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn warnings_of(work: impl FnOnce() -> Outcome) -> Outcome<Vec<String>> {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    // With a single subscriber, another thread that has none could switch the event off for all.
    let _second = tracing::Dispatch::new(Listener(Arc::default()));
    tracing::subscriber::with_default(Listener(warnings.clone()), work)?;
    Ok(warnings.lock().unwrap().clone())
}

/// The warnings for two adds of a step with these keys, each a bool unless it is about rewards.
fn warnings_for(builder: Builder, keys: &[&str]) -> Outcome<Vec<String>> {
    let zero = |key: &str| if key.contains("rew") { Tensor::from(0f32) } else { false.into() };
    let step = Batch::from_pairs(keys.iter().map(|&key| (key, zero(key))))?;
    warnings_of(|| {
        let replay = builder.build()?;
        Ok((0..2).try_for_each(|_| replay.writer().add(&step))?)
    })
}

fn within() -> Builder {
    Replay::builder().windows(Windows::new(3).within_episodes())
}

fn n_step() -> Builder {
    Replay::builder().transitions(Transitions::new().n_step(3, 0.5))
}

#[test]
fn a_usual_name_that_would_spoil_batches_is_warned_of_once() -> Outcome {
    let cases: [(_, &[_], _); 7] = [
        (within(), &["obs", "done"], r#"Role::IsLast, "done""#),
        (within(), &["terminated", "Done"], r#"Role::IsLast, "Done""#),
        (Replay::builder().stack(["obs"], 2), &["obs", "dones"], r#"Role::IsLast, "dones""#),
        (
            Replay::builder().episodes(),
            &["terminals", "timeouts"],
            r#"Role::Truncated, "timeouts""#,
        ),
        (n_step(), &["reward", "terminated", "next_obs/a", "next_obs/b"], "`next/obs`"),
        (Replay::builder().stack(["obs"], 2), &["obs", "obs_next"], "`next/obs`"),
        (within().key(Role::IsLast, "unused"), &["is_last"], "without_role(Role::IsLast)"),
    ];
    for (builder, keys, fix) in cases {
        let warnings = warnings_for(builder, keys)?;
        assert!(matches!(&warnings[..], [one] if one.contains(fix)), "{keys:?}: {warnings:?}");
    }
    Ok(())
}

#[test]
fn programs_whose_batches_are_right_get_no_warning() -> Outcome {
    let cases: [(_, &[_]); 5] = [
        (Replay::builder(), &["obs", "next_obs", "rew", "done"]),
        (within(), &["is_first", "is_last", "is_terminal"]),
        (within(), &["terminated", "truncated", "done"]),
        (within().key(Role::IsLast, "done"), &["done"]),
        (within().without_role(Role::IsLast), &["done", "is_last"]),
    ];
    for (builder, keys) in cases {
        assert_eq!(warnings_for(builder, keys)?, [""; 0], "{keys:?}");
    }
    Ok(())
}

#[test]
fn the_advice_on_torchrls_layout_finds_its_episodes() -> Outcome {
    let (never, ends) = ([false; 4], [false, true, false, true]);
    let steps = batch! {
        "obs" => [0u8, 1, 0, 1], "done" => never, "terminated" => never,
        "next" => { "obs" => [1u8, 2, 1, 2], "done" => ends, "terminated" => ends, "reward" => [1f32; 4] },
    };
    let roles = [
        (Role::IsLast, "next/done"),
        (Role::Terminated, "next/terminated"),
        (Role::Reward, "next/reward"),
    ];
    for (role, key) in roles {
        let fix = format!("key(Role::{role:?}, {key:?})");
        assert_error(Replay::builder().build()?.writer().add_many(&steps), &fix);
    }
    let replay =
        roles.iter().fold(Replay::builder(), |own, &(role, key)| own.key(role, key)).build()?;
    replay.writer().add_many(&steps)?;
    let episodes = replay.take_finished_episodes();
    assert_eq!(Vec::from_iter(episodes.iter().map(|episode| episode.reward)), [2.0, 2.0]);
    Ok(())
}

#[test]
fn asking_for_episodes_warns_of_the_keys_that_they_miss() -> Outcome {
    let replay = Replay::builder().build()?;
    replay.writer().add(&batch! { "rew" => 1f32, "done" => true })?;
    let warnings = warnings_of(|| {
        (0..2).for_each(|_| drop(replay.take_finished_episodes()));
        Ok(())
    })?;
    assert!(
        matches!(&warnings[..], [done, rew] if done.contains("`done`") && rew.contains("`rew`"))
    );
    Ok(())
}

#[test]
fn a_name_that_matches_nothing_is_refused_but_what_was_saved_still_opens() -> Outcome {
    let mistaken = || Replay::builder().key(Role::Truncated, "timeout");
    assert_error(filled(mistaken(), 1), "got `timeout`");
    assert_error(filled(Replay::builder().without_role(Role::StepId), 1), "`step_id`");

    let directory = tempfile::tempdir()?;
    let mut checkpoints = Checkpoints::open(&directory)?;
    save(&mut checkpoints, &filled(Replay::builder(), 1)?)?;
    let warnings =
        warnings_of(|| restore(&checkpoints, mistaken().resume_writer("nobody")).map(drop))?;
    assert!(
        matches!(&warnings[..], [role, name] if role.contains("`timeout`") && name.contains("`nobody`"))
    );
    Ok(())
}

#[test]
fn rewards_of_every_numeric_dtype_count_in_a_return() -> Outcome {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Str) {
        let replay = Replay::builder().build()?;
        let rewards = Tensor::from([[1u8, 0], [1, 1]]).cast(dtype)?;
        replay.writer().add_many(&batch! { "reward" => rewards, "is_last" => [false, true] })?;
        assert_eq!(replay.take_finished_episodes()[0].reward, 3.0, "{dtype}");
    }
    Ok(())
}

#[test]
fn a_reset_with_a_reward_is_warned_of_once() -> Outcome {
    let warnings_with = |reward_of_resets: f32| {
        warnings_of(|| {
            let mut writer =
                Replay::builder().build()?.vector_writer(1, stepwell_replay::Autoreset::NextStep);
            let rewards = [[1.0], [reward_of_resets]];
            Ok((0..2).try_for_each(|_| {
                writer.add_many(&batch! { "reward" => rewards, "terminated" => [[true], [false]] })
            })?)
        })
    };
    assert_eq!(warnings_with(0.0)?, [""; 0]);
    assert!(matches!(&warnings_with(100.0)?[..], [warning] if warning.contains("reward of 100")));
    Ok(())
}
