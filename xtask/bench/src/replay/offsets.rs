//! Action chunks: two observations and fifty actions for each of 64 steps, as a robot policy trains on.

use std::hint::black_box;

use anyhow::{Result, ensure};
use stepwell_replay::{Offsets, Replay, Tensor, batch};

use super::bare::{Dice, Pages, Rings};
use crate::harness::{Bench, race};
use crate::row::Row;

const STEPS: usize = 1_000_000;
const EPISODE: usize = 400;
const ANCHORS: usize = 64;
const CHUNK: usize = 50;
const JOINTS: usize = 14;
const BYTES: usize = 4 * JOINTS;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants("replay/offsets") {
        return Ok(());
    }
    let offsets = Offsets::new().key("obs", [-1, 0]).key("action", 0..CHUNK as i64);
    let replay = Replay::builder().offsets(offsets).build()?;
    let times = (0..EPISODE * JOINTS).map(|at| (at / JOINTS) as f32).collect();
    let times = Tensor::from_vec(&[EPISODE, JOINTS], times)?;
    let (episode, mut writer) =
        (batch! { "obs" => times.clone(), "action" => times }, replay.writer());
    for _ in 0..STEPS / EPISODE {
        writer.add_many(&episode)?;
        writer.end_episode();
    }

    let (rings, mut dice) = (Rings::new([BYTES; 2], STEPS, Pages::used), Dice(6));
    let (mut obs, mut actions) = (vec![[0; 2 * BYTES]; ANCHORS], vec![[0; CHUNK * BYTES]; ANCHORS]);
    let limit = || {
        for (obs, actions) in obs.iter_mut().zip(&mut actions) {
            let at = 1 + dice.below(STEPS - CHUNK);
            obs.copy_from_slice(&rings.columns[0].0[(at - 1) * BYTES..][..2 * BYTES]);
            actions.copy_from_slice(&rings.columns[1].0[at * BYTES..][..CHUNK * BYTES]);
        }
        black_box((&obs, &actions));
    };
    let timing = race(|| replay.sample(ANCHORS), limit);

    let batch = replay.sample(ANCHORS)?;
    for row in 0..ANCHORS {
        let now = batch.row::<f32>("obs", row)?[JOINTS] as usize;
        let (actions, mask) =
            (batch.row::<f32>("action", row)?, batch.row::<bool>("mask/action", row)?);
        let is_right = |offset: usize| {
            actions[offset * JOINTS] as usize == (now + offset).min(EPISODE - 1)
                && mask[offset] == (now + offset < EPISODE)
        };
        ensure!((0..CHUNK).all(is_right), "a wrong chunk");
    }
    bench.push(Row::ratio("replay/offsets", timing).at_most(1.5));
    Ok(())
}
