//! The kernel for time-contiguous data: a scan inside each vector in the data's own type, and a
//! carry from vector to vector in `f64`.

use fearless_simd::prelude::*;
use fearless_simd::{f64x2, f64x8};

use super::tile::Tile;
use super::walk::{State, chunks};
use super::{Estimator, Scan, Scanned, nth};
use crate::float::{Float, LANES, Mask, Vector, choose, flush, powers, splat};

/// The vectors between two flushes of the carry.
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
    let lines = tile.lines();
    let first_opening = tile.opening;
    let mut powers = Powers::new(simd, state.decays[0], E::BACKWARD);
    for row in 0..lines {
        let row = nth(row, lines, E::BACKWARD);
        if !E::EPISODES && state.decays[row] != powers.decay {
            powers = Powers::new(simd, state.decays[row], E::BACKWARD);
        }
        let mut line = tile.line::<E, I, O, DISCOUNTED>(row);
        let vectors = line.vectors();
        let (carry, total) = (state.carries[row], f64x8::splat(simd, 0.0));
        let mut along = Along { backward: E::BACKWARD, powers, carry, total };
        let mut opening = first_opening;
        for chunk in chunks(0..vectors, FLUSH_EVERY, E::BACKWARD) {
            // Clamping spares the loop its bounds checks.
            let mut indices = chunk.start..chunk.end.min(vectors);
            while let Some(i) = if E::BACKWARD { indices.next_back() } else { indices.next() } {
                line.apply(i, opening, simd, estimator, &mut along);
                opening = 0;
            }
            along.carry = flush::<F>(along.carry);
        }
        state.carries[row] = along.carry;
        if E::ACCUMULATES {
            state.totals[row] += along.total.reduce_sum();
        }
    }
}

/// Powers of the decay, each rounded once from `f64`.
#[derive(Clone, Copy)]
struct Powers<F: Float, S: Simd> {
    decay: f64,
    /// Each lane's distance from the group before its own, in groups of 1, 2, 4 and 8 lanes.
    ramps: [Vector<F, S>; 4],
    /// To the powers 0 to 8.
    exact: [f64; LANES + 1],
}

impl<F: Float, S: Simd> Powers<F, S> {
    #[inline(always)]
    fn new(simd: S, decay: f64, backward: bool) -> Self {
        let powers = powers::<F>(decay);
        let ramp = |period: usize| {
            std::array::from_fn(|lane| F::rounded(powers[nth(lane, LANES, backward) % period]))
        };
        let mut ramps = [splat::<F, S>(simd, 0.0); 4];
        for (i, vector) in ramps.iter_mut().enumerate() {
            *vector = Vector::<F, S>::load_array(simd, ramp(1 << i));
        }
        let mut exact = [1.0; LANES + 1];
        exact[1..].copy_from_slice(&powers);
        Self { decay, ramps, exact }
    }
}

struct Along<F: Float, S: Simd> {
    backward: bool,
    powers: Powers<F, S>,
    carry: f64,
    total: f64x8<S>,
}

/// For each lane, the map `y = cut ? a : a + decay^span·weight·y'` over a span of steps.
#[derive(Clone, Copy)]
struct Maps<F: Float, S: Simd> {
    a: Vector<F, S>,
    weight: Option<Vector<F, S>>,
    cut: Option<Mask<F, S>>,
}

impl<F: Float, S: Simd> Maps<F, S> {
    #[inline(always)]
    fn apply(&self, power: Vector<F, S>, to: Vector<F, S>) -> Vector<F, S> {
        let b = match self.weight {
            Some(weight) => power * weight,
            None => power,
        };
        choose::<F, S>(self.cut, self.a, b.mul_add(to, self.a))
    }
}

impl<F: Float, S: Simd> Along<F, S> {
    /// Of each two groups of `GROUP` lanes, gives the later one the last lane of the earlier one,
    /// and the earlier one `outside`.
    #[inline(always)]
    fn fetch<const GROUP: usize>(&self, vector: Vector<F, S>, outside: f64) -> Vector<F, S> {
        if GROUP == 1
            && outside == 0.0
            && let Some(shifted) = F::shift_pairs::<S>(vector, self.backward)
        {
            return shifted;
        }
        let (from, mut to) = (vector.to_array(), [F::rounded(outside); LANES]);
        for i in 0..LANES {
            if i & GROUP != 0 {
                to[nth(i, LANES, self.backward)] =
                    from[nth(i - i % GROUP - 1, LANES, self.backward)];
            }
        }
        SimdBase::load_array(vector.token(), to)
    }

    /// Makes maps that start at their group of `GROUP` lanes start at their group of twice as many.
    #[inline(always)]
    fn extend<const GROUP: usize>(&self, maps: &mut Maps<F, S>, ramps: [Vector<F, S>; 4]) {
        let power = ramps[GROUP.ilog2() as usize];
        maps.a = maps.apply(power, self.fetch::<GROUP>(maps.a, 0.0));
        if let Some(weight) = &mut maps.weight {
            *weight *= self.fetch::<GROUP>(*weight, 1.0);
        }
        if let Some(cut) = &mut maps.cut {
            let [zero, one] = [0.0, 1.0].map(|value| splat::<F, S>(power.token(), value));
            *cut |= self.fetch::<GROUP>(cut.select(one, zero), 0.0).simd_gt(zero);
        }
    }

    /// Makes maps of one step each start at the vector's first.
    #[inline(always)]
    fn compose(&self, mut maps: Maps<F, S>, ramps: [Vector<F, S>; 4]) -> Maps<F, S> {
        self.extend::<1>(&mut maps, ramps);
        self.extend::<2>(&mut maps, ramps);
        self.extend::<4>(&mut maps, ramps);
        maps
    }

    /// Applies composed maps to the carry, which the whole vector scales by `b`.
    #[inline(always)]
    fn finish(&mut self, maps: Maps<F, S>, ramp: Vector<F, S>, b: f64) -> Scanned<F, S> {
        let simd = ramp.token();
        let carry = splat::<F, S>(simd, self.carry);
        let y = maps.apply(ramp, carry);
        // The last lane's map spans the vector, so it is cut if any step is an end.
        let a: f64 = maps.a[nth(LANES - 1, LANES, self.backward)].into();
        // A vector's `mul_add` is fused only where the CPU can; that of an `f64` always is.
        self.carry =
            if maps.cut.is_some() { a } else { f64x2::splat(simd, self.carry).mul_add(b, a)[0] };
        let next = if self.backward { y.slide::<1>(carry) } else { carry.slide::<7>(y) };
        Scanned { y, next }
    }
}

impl<F: Float, S: Simd> Scan<F, S> for Along<F, S> {
    #[inline(always)]
    fn advance(
        &mut self,
        a: Vector<F, S>,
        weight: Option<Vector<F, S>>,
        end: Option<Mask<F, S>>,
    ) -> Scanned<F, S> {
        let maps = self.compose(Maps { a, weight, cut: end }, self.powers.ramps);
        let last = nth(LANES - 1, LANES, self.backward);
        let b = self.powers.exact[LANES] * maps.weight.map_or(1.0, |weight| weight[last].into());
        self.finish(maps, self.powers.ramps[3], b)
    }

    #[inline(always)]
    fn advance_where(&mut self, mask: Mask<F, S>, a: Vector<F, S>) -> Scanned<F, S> {
        let one = splat::<F, S>(a.token(), 1.0);
        let weight = Some(mask.select(self.powers.ramps[0], one));
        let maps = self.compose(Maps { a, weight, cut: None }, [one; 4]);
        self.finish(maps, one, self.powers.exact[mask.to_bitmask().count_ones() as usize])
    }

    #[inline(always)]
    fn accumulate(&mut self, x: Vector<F, S>, y: Vector<F, S>) {
        self.total = F::widen(x).mul_add(F::widen(y), self.total);
    }
}
