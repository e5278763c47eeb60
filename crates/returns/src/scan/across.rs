//! The kernel for time-major data: each lane is one sequence, and the recurrence is in `f64`.
//!
//! Ends fall at random among the sequences, so a branch on them is often mispredicted. With eight
//! lanes it still costs less than the selects that it saves. Sixteen lanes hold an end twice as
//! often and have AVX-512's cheap masks, so there every vector takes the selects.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use super::estimator::{Estimator, Scan, Scanned};
use super::line::Line;
use super::order::nth;
use super::tile::Tile;
use super::walk::State;
use crate::float::{MIN_LANES, Part, Vector};
use crate::math::flush_parts;

/// The steps between two flushes of the carries.
const FLUSH_EVERY: usize = 64;

#[inline(always)]
pub(super) fn scan<V, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    simd: V::Token,
    estimator: E,
    mut tile: Tile<'_, V::Element>,
    state: State<'_>,
) where
    V: Vector,
    E: Estimator<I, O>,
{
    let (lines, parts) = (tile.lines(), tile.width() / MIN_LANES);
    let mut sequences = Across {
        shared_decay: (!E::KIND.has_decay_per_sequence()).then_some(state.decays[0]),
        decays: &state.decays.as_chunks().0[..parts],
        carries: &mut state.carries.as_chunks_mut().0[..parts],
        totals: &mut state.totals.as_chunks_mut().0[..parts],
    };
    let mut steps = 0..lines;
    if const { E::KIND.has_ends() } && tile.opening().is_some() {
        let line = tile.line(simd, E::KIND, nth(0, lines, E::BACKWARD));
        scan_line::<V, E, I, O, DISCOUNTED>(line, true, estimator, &mut sequences);
        steps.start = 1;
    }
    for step in steps {
        if step % FLUSH_EVERY == 0 {
            flush_parts::<V>(simd, sequences.carries);
        }
        let line = tile.line(simd, E::KIND, nth(step, lines, E::BACKWARD));
        scan_line::<V, E, I, O, DISCOUNTED>(line, false, estimator, &mut sequences);
    }
}

/// Does one step of all `sequences`. The `opening` one is where the scan starts.
#[inline(always)]
fn scan_line<V, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    mut line: Line<'_, V, I, O, DISCOUNTED>,
    opening: bool,
    estimator: E,
    sequences: &mut Across<'_>,
) where
    V: Vector,
    E: Estimator<I, O>,
{
    let shared_decay = sequences.shared_decay;
    let mut vectors = (sequences.carries.chunks_exact_mut(V::PARTS))
        .zip(sequences.decays.chunks_exact(V::PARTS))
        .zip(sequences.totals.chunks_exact_mut(V::PARTS))
        .zip(0..line.vectors());
    // In the scan's direction, so that a contiguous array is one stream to the prefetcher.
    while let Some((((carries, decays), totals), i)) =
        if E::BACKWARD { vectors.next_back() } else { vectors.next() }
    {
        let mut lanes = Across { shared_decay, decays, carries, totals };
        if const { E::KIND.has_ends() } && (const { V::LEN > 8 } || opening || line.has_end(i)) {
            let flags = line.flags(i, V::Mask::splat(line.simd, opening));
            line.apply(i, flags, estimator, &mut lanes);
        } else {
            line.apply(i, line.flags_without_ends(i), estimator, &mut lanes);
        }
    }
}

/// The state of some sequences: a tile's, or as a [`Scan`] one vector's.
struct Across<'a> {
    /// Spares the loads of `decays` where all are the same.
    shared_decay: Option<f64>,
    decays: &'a [Part],
    carries: &'a mut [Part],
    totals: &'a mut [Part],
}

impl Across<'_> {
    #[inline(always)]
    fn decay<S: Simd>(&self, simd: S, part: usize) -> f64x8<S> {
        match self.shared_decay {
            Some(decay) => f64x8::splat(simd, decay),
            None => f64x8::load_array(simd, self.decays[part]),
        }
    }
}

impl<V: Vector> Scan<V> for Across<'_> {
    #[inline(always)]
    fn advance(&mut self, a: V, weight: Option<V>, end: Option<V::Mask>) -> Scanned<V> {
        let simd = a.token();
        let next = V::from_parts(simd, self.carries);
        for part in 0..V::PARTS {
            let (a, mut b) = (a.widen_part(part), self.decay(simd, part));
            if let Some(weight) = weight {
                b *= weight.widen_part(part);
            }
            let mut y = b.mul_add(f64x8::load_array(simd, self.carries[part]), a);
            if let Some(end) = end {
                y = V::widen_mask(end, part).select(a, y);
            }
            self.carries[part] = y.to_array();
        }
        Scanned { y: V::from_parts(simd, self.carries), next }
    }

    #[inline(always)]
    fn advance_where(&mut self, mask: V::Mask, a: V) -> Scanned<V> {
        let simd = a.token();
        let next = V::from_parts(simd, self.carries);
        for part in 0..V::PARTS {
            let carry = f64x8::load_array(simd, self.carries[part]);
            let y = self.decay(simd, part).mul_add(carry, a.widen_part(part));
            self.carries[part] = V::widen_mask(mask, part).select(y, carry).to_array();
        }
        Scanned { y: V::from_parts(simd, self.carries), next }
    }

    #[inline(always)]
    fn accumulate(&mut self, x: V, y: V) {
        for part in 0..V::PARTS {
            let total = f64x8::load_array(x.token(), self.totals[part]);
            self.totals[part] = x.widen_part(part).mul_add(y.widen_part(part), total).to_array();
        }
    }
}
