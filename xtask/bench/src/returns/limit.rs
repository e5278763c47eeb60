//! The limits: one pass over the same arrays with no recurrence, vectorized for this CPU.

use std::hint::black_box;

use fearless_simd::{Level, dispatch};

use super::{Rollout, flat};

pub(super) fn cumsum(x: &[f32], y: &mut [f32]) {
    dispatch!(Level::new(), _ => y.iter_mut().zip(x).for_each(|(y, x)| *y = x + 1.0));
    black_box(y);
}

pub(super) fn gae(rollout: &Rollout, advantage: &mut [f32]) {
    dispatch!(Level::new(), _ => gae_pass(rollout, advantage));
    black_box(advantage);
}

pub(super) fn vtrace(rollout: &Rollout, vs: &mut [f32], advantage: &mut [f32]) {
    dispatch!(Level::new(), _ => vtrace_pass(rollout, vs, advantage));
    black_box((vs, advantage));
}

pub(super) fn masked_gae(reward: &[f32], value: &[f32], mask: &[bool], advantage: &mut [f32]) {
    dispatch!(Level::new(), _ => masked_gae_pass(reward, value, mask, advantage));
    black_box(advantage);
}

#[inline(always)]
fn masked_gae_pass(reward: &[f32], value: &[f32], mask: &[bool], advantage: &mut [f32]) {
    let inputs = reward.iter().zip(value).zip(mask);
    for (advantage, ((reward, value), &mask)) in advantage.iter_mut().zip(inputs) {
        *advantage = f32::from_bits((reward + value).to_bits() ^ u32::from(mask));
    }
}

#[inline(always)]
fn gae_pass(rollout: &Rollout, advantage: &mut [f32]) {
    for (advantage, sum) in advantage.iter_mut().zip(sums(rollout)) {
        *advantage = sum;
    }
}

#[inline(always)]
fn vtrace_pass(rollout: &Rollout, vs: &mut [f32], advantage: &mut [f32]) {
    let inputs = sums(rollout).zip(flat(&rollout.log_rho));
    for ((vs, advantage), (sum, &log_rho)) in vs.iter_mut().zip(advantage).zip(inputs) {
        (*vs, *advantage) = (sum, log_rho + 1.0);
    }
}

/// The least arithmetic that depends on each of GAE's inputs.
#[inline(always)]
fn sums(rollout: &Rollout) -> impl Iterator<Item = f32> {
    let floats =
        flat(&rollout.reward).iter().zip(flat(&rollout.value)).zip(flat(&rollout.next_value));
    let flags = flat(&rollout.terminated).iter().zip(flat(&rollout.truncated));
    floats.zip(flags).map(|(((reward, value), next_value), (terminated, truncated))| {
        f32::from_bits((reward + value + next_value).to_bits() ^ u32::from(terminated | truncated))
    })
}
