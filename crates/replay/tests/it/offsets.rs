//! Offsets for each key, and the kinds of frame stack, against their definitions.

use proptest::collection::vec;
use proptest::prelude::*;
use stepwell_replay::ndarray::{Array3, Axis, IxDyn, concatenate};
use stepwell_replay::{
    Batch, Builder, Capacity, Fifo, Hindsight, Offsets, Padding, Replay, Shuffled, Stack, Tensor,
    Transitions, batch,
};

use crate::Outcome;
use crate::common::{assert_error, filled, noise, xs};

/// Adds episodes of these lengths. A step's `x` counts from 1, and its `obs` is ten times that.
fn add_episodes(replay: &Replay, lengths: &[u32]) -> Outcome<Vec<std::ops::Range<u32>>> {
    let (mut writer, mut episodes, mut start) = (replay.writer(), Vec::new(), 1);
    for length in lengths {
        let each = |value: fn(u32) -> u32| Vec::from_iter((start..start + length).map(value));
        writer.add_many(&batch! {
            "x" => each(|x| x),
            "obs" => each(|x| 10 * x),
            "next/obs" => each(|x| 10 * x + 10),
            "truncated" => vec![false; *length as usize],
        })?;
        writer.end_episode();
        episodes.push(start..start + length);
        start += length;
    }
    Ok(episodes)
}

fn check_epoch(lengths: &[u32], offsets: &[i64], padding: Padding, capacity: usize) -> Outcome {
    let listed = Offsets::new().key("obs", offsets.to_vec()).key("truncated", offsets.to_vec());
    let builder = Replay::builder().offsets(listed.pad(padding)).selector(Shuffled::new());
    let replay = builder.capacity(Capacity::Steps(capacity)).chunk_steps(50).build()?;
    let episodes = add_episodes(&replay, lengths)?;
    let (epoch, end) = (replay.sample(replay.len())?, episodes[episodes.len() - 1].end);
    let oldest = end.saturating_sub(capacity as u32).max(1);

    let mut anchors = xs(&epoch);
    for (row, &x) in anchors.iter().enumerate() {
        let episode = episodes.iter().find(|episode| episode.contains(&x)).unwrap();
        let (first, last) = (i64::from(episode.start.max(oldest)), i64::from(episode.end) - 1);
        for (column, offset) in offsets.iter().enumerate() {
            let wanted = i64::from(x) + offset;
            let is_real = (first..=last).contains(&wanted);
            let read =
                if is_real || padding == Padding::Repeat { wanted.clamp(first, last) } else { 0 };
            assert_eq!(i64::from(epoch.row::<u32>("obs", row)?[column]), 10 * read);
            assert_eq!(epoch.row::<bool>("truncated", row)?[column], read == last);
            assert_eq!(epoch.row::<bool>("mask/obs", row)?[column], is_real);
        }
        assert_eq!(epoch.row::<u32>("next/obs", row)?, [10 * x + 10]);
    }
    assert_eq!(epoch.child("mask")?.keys().paths(), ["obs", "truncated"]);
    anchors.sort_unstable();
    assert_eq!(anchors, Vec::from_iter(oldest..end));
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_epoch_reads_every_step_at_its_offsets(
        lengths in vec(1..90u32, 1..5),
        ranges in vec((-80..80i64, 1..6i64), 1..4),
        padding in prop_oneof![Just(Padding::Repeat), Just(Padding::Zeros)],
        capacity in 1..300usize,
    ) {
        let offsets = Vec::from_iter(ranges.into_iter().flat_map(|(start, len)| start..start + len));
        check_epoch(&lengths, &offsets, padding, capacity).unwrap();
    }
}

#[test]
fn a_capacity_in_items_keeps_the_steps_that_offsets_reach_back_to() -> Outcome {
    let builder = Replay::builder().offsets(Offsets::new().key("x", [-3, 0])).stack(["x"], 2);
    let replay = filled(builder.capacity(Capacity::Items(2)).selector(Fifo::new()), 10)?;
    assert_eq!(xs(&replay.sample(1)?), [4, 5, /**/ 7, 8]);
    Ok(())
}

#[test]
fn the_longest_key_decides_a_leafs_offsets() -> Outcome {
    let offsets = Offsets::new().key("obs/arm", 0..3).key("obs", [0]);
    let replay = Replay::builder().offsets(offsets).build()?;
    replay.writer().add(&batch! { "obs" => { "arm" => 1u8, "eye" => 2u8 } })?;
    let batch = replay.sample(5)?;
    assert_eq!(batch.get("obs/arm")?.shape(), [5, 3]);
    assert_eq!(batch.get("mask/obs/eye")?.shape(), [5, 1]);
    Ok(())
}

#[test]
fn joined_stacks_are_their_frames_concatenated() -> Outcome {
    let cases = [(4, 1, -1isize), (3, 3, 2), (4, 3, -1), (2, 5, 1), (5, 2, -3), (1, 2, 2)];
    for (depth, channels, axis) in cases {
        let frames = noise(&[7, 6, 9, channels], 3);
        let stack = Stack::new(depth).pad(Padding::Zeros).axis(axis);
        let replay = Replay::builder().stack_with(["obs"], stack).compress(["obs"]).build()?;
        let steps = batch! { "obs" => frames.slice(0, ..6)?, "next/obs" => frames.slice(0, 1..)? };
        replay.writer().add_many(&steps)?;

        let (frames, zeros) =
            (frames.view::<u8, IxDyn>()?, Array3::zeros((6, 9, channels)).into_dyn());
        let expected = |newest: usize| {
            let frame = |age| {
                newest.checked_sub(age).map_or(zeros.view(), |at| frames.index_axis(Axis(0), at))
            };
            let frames = Vec::from_iter((0..depth).rev().map(frame));
            Tensor::from(concatenate(Axis(axis.rem_euclid(3) as usize), &frames).unwrap())
        };
        let all = replay.positions().all()?;
        for step in 0..6 {
            assert_eq!(all.get("obs")?.index_axis(0, step as isize)?, expected(step));
            assert_eq!(all.get("next/obs")?.index_axis(0, step as isize)?, expected(step + 1));
        }
    }
    Ok(())
}

#[test]
fn offsets_and_stacks_that_cannot_be_right_are_refused() -> Outcome {
    let listing =
        |offsets: std::ops::Range<i64>| Replay::builder().offsets(Offsets::new().key("x", offsets));
    assert_error(listing(0..0).build(), "`x`: expected 1 to");
    assert_error(listing(i64::MIN..i64::MIN + 1).build(), "offsets from");
    assert_error(listing(i64::MAX - 1..i64::MAX).build(), "offsets from");

    let adding = |builder: Builder, step: Batch| builder.build()?.writer().add(&step);
    assert_error(adding(listing(0..1), batch! { "next/x" => 0u8 }), "`offsets`");
    assert_error(adding(listing(0..1), batch! { "x" => 0u8, "mask" => true }), "Role::Mask");
    let joining = |axis| Replay::builder().stack_with(["x"], Stack::new(2).axis(axis));
    assert_error(adding(joining(1), batch! { "x" => [0u8] }), "an axis 1");
    assert_error(adding(joining(-2), batch! { "x" => [0u8] }), "an axis -2");

    let hindsight = Hindsight::future("at", "goal", |batch| Ok(batch.get("reward")?.clone()));
    let relabelled = Replay::builder().transitions(Transitions::new().hindsight(hindsight));
    let step = batch! { "goal" => 9u8, "reward" => 0f32, "next" => { "at" => 1u8, "goal" => 9u8 } };
    assert_error(adding(relabelled.stack(["next/goal"], 3), step), "not stacked");
    Ok(())
}
