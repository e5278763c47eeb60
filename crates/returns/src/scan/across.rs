//! The kernel for time-major data: each lane is one sequence, and the recurrence is in `f64`.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use super::tile::Tile;
use super::walk::State;
use super::{Estimator, Scan, Scanned, nth};
use crate::float::{Float, LANES, Mask, Vector, flush};

/// The steps between two flushes of the carries.
const FLUSH_EVERY: usize = 64;

#[inline(always)]
pub(super) fn scan<F, S, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    simd: S,
    estimator: E,
    mut tile: Tile<'_, F>,
    state: State<'_>,
) where
    F: Float,
    S: Simd,
    E: Estimator<F, I, O>,
{
    let (lines, vectors) = (tile.lines(), tile.vectors());
    let carries = &mut state.carries.as_chunks_mut::<LANES>().0[..vectors];
    let totals = &mut state.totals.as_chunks_mut::<LANES>().0[..vectors];
    let decays = &state.decays.as_chunks::<LANES>().0[..vectors];
    let shared = f64x8::splat(simd, state.decays[0]);
    let mut opening = tile.opening;
    for step in 0..lines {
        if step % FLUSH_EVERY == 0 {
            for carry in carries.as_flattened_mut() {
                *carry = flush::<F>(*carry);
            }
        }
        let mut line = tile.line::<E, I, O, DISCOUNTED>(nth(step, lines, E::BACKWARD));
        for i in 0..vectors {
            // In the scan's direction, so that a contiguous array is one stream to the prefetcher.
            let i = nth(i, vectors, E::BACKWARD);
            let decay = if E::EPISODES { shared } else { f64x8::load_array(simd, decays[i]) };
            let mut lanes = Across { decay, carry: &mut carries[i], total: &mut totals[i] };
            line.apply(i, opening, simd, estimator, &mut lanes);
        }
        opening = 0;
    }
}

struct Across<'a, S: Simd> {
    decay: f64x8<S>,
    carry: &'a mut [f64; LANES],
    total: &'a mut [f64; LANES],
}

impl<F: Float, S: Simd> Scan<F, S> for Across<'_, S> {
    #[inline(always)]
    fn advance(
        &mut self,
        a: Vector<F, S>,
        weight: Option<Vector<F, S>>,
        end: Option<Mask<F, S>>,
    ) -> Scanned<F, S> {
        let next = f64x8::load_array(a.token(), *self.carry);
        let a = F::widen(a);
        let b = match weight {
            Some(weight) => self.decay * F::widen(weight),
            None => self.decay,
        };
        let mut y = b.mul_add(next, a);
        if let Some(end) = end {
            y = F::widen_mask::<S>(end).select(a, y);
        }
        *self.carry = y.to_array();
        Scanned { y: F::narrow(y), next: F::narrow(next) }
    }

    #[inline(always)]
    fn advance_where(&mut self, mask: Mask<F, S>, a: Vector<F, S>) -> Scanned<F, S> {
        let next = f64x8::load_array(a.token(), *self.carry);
        let y = F::widen_mask::<S>(mask).select(self.decay.mul_add(next, F::widen(a)), next);
        *self.carry = y.to_array();
        Scanned { y: F::narrow(y), next: F::narrow(next) }
    }

    #[inline(always)]
    fn accumulate(&mut self, x: Vector<F, S>, y: Vector<F, S>) {
        let total = f64x8::load_array(x.token(), *self.total);
        *self.total = F::widen(x).mul_add(F::widen(y), total).to_array();
    }
}
