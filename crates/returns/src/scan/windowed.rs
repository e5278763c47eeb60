//! The kernel for a long, time-contiguous sum with no weights and no ends.
//!
//! Take vectors of eight lanes, and call the discounted sum of the eight steps up to `t` its
//! *window*. Then `y[t] = window[t] + γ⁸·y[t-8]`, which stays inside each lane. A window is made by
//! doubling: the sum of eight steps is that of four, plus `γ⁴` times the same four steps earlier.
//! So a vector takes one shuffle where [`along`](super::along) takes six.
//!
//! Sums are in the data's own type inside a *block* of vectors, and each lane has an `f64` carry
//! from block to block.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use super::order::nth;
use super::prefetch::prefetch_after;
use super::tile::Tile;
use super::walk::State;
use crate::float::{Element, MAX_LANES, MIN_LANES, Part, Vector};
use crate::math::{flush, flush_parts, powers};

/// The vectors in a block.
const BLOCK: usize = 8;
/// The blocks between two flushes of the carries.
const FLUSH_EVERY: usize = 8;
/// In bytes.
const CACHE_LINE: usize = 64;
/// The steps from which a line repays its slower start.
pub(super) const SHORTEST: usize = 128;

/// An `f64` for each lane. A vector of eight uses only the first part.
type Parts = [Part; MAX_LANES / MIN_LANES];

#[inline(always)]
pub(super) fn scan<V: Vector>(
    simd: V::Token,
    mut tile: Tile<'_, V::Element>,
    state: State<'_>,
    backward: bool,
) {
    let (lines, vectors) = (tile.lines(), tile.width() / V::LEN);
    let mut powers = Powers::<V>::new(simd, state.decays[0], backward);
    for row in 0..lines {
        let row = nth(row, lines, backward);
        if state.decays[row] != powers.decay {
            powers = Powers::new(simd, state.decays[row], backward);
        }
        let (x, y) = tile.plain_line(row);
        let mut sum = Sum::start(&powers, x, state.carries[row], backward);
        for block in 1..=(vectors - 1) / BLOCK {
            sum.advance::<BLOCK>(x, y);
            if block % FLUSH_EVERY == 0 {
                flush_parts::<V>(simd, &mut sum.carries[..V::PARTS]);
            }
        }
        // A block stays in registers only if its length is a constant.
        const { assert!(BLOCK == 8) };
        if (vectors - 1) & 4 != 0 {
            sum.advance::<4>(x, y);
        }
        if (vectors - 1) & 2 != 0 {
            sum.advance::<2>(x, y);
        }
        if (vectors - 1) & 1 != 0 {
            sum.advance::<1>(x, y);
        }
        store(sum.pending, y, nth(vectors - 1, vectors, backward));
        let carry = sum.carries.as_flattened()[nth(V::LEN - 1, V::LEN, backward)];
        state.carries[row] = flush::<V::Element>(carry);
    }
}

#[inline(always)]
fn store<V: Vector>(vector: V, y: &mut [V::Element], index: usize) {
    vector.store_slice(&mut y[index * V::LEN..][..V::LEN]);
}

/// Powers of the decay.
struct Powers<V: Vector> {
    decay: f64,
    /// Over 1, 2, 4 and 8 steps.
    doublings: [V; 4],
    /// Over each lane's distance from the vector before.
    ramp: Parts,
    /// Over 0 to [`BLOCK`] vectors.
    vectors: [f64; BLOCK + 1],
    rounded: [V::Element; BLOCK + 1],
}

impl<V: Vector> Powers<V> {
    #[inline(always)]
    fn new(simd: V::Token, decay: f64, backward: bool) -> Self {
        let steps = powers::<V::Element>(decay);
        let mut doublings = [V::constant(simd, 0.0); 4];
        for (round, power) in doublings.iter_mut().enumerate() {
            *power = V::constant(simd, steps[1 << round]);
        }
        let mut ramp = Parts::default();
        for lane in 0..V::LEN {
            ramp.as_flattened_mut()[lane] = steps[nth(lane, V::LEN, backward) + 1];
        }
        let vectors = *powers::<V::Element>(steps[V::LEN]).first_chunk().expect("blocks are short");
        Self { decay, doublings, ramp, vectors, rounded: vectors.map(V::Element::rounded) }
    }
}

/// Makes the windows of a line's vectors, which it must be given in the scan's order.
struct Windows<V> {
    backward: bool,
    doublings: [V; 4],
    /// For the vector before, the sums over 1, 2, 4 and 8 steps.
    before: [V; 4],
}

impl<V: Vector> Windows<V> {
    /// Those of the `LEN` vectors of `x` after its first. Each round of doubling goes through them
    /// all, so that the CPU always finds work that waits for nothing.
    #[inline(always)]
    fn next<const LEN: usize>(&mut self, x: &[V::Element]) -> [V; LEN] {
        let ([over_one, over_two, ..], mut sums) = (self.doublings, [self.doublings[0]; LEN]);
        for (i, sum) in sums.iter_mut().enumerate() {
            let index = nth(i + 1, LEN + 1, self.backward);
            *sum = self.load(x, index, 0);
            if const { V::LEN == 8 } {
                // A shift by one or two lanes takes AVX2 two shuffles, so loads are cheaper.
                let twos = self.load(x, index, 1).mul_add(over_one, *sum);
                let earlier = self.load(x, index, 3).mul_add(over_one, self.load(x, index, 2));
                *sum = earlier.mul_add(over_two, twos);
            }
        }
        if const { V::LEN > 8 } {
            // AVX-512 takes one, and each such load would cross a cache line.
            self.double::<1>(&mut sums);
            self.double::<2>(&mut sums);
        }
        self.double::<4>(&mut sums);
        if const { V::LEN > 8 } {
            self.double::<8>(&mut sums);
        }
        sums
    }

    /// For each lane of the vector at `index`, the step that is `earlier` steps before it.
    #[inline(always)]
    fn load(&self, x: &[V::Element], index: usize, earlier: usize) -> V {
        let start = if self.backward { index * V::LEN + earlier } else { index * V::LEN - earlier };
        V::from_slice(self.doublings[0].token(), &x[start..][..V::LEN])
    }

    /// From sums over `STEPS` steps to sums over twice as many.
    #[inline(always)]
    fn double<const STEPS: usize>(&mut self, vectors: &mut [V]) {
        let round = STEPS.ilog2() as usize;
        let power = self.doublings[round];
        for sums in vectors {
            let before = std::mem::replace(&mut self.before[round], *sums);
            *sums = sums.delayed::<STEPS>(before, self.backward).mul_add(power, *sums);
        }
    }
}

/// A line's sum after `done` vectors.
struct Sum<'a, V: Vector> {
    powers: &'a Powers<V>,
    windows: Windows<V>,
    done: usize,
    /// The last vector's result.
    carries: Parts,
    /// The same as it is stored, but only after the next vector's loads. Large arrays often start
    /// at one offset in their pages, and x86 then takes those loads for ones that overlap the store.
    pending: V,
}

impl<'a, V: Vector> Sum<'a, V> {
    /// Does the first vector, which has `carry` before it and no steps to load.
    #[inline(always)]
    fn start(powers: &'a Powers<V>, x: &[V::Element], carry: f64, backward: bool) -> Self {
        let simd = powers.doublings[0].token();
        let before = [V::constant(simd, 0.0); 4];
        let mut windows = Windows { backward, doublings: powers.doublings, before };
        let (mut padded, index) = ([V::Element::default(); 2 * MAX_LANES], nth(1, 2, backward));
        store(windows.load(x, nth(0, x.len() / V::LEN, backward), 0), &mut padded, index);
        let mut carries = powers.ramp;
        scale_and_add(&mut carries, carry, windows.next::<1>(&padded)[0]);
        Self { powers, windows, done: 1, carries, pending: V::from_parts(simd, &carries) }
    }

    /// Does a block of `LEN` vectors.
    #[inline(always)]
    fn advance<const LEN: usize>(&mut self, x: &[V::Element], y: &mut [V::Element]) {
        let (powers, backward) = (self.powers, self.windows.backward);
        // The block, and the vector before it.
        let first = if backward { x.len() / V::LEN - self.done - LEN } else { self.done - 1 };
        let (start, steps) = (first * V::LEN, (LEN + 1) * V::LEN);
        let (x, y) = (&x[start..][..steps], &mut y[start..][..steps]);
        for step in (0..LEN * V::LEN).step_by(CACHE_LINE / size_of::<V::Element>()) {
            prefetch_after(&x[step], backward);
            prefetch_after(&y[step], backward);
        }
        let carries = V::from_parts(self.pending.token(), &self.carries);
        let mut local = self.pending;
        for (i, &windows) in self.windows.next::<LEN>(x).iter().enumerate() {
            store(self.pending, y, nth(i, LEN + 1, backward));
            local = if i == 0 { windows } else { local.mul_add(powers.rounded[1], windows) };
            self.pending = carries.mul_add(powers.rounded[i + 1], local);
        }
        scale_and_add(&mut self.carries, powers.vectors[LEN], local);
        self.done += LEN;
    }
}

/// `parts = scale·parts + vector`, in `f64`.
#[inline(always)]
fn scale_and_add<V: Vector>(parts: &mut Parts, scale: f64, vector: V) {
    for (i, part) in parts[..V::PARTS].iter_mut().enumerate() {
        let old = f64x8::load_array(vector.token(), *part);
        *part = old.mul_add(scale, vector.widen_part(i)).to_array();
    }
}
