//! The limits: one pass over the same arrays with no recurrence, vectorized for this CPU.
#![allow(unsafe_code)]

use std::hint::black_box;

use fearless_simd::{Level, dispatch};

use super::{Rollout, flat};
use crate::harness::{self, Timing};

/// The steps that a pass takes at a time.
const PIECE: usize = 32;

/// Times `ours` against the faster kind of pass.
pub(super) fn race<T>(mut ours: impl FnMut() -> T, mut limit: impl FnMut(Pass)) -> Timing {
    let [plain, prefetching] =
        [false, true].map(|prefetches| harness::race(&mut ours, || limit(Pass { prefetches })));
    if plain.limit_ns < prefetching.limit_ns { plain } else { prefetching }
}

/// How a pass reaches its floats. Prefetching pays for some sizes, and costs for others.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    prefetches: bool,
}

impl Pass {
    #[inline(always)]
    fn read(self, array: &[f32], index: usize) -> &[f32; PIECE] {
        let floats = piece(array, index);
        if self.prefetches {
            floats.as_chunks().0.iter().for_each(prefetch_after);
        }
        floats
    }

    #[inline(always)]
    fn write(self, array: &mut [f32], index: usize, of_step: impl Fn(usize) -> f32) {
        let mut floats = *self.read(array, index);
        floats.iter_mut().enumerate().for_each(|(i, float)| *float = of_step(i));
        array.as_chunks_mut().0[index] = floats;
    }
}

/// A loop that is compiled for this CPU, and once for each kind of pass.
macro_rules! sweep {
    ($pass:ident, for $index:ident in $indices:expr => $body:block) => {
        dispatch!(Level::new(), _ => if $pass.prefetches {
            let $pass = Pass { prefetches: true };
            for $index in $indices $body
        } else {
            let $pass = Pass { prefetches: false };
            for $index in $indices $body
        })
    };
}

pub(super) fn cumsum(pass: Pass, x: &[f32], y: &mut [f32]) {
    sweep!(pass, for index in 0..pieces(y) => {
        let x = pass.read(x, index);
        pass.write(y, index, |i| x[i] + 1.0);
    });
    black_box(y);
}

pub(super) fn gae(pass: Pass, rollout: &Rollout, advantage: &mut [f32]) {
    let steps = Steps::new(rollout);
    sweep!(pass, for index in 0..pieces(advantage) => {
        pass.write(advantage, index, steps.sums(pass, index));
    });
    black_box(advantage);
}

pub(super) fn vtrace(pass: Pass, rollout: &Rollout, vs: &mut [f32], advantage: &mut [f32]) {
    let (steps, log_rho) = (Steps::new(rollout), flat(&rollout.log_rho));
    sweep!(pass, for index in 0..pieces(vs) => {
        pass.write(vs, index, steps.sums(pass, index));
        let log_rho = pass.read(log_rho, index);
        pass.write(advantage, index, |i| log_rho[i] + 1.0);
    });
    black_box((vs, advantage));
}

pub(super) fn masked_gae(
    pass: Pass,
    reward: &[f32],
    value: &[f32],
    mask: &[bool],
    advantage: &mut [f32],
) {
    sweep!(pass, for index in 0..pieces(advantage) => {
        let (reward, value, mask) = (pass.read(reward, index), pass.read(value, index), piece(mask, index));
        pass.write(advantage, index, |i| mix(reward[i] + value[i], mask[i]));
    });
    black_box(advantage);
}

/// GAE's inputs.
struct Steps<'a> {
    floats: [&'a [f32]; 3],
    flags: [&'a [bool]; 2],
}

impl<'a> Steps<'a> {
    fn new(rollout: &'a Rollout) -> Self {
        let Rollout { reward, value, next_value, terminated, truncated, .. } = rollout;
        Self {
            floats: [reward, value, next_value].map(flat),
            flags: [terminated, truncated].map(flat),
        }
    }

    /// The least arithmetic that depends on each input, for the steps of one piece.
    #[inline(always)]
    fn sums(&self, pass: Pass, index: usize) -> impl Fn(usize) -> f32 {
        let ([reward, value, next_value], [terminated, truncated]) = (self.floats, self.flags);
        let (reward, value, next_value) =
            (pass.read(reward, index), pass.read(value, index), pass.read(next_value, index));
        let (terminated, truncated) = (piece(terminated, index), piece(truncated, index));
        move |i| mix(reward[i] + value[i] + next_value[i], terminated[i] | truncated[i])
    }
}

#[inline(always)]
fn mix(number: f32, flag: bool) -> f32 {
    f32::from_bits(number.to_bits() ^ u32::from(flag))
}

fn pieces(array: &[f32]) -> usize {
    assert!(array.len().is_multiple_of(PIECE), "a limit would leave some steps out");
    array.len() / PIECE
}

#[inline(always)]
fn piece<T>(array: &[T], index: usize) -> &[T; PIECE] {
    &array.as_chunks().0[index]
}

/// Starts to load what lies 2 KiB further on, as the scans do.
#[inline(always)]
fn prefetch_after(cache_line: &[f32; 16]) {
    let address = cache_line.as_ptr().cast::<i8>().wrapping_add(2048);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch of any address is harmless.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
