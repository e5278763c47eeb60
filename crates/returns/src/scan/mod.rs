//! The one scan, `y[t] = end[t] ? a[t] : a[t] + decay·weight[t]·y[t+1]`.
//!
//! An [`Estimator`] turns eight steps' inputs into `a`, `weight` and `end`, and the resulting `y`
//! into outputs. It knows nothing of memory. [`arrays`] cuts arrays of any shape into rectangles
//! of time by sequences, [`walk`] cuts those into the contiguous [`tile`]s that the two kernels
//! take: [`along`] where a vector holds eight steps of one sequence, and [`across`] where it holds
//! one step of eight sequences. [`windowed`] is a faster [`along`] for plain sums.

mod across;
mod along;
mod arrays;
mod tile;
mod walk;
mod windowed;

use fearless_simd::{Simd, dispatch};

pub(crate) use self::arrays::{Arrays, Sheet, zeros_like};
use self::tile::Tile;
use self::walk::State;
use crate::float::{Float, Mask, Vector};
use crate::{Gamma, SimdLevel};

/// A formula with `I` input arrays and `O` output arrays.
pub(crate) trait Estimator<F: Float, const I: usize, const O: usize>: Copy + Sync {
    /// Whether the scan runs from the last step to the first.
    const BACKWARD: bool = true;
    /// Whether episodes end. Otherwise no flags are read, and each row may have its own decay.
    const EPISODES: bool = true;
    /// Whether the steps have a mask.
    const MASKED: bool = false;
    /// Whether [`Scan::accumulate`] is called.
    const ACCUMULATES: bool = false;
    /// Whether the one input is `a` and the one output `y`, with no weights and no ends.
    const PLAIN: bool = false;

    /// Computes eight steps, with one call of [`Scan::advance`].
    fn apply<S: Simd>(
        self,
        inputs: [Vector<F, S>; I],
        ends: Ends<F, S>,
        scan: &mut impl Scan<F, S>,
    ) -> [Vector<F, S>; O];
}

/// What eight steps say about their episodes.
///
/// Most vectors hold no end. They get `None` for both masks, and so code with no selects.
#[derive(Clone, Copy)]
pub(crate) struct Ends<F: Float, S: Simd> {
    pub(crate) terminated: Option<Mask<F, S>>,
    /// Terminated, truncated, or the step at which the scan starts.
    pub(crate) end: Option<Mask<F, S>>,
    pub(crate) discount: Option<Vector<F, S>>,
    pub(crate) mask: Option<Mask<F, S>>,
}

/// The recurrence over eight steps, joined to those that came before.
pub(crate) trait Scan<F: Float, S: Simd> {
    /// No `weight` stands for 1. An `end` has at least one lane set.
    fn advance(
        &mut self,
        a: Vector<F, S>,
        weight: Option<Vector<F, S>>,
        end: Option<Mask<F, S>>,
    ) -> Scanned<F, S>;

    /// `y[t] = mask[t] ? a[t] + decay·y[t+1] : y[t+1]`, given an `a` that is zero where masked.
    fn advance_where(&mut self, mask: Mask<F, S>, a: Vector<F, S>) -> Scanned<F, S>;

    /// Adds `x·y` to each step's sequence's total.
    fn accumulate(&mut self, x: Vector<F, S>, y: Vector<F, S>);
}

pub(crate) struct Scanned<F: Float, S: Simd> {
    pub(crate) y: Vector<F, S>,
    /// The `y` of the step scanned just before, which at an end is another episode's.
    pub(crate) next: Vector<F, S>,
}

/// Runs `estimator` over `arrays`.
pub(crate) fn run<F: Float, E: Estimator<F, I, O>, const I: usize, const O: usize>(
    estimator: E,
    arrays: Arrays<'_, F>,
    decay: Gamma<'_>,
) {
    let SimdLevel(level) = SimdLevel::current();
    let discounted = arrays.has_discount();
    walk::walk(arrays, decay, E::BACKWARD, &|tile, state| {
        if E::EPISODES && discounted {
            dispatch!(level, simd => kernel::<F, _, E, I, O, true>(simd, estimator, tile, state));
        } else {
            dispatch!(level, simd => kernel::<F, _, E, I, O, false>(simd, estimator, tile, state));
        }
    });
}

#[inline(always)]
fn kernel<F, S, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    simd: S,
    estimator: E,
    tile: Tile<'_, F>,
    state: State<'_>,
) where
    F: Float,
    S: Simd,
    E: Estimator<F, I, O>,
{
    if E::PLAIN && tile.along_time() && tile.vectors() >= windowed::SHORTEST {
        windowed::scan::<F, S, E, I, O>(simd, tile, state);
    } else if tile.along_time() {
        along::scan::<F, S, E, I, O, DISCOUNTED>(simd, estimator, tile, state);
    } else {
        across::scan::<F, S, E, I, O, DISCOUNTED>(simd, estimator, tile, state);
    }
}

/// The `i`th of `0..len` in the scan's direction.
#[inline(always)]
fn nth(i: usize, len: usize, backward: bool) -> usize {
    if backward { len - 1 - i } else { i }
}
