//! The kernel for time-contiguous data: a scan inside each vector in the data's own type, and a
//! carry from vector to vector in `f64`.
//!
//! Each lane starts as its own step's map from the `y` before it to its own. In each round, groups
//! of lanes pair up, and the later group composes its maps with the last map of the earlier one.
//! After three rounds, or four for 16 lanes, every map starts from the carry. With four lanes in
//! the scan's order and a decay of `g`, the maps' constant terms go:
//!
//! ```text
//! groups of 1:  a   b        c                d
//! groups of 2:  a   b + g·a  c                d + g·c
//! group of 4:   a   b + g·a  c + g·(b + g·a)  d + g·c + g²·(b + g·a)
//! ```

use fearless_simd::prelude::*;
use fearless_simd::{f64x2, f64x8};

use super::estimator::{Estimator, Kind, Scan, Scanned};
use super::order::{chunks, nth};
use super::tile::Tile;
use super::walk::State;
use crate::float::{Element, MAX_LANES, Vector};
use crate::math::{choose, flush, powers};

/// The steps between two flushes of the carry.
const FLUSH_EVERY: usize = 512;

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
    let lines = tile.lines();
    let opening_lane = tile.opening().map(|padding| nth(padding, V::LEN, E::BACKWARD));
    let mut powers = Powers::<V>::new(simd, state.decays[0], E::BACKWARD);
    for row in 0..lines {
        let row = nth(row, lines, E::BACKWARD);
        if E::KIND.has_decay_per_sequence() && state.decays[row] != powers.decay {
            powers = Powers::new(simd, state.decays[row], E::BACKWARD);
        }
        let mut line = tile.line::<V, I, O, DISCOUNTED>(simd, E::KIND, row);
        let vectors = line.vectors();
        let (carry, total) = (state.carries[row], f64x8::splat(simd, 0.0));
        let mut along = Along { backward: E::BACKWARD, powers: &powers, carry, total };
        let mut opening = opening_lane.map_or(0, |lane| 1 << lane);
        for chunk in chunks(0..vectors, FLUSH_EVERY / V::LEN, E::BACKWARD) {
            // Clamping spares the loop its bounds checks.
            let mut indices = chunk.start..chunk.end.min(vectors);
            while let Some(i) = if E::BACKWARD { indices.next_back() } else { indices.next() } {
                if const { E::KIND.has_ends() } && (opening != 0 || line.has_end(i)) {
                    let flags = line.flags(i, V::Mask::from_bitmask(simd, opening));
                    line.apply(i, flags, estimator, &mut along);
                    opening = 0;
                } else {
                    line.apply(i, line.flags_without_ends(i), estimator, &mut along);
                }
            }
            along.carry = flush::<V::Element>(along.carry);
        }
        state.carries[row] = along.carry;
        if E::KIND == Kind::Gradient {
            state.totals[row] += along.total.reduce_sum();
        }
    }
}

/// The decay over each lane's distance from the group before its own, for groups of 1, 2, 4, 8 and
/// 16 lanes.
type Ramps<V> = [V; 5];

/// Powers of the decay, each rounded once from `f64`.
struct Powers<V> {
    decay: f64,
    /// The decay over each number of steps.
    exact: [f64; MAX_LANES + 1],
    ramps: Ramps<V>,
}

impl<V: Vector> Powers<V> {
    #[inline(always)]
    fn new(simd: V::Token, decay: f64, backward: bool) -> Self {
        let exact = powers::<V::Element>(decay);
        let mut ramps = [V::constant(simd, 0.0); 5];
        for (round, ramp) in ramps.iter_mut().enumerate() {
            for lane in 0..V::LEN {
                let distance = nth(lane, V::LEN, backward) % (1 << round) + 1;
                ramp[lane] = V::Element::rounded(exact[distance]);
            }
        }
        Self { decay, exact, ramps }
    }
}

/// For each lane, the map `y = cut ? a : a + decay^span·weight·y'` over a span of steps.
#[derive(Clone, Copy)]
struct Maps<V: Vector> {
    a: V,
    weight: Option<V>,
    cut: Option<V::Mask>,
}

impl<V: Vector> Maps<V> {
    #[inline(always)]
    fn apply(&self, power: V, to: V) -> V {
        let b = match self.weight {
            Some(weight) => power * weight,
            None => power,
        };
        choose(self.cut, self.a, b.mul_add(to, self.a))
    }
}

/// The state of one sequence.
struct Along<'a, V: Vector> {
    backward: bool,
    powers: &'a Powers<V>,
    carry: f64,
    total: f64x8<V::Token>,
}

impl<V: Vector> Along<'_, V> {
    /// Of each two groups of `GROUP` lanes, gives the later one the last lane of the earlier one,
    /// and the earlier one `outside`.
    #[inline(always)]
    fn fetch<const GROUP: usize>(&self, vector: V, outside: f64) -> V {
        if GROUP == 1
            && outside == 0.0
            && let Some(shifted) = vector.shift_pairs(self.backward)
        {
            return shifted;
        }
        let from = vector.to_array();
        let mut to = V::constant(vector.token(), outside).to_array();
        for i in 0..V::LEN {
            if i & GROUP != 0 {
                to.as_mut()[nth(i, V::LEN, self.backward)] =
                    from.as_ref()[nth(i - i % GROUP - 1, V::LEN, self.backward)];
            }
        }
        V::load_array(vector.token(), to)
    }

    /// Makes maps that start at their group of `GROUP` lanes start at their group of twice as many.
    #[inline(always)]
    fn extend<const GROUP: usize>(&self, maps: &mut Maps<V>, ramps: &Ramps<V>) {
        let power = ramps[GROUP.ilog2() as usize];
        maps.a = maps.apply(power, self.fetch::<GROUP>(maps.a, 0.0));
        if let Some(weight) = &mut maps.weight {
            *weight *= self.fetch::<GROUP>(*weight, 1.0);
        }
        if let Some(cut) = &mut maps.cut {
            let (zero, one) = (V::constant(power.token(), 0.0), V::constant(power.token(), 1.0));
            *cut |= self.fetch::<GROUP>(cut.select(one, zero), 0.0).simd_gt(zero);
        }
    }

    /// Makes maps of one step each start from the carry.
    #[inline(always)]
    fn compose(&self, mut maps: Maps<V>, ramps: &Ramps<V>) -> Maps<V> {
        self.extend::<1>(&mut maps, ramps);
        self.extend::<2>(&mut maps, ramps);
        self.extend::<4>(&mut maps, ramps);
        if const { V::LEN > 8 } {
            self.extend::<8>(&mut maps, ramps);
        }
        maps
    }

    /// The lane that the scan reaches last. Once composed, its map spans the vector.
    #[inline(always)]
    fn last(&self, vector: V) -> f64 {
        vector[nth(V::LEN - 1, V::LEN, self.backward)].into()
    }

    /// Applies composed maps to the carry, which the whole vector scales by `b`.
    #[inline(always)]
    fn finish(&mut self, maps: Maps<V>, ramps: &Ramps<V>, b: f64) -> Scanned<V> {
        let (simd, a) = (maps.a.token(), self.last(maps.a));
        let carry = V::constant(simd, self.carry);
        let y = maps.apply(ramps[V::LEN.ilog2() as usize], carry);
        self.carry = match maps.cut {
            // Only a vector that holds an end has a `cut`, so its last map is cut.
            Some(_) => a,
            // A vector's `mul_add` is fused only where the CPU can; that of an `f64` always is.
            None => f64x2::splat(simd, self.carry).mul_add(b, a)[0],
        };
        Scanned { y, next: y.delayed::<1>(carry, self.backward) }
    }
}

impl<V: Vector> Scan<V> for Along<'_, V> {
    #[inline(always)]
    fn advance(&mut self, a: V, weight: Option<V>, end: Option<V::Mask>) -> Scanned<V> {
        let Powers { exact, ramps, .. } = self.powers;
        let maps = self.compose(Maps { a, weight, cut: end }, ramps);
        let mut b = exact[V::LEN];
        if let Some(weight) = maps.weight {
            b *= self.last(weight);
        }
        self.finish(maps, ramps, b)
    }

    #[inline(always)]
    fn advance_where(&mut self, mask: V::Mask, a: V) -> Scanned<V> {
        // Inside the vector the weights do the decaying. The carry gets its exact power.
        let (Powers { exact, ramps, .. }, one) = (self.powers, V::constant(a.token(), 1.0));
        let weight = Some(mask.select(ramps[0], one));
        let mut maps = self.compose(Maps { a, weight, cut: None }, &[one; 5]);
        let powers = ramps[V::LEN.ilog2() as usize];
        maps.weight = V::look_up_powers(powers, mask, self.backward).or(maps.weight);
        self.finish(maps, &[one; 5], exact[mask.to_bitmask().count_ones() as usize])
    }

    #[inline(always)]
    fn accumulate(&mut self, x: V, y: V) {
        for part in 0..V::PARTS {
            self.total = x.widen_part(part).mul_add(y.widen_part(part), self.total);
        }
    }
}
