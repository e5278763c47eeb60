//! Choosing the instruction set.

use std::cell::Cell;

use fearless_simd::Level;

use crate::float::{Float, MAX_LANES, MIN_LANES};

thread_local! {
    static PINNED: Cell<Option<SimdLevel>> = const { Cell::new(None) };
}

/// An instruction set that this CPU has. The best one is used unless another is pinned.
///
/// Levels round differently, by their number of lanes and by whether they fuse multiply-add. Pin
/// one to get the same bits on different machines, or to test each.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{SimdLevel, discounted_cumsum_right};
///
/// for level in SimdLevel::available() {
///     let sums = level.pin(|| discounted_cumsum_right(&[1.0, 4.0], 0.5, Axis(0)))?;
///     assert_eq!(sums, array![3.0, 4.0], "on {}", level.name());
/// }
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel(pub(crate) Level);

impl SimdLevel {
    /// The level that a call from this thread uses.
    pub fn current() -> Self {
        PINNED.get().unwrap_or_else(|| Self(Level::new()))
    }

    /// Every level that this CPU has, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        let best = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let lower = [
            best.as_avx512().and(best.as_avx2()).map(fearless_simd::Simd::level),
            best.as_avx2().and(best.as_sse4_2()).map(fearless_simd::Simd::level),
            best.as_sse4_2().and(best.as_sse2()).map(fearless_simd::Simd::level),
        ];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let lower = [None];
        std::iter::once(best).chain(lower.into_iter().flatten()).map(Self)
    }

    /// `"avx512"`, `"avx2"`, `"sse4.2"`, `"neon"` or `"baseline"`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx512(_) => "avx512",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx2(_) => "avx2",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Sse4_2(_) => "sse4.2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
            _ => "baseline",
        }
    }

    /// Runs `work`, with this level for the calls that it makes from this thread.
    pub fn pin<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<SimdLevel>);
        impl Drop for Restore {
            fn drop(&mut self) {
                PINNED.set(self.0);
            }
        }
        let _restore = Restore(PINNED.replace(Some(self)));
        work()
    }

    /// The lanes of the widest vector of `F`.
    pub(crate) fn lanes<F: Float>(self) -> usize {
        if F::BITS == 32 && self.name() == "avx512" { MAX_LANES } else { MIN_LANES }
    }
}
