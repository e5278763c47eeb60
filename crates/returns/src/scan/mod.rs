//! The one scan, `y[t] = end[t] ? a[t] : a[t] + decay·weight[t]·y[t+1]`.
//!
//! An [`Estimator`] turns one vector of steps into `a`, `weight` and `end`, and the resulting `y`
//! into outputs. It knows nothing of memory, and the kernels know nothing of formulas. Between
//! them, the arrays are cut smaller and smaller:
//!
//! | Module | Cuts | Into |
//! |---|---|---|
//! | [`arrays`] | arrays of any shape | *sheets*: all the steps of some sequences |
//! | [`walk`] | a sheet | *tiles*: rectangles, in the order of the scan |
//! | [`tile`] | a tile | *lines*: contiguous runs of whole vectors, copied if need be |
//! | [`line`] | a line | vectors of 8 or 16 lanes |
//!
//! There are two kernels: [`along`] where a vector holds consecutive steps of one sequence, and
//! [`across`] where it holds one step of neighbouring sequences. [`windowed`] is a faster [`along`]
//! for plain sums. A sequence's *carry* is the last `y` that the scan has reached, in `f64`.
//!
//! For example, AVX-512 takes time-major `f32[2048, 91]` as one sheet. Its first 80 sequences are a
//! tile of 2,048 lines, each of five vectors of 16 lanes. The next 8 are a tile with one vector of
//! 8 lanes in each line, and the last 3 go through padded copies, 64 lines at a time.

mod across;
mod along;
mod arrays;
mod estimator;
mod line;
mod order;
mod prefetch;
mod tile;
mod walk;
mod windowed;

use fearless_simd::dispatch;

pub(crate) use self::arrays::{Arrays, Sheet};
pub(crate) use self::estimator::{Estimator, Flags, Kind, Scan};
use self::tile::Tile;
use self::walk::State;
use crate::float::{Float, Vector};
use crate::gamma::Gamma;
use crate::level::SimdLevel;

/// Runs `estimator` over `arrays`.
pub(crate) fn run<F: Float, E: Estimator<I, O>, const I: usize, const O: usize>(
    estimator: E,
    arrays: Arrays<'_, F>,
    decay: Gamma<'_>,
) {
    let (level, discounted) = (SimdLevel::current(), arrays.has_discount());
    walk::walk(arrays, decay, E::BACKWARD, level.lanes::<F>(), &|tile, state| {
        if const { matches!(E::KIND, Kind::Episodes) } && discounted {
            choose_vector::<F, E, I, O, true>(level, estimator, tile, state);
        } else {
            choose_vector::<F, E, I, O, false>(level, estimator, tile, state);
        }
    });
}

/// Goes on in code that is compiled for `level`, with the widest vector that divides the lines.
#[inline(never)] // Or the baseline's kernels would be optimized again in the caller.
fn choose_vector<F, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    level: SimdLevel,
    estimator: E,
    tile: Tile<'_, F>,
    state: State<'_>,
) where
    F: Float,
    E: Estimator<I, O>,
{
    macro_rules! kernel {
        ($simd:ident, $vector:ident) => {
            choose_kernel::<F::$vector<_>, E, I, O, DISCOUNTED>($simd, estimator, tile, state)
        };
    }
    // Sixteen lanes are compiled only where they can be chosen.
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if const { F::BITS == 32 }
        && let Some(simd) = level.0.as_avx512()
        && tile.width().is_multiple_of(16)
    {
        return fearless_simd::Simd::vectorize(
            simd,
            #[inline(always)]
            || kernel!(simd, FullWidth),
        );
    }
    dispatch!(level.0, simd => kernel!(simd, EightLanes));
}

#[inline(always)]
fn choose_kernel<V, E, const I: usize, const O: usize, const DISCOUNTED: bool>(
    simd: V::Token,
    estimator: E,
    tile: Tile<'_, V::Element>,
    state: State<'_>,
) where
    V: Vector,
    E: Estimator<I, O>,
{
    if !tile.along_time() {
        across::scan::<V, E, I, O, DISCOUNTED>(simd, estimator, tile, state);
    } else if const { matches!(E::KIND, Kind::Sum) } && tile.width() >= windowed::SHORTEST {
        windowed::scan::<V>(simd, tile, state, E::BACKWARD);
    } else {
        along::scan::<V, E, I, O, DISCOUNTED>(simd, estimator, tile, state);
    }
}
