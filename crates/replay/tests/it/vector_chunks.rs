//! Environments that share chunks, in numbers and in ways of adding that the model test lacks.

use stepwell_replay::{
    Autoreset, Batch, Builder, Capacity, Prioritized, Replay, Tensor, VectorStep, batch,
};
use stepwell_streams::Rng;

use crate::Outcome;
use crate::common::assert_error;

const ENVIRONMENTS: usize = 64;
const STEP_BYTES: usize = 1000;

fn steps() -> Outcome<Batch> {
    Ok(
        batch! { "x" => Tensor::from_vec(&[ENVIRONMENTS, STEP_BYTES], vec![1u8; ENVIRONMENTS * STEP_BYTES])? },
    )
}

#[test]
fn environments_that_are_seldom_stepped_do_not_keep_the_others_steps_in_memory() -> Outcome {
    let (replay, steps) =
        (Replay::builder().capacity(Capacity::StepsPerWriter(100)).build()?, steps()?);
    let mut writer = replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled);
    for time in 0..1500 {
        let mask = Vec::from_iter((0..ENVIRONMENTS).map(|at| at > 0 || time % 20 == 0));
        writer.add(VectorStep::new(&steps).mask(&mask))?;
    }
    // Sharing throughout would hold all 1,500 time steps.
    assert!(replay.usage().chunks < 2 * replay.stats().bytes, "{:?}", replay.usage());
    Ok(())
}

/// Lanes of several pages, in more chunks than one, and a batch that is planned in several rounds.
#[test]
fn a_long_run_holds_its_newest_steps_and_a_large_batch_has_each_whole() -> Outcome {
    const CAPACITY: usize = 200 * ENVIRONMENTS + 17;
    let replay = Replay::builder().capacity(Capacity::Steps(CAPACITY)).stack(["obs"], 2).build()?;
    let mut writer = replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled);
    // A step is named by its time and environment, and each environment has episodes of its own length.
    let age = |name: usize| name / ENVIRONMENTS % (2 + 3 * (name % ENVIRONMENTS));
    let ends = |name: usize| age(name + ENVIRONMENTS) == 0;
    let next = |name: usize| if ends(name) { -1 } else { (name + ENVIRONMENTS) as i64 };
    for time in 0..700 {
        let names = || time * ENVIRONMENTS..(time + 1) * ENVIRONMENTS;
        writer.add(&batch! {
            "obs" => Vec::from_iter(names().map(|name| name as i64)),
            "next/obs" => Vec::from_iter(names().map(next)),
            "terminated" => Vec::from_iter(names().map(ends)),
        })?;
    }
    let oldest = 700 * ENVIRONMENTS - CAPACITY;
    let mut held = replay.positions().unstacked().all()?.get("obs")?.to_vec::<i64>()?;
    held.sort_unstable();
    assert!(held.into_iter().eq(oldest as i64..700 * ENVIRONMENTS as i64));
    assert!(replay.usage().chunks < 2 * 9 * CAPACITY, "{:?}", replay.usage());

    let batch = replay.sample(3000)?;
    let by_id = replay.positions().by_id(batch.get("step_id")?)?;
    assert_eq!(by_id.get("obs")?, batch.get("obs")?);
    for row in 0..3000 {
        let (obs, after) = (batch.row::<i64>("obs", row)?, batch.row::<i64>("next/obs", row)?);
        let name = obs[1] as usize;
        let has_earlier = age(name) > 0 && name - ENVIRONMENTS >= oldest;
        assert_eq!(obs[0] as usize, if has_earlier { name - ENVIRONMENTS } else { name });
        assert_eq!(after, [obs[1], next(name)]);
    }
    Ok(())
}

/// Time steps of so many environments that the index takes each in several calls, with masks, ends and cut-offs.
fn eventful_rollout(time_steps: usize) -> Outcome<Vec<(Batch, Vec<bool>)>> {
    const MANY: usize = 150;
    let (mut rng, mut counts) = (Rng::new(7, 0), [0u32; MANY]);
    let time_step = |_| {
        let mut flags = |chance| Vec::from_iter((0..MANY).map(|_| rng.f64() < chance));
        let (mask, terminated, is_first) = (flags(0.98), flags(0.03), flags(0.01));
        let frames = |counts: &[u32; MANY]| {
            Tensor::from_vec(&[MANY, 20], counts.map(|count| [count; 20]).concat())
        };
        let obs = frames(&counts)?;
        counts
            .iter_mut()
            .zip(&mask)
            .for_each(|(count, &is_stepped)| *count += u32::from(is_stepped));
        let steps = batch! {
            "obs" => obs,
            "next/obs" => frames(&counts)?,
            "reward" => Vec::from_iter((0..MANY).map(|environment| environment as f32)),
            "terminated" => terminated,
            "is_first" => is_first,
        };
        Ok((steps, mask))
    };
    (0..time_steps).map(time_step).collect()
}

fn filled_with(rollout: &[(Batch, Vec<bool>)], builder: Builder) -> Outcome<Replay> {
    let replay = builder.identity(1).build()?;
    let mut writer = replay.vector_writer(rollout[0].1.len(), Autoreset::Disabled);
    for (steps, mask) in rollout {
        writer.add(VectorStep::new(steps).mask(mask))?;
    }
    Ok(replay)
}

#[test]
fn many_environments_hold_what_as_many_plain_writers_would() -> Outcome {
    let rollout = eventful_rollout(80)?;
    let builder = || Replay::builder().capacity(Capacity::Steps(5001)).identity(1);
    let (together, apart) = (filled_with(&rollout, builder())?, builder().build()?);
    let mut writers = Vec::from_iter(rollout[0].1.iter().map(|_| apart.writer()));
    for (steps, mask) in &rollout {
        for environment in (0..mask.len()).filter(|&environment| mask[environment]) {
            writers[environment].add(&steps.index_axis(0, environment as isize)?)?;
        }
    }
    assert_eq!(together.positions().all()?, apart.positions().all()?);
    assert_eq!(together.take_finished_episodes(), apart.take_finished_episodes());
    Ok(())
}

/// Compression gives each environment chunks of its own.
#[test]
fn a_seed_draws_the_same_batch_whether_or_not_chunks_are_shared() -> Outcome {
    let rollout = eventful_rollout(200)?;
    // Lanes then free pages of the index in the time steps in which others take new ones.
    for capacity in [Capacity::Steps(9000), Capacity::Items(9000), Capacity::StepsPerWriter(62)] {
        let uniform = || Replay::builder().capacity(capacity);
        let prioritized = || uniform().selector(Prioritized::new(1.0));
        for [shared, own] in [[uniform(), uniform()], [prioritized(), prioritized()]] {
            let (shared, own) =
                (filled_with(&rollout, shared)?, filled_with(&rollout, own.compress(["obs"]))?);
            assert_eq!(shared.sample(100)?, own.sample(100)?, "{capacity:?}");
        }
    }
    Ok(())
}

#[test]
fn a_rollout_has_its_time_steps_first() -> Outcome {
    let replay = Replay::builder().build()?;
    let mut writer = replay.vector_writer(2, Autoreset::Disabled);
    assert_error(writer.add_many(&batch! { "x" => [[0u8; 3]; 2] }), "time steps of 2 environments");
    let rollout = batch! { "x" => [[0u8; 2]; 3] };
    assert_error(writer.add_many(VectorStep::new(&rollout).mask(&[true; 2])), "each of 6 steps");
    assert!(replay.spec().is_none());
    Ok(())
}

#[test]
fn bytes_are_checked_as_far_as_they_can_be() -> Outcome {
    assert_error(Replay::builder().build()?.writer().add_bytes(&[&[0]], None), "`spec`");
    let step = batch! { "action" => 1u16, "terminated" => true };
    let replay = Replay::builder().spec(step.spec()).build()?;
    let mut writer = replay.writer();
    assert_error(writer.add_bytes(&[&[1, 0]], None), "one for each of 2 keys");
    assert_error(writer.add_bytes(&[&[1], &[1]], None), "`action`: expected the 2 bytes");
    assert_error(writer.add_bytes(&[&[1, 0], &[2]], None), "0 or 1");
    assert_error(writer.add_bytes(&[&[1, 0], &[1]], Some(-1.0)), "priority");
    writer.add_bytes(&[&[1, 0], &[1]], None)?;
    assert_eq!(replay.positions().all()?.exclude(["step_id"])?, Batch::stack([&step], 0)?);

    let texts = Replay::builder().spec(batch! { "note" => "text" }.spec()).build()?;
    assert_error(texts.writer().add_bytes(&[b"text"], None), "strings");
    Ok(())
}
