//! Cutting a layout into tiles and blocks. The sizes here mirror `kernels/args.h`.

use super::layout::Layout;

/// The threads of a block.
pub(super) const BLOCK: usize = 256;
const WARP: usize = 32;
/// The shared memory that a thread's steps take at most.
const BYTES_PER_THREAD: usize = 128;
/// From this many bands on, a block for each is enough to keep a large device's memory busy.
const ENOUGH_BANDS: usize = 256;
/// A block walks this many tiles sooner than scratch memory is cleared and blocks wait for others.
const SHORT_WALK: usize = 2;

/// One of the estimators in `kernels/estimators.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Estimator {
    Sum,
    SumGrad,
    Gae,
    MaskedGae,
}

impl Estimator {
    const ALL: [Self; 4] = [Self::Sum, Self::SumGrad, Self::Gae, Self::MaskedGae];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::SumGrad => "sum_grad",
            Self::Gae => "gae",
            Self::MaskedGae => "masked_gae",
        }
    }

    /// How many numbers a step keeps in shared memory.
    fn planes(self) -> usize {
        match self {
            Self::Sum => 1,
            Self::SumGrad => 2,
            Self::Gae | Self::MaskedGae => 3,
        }
    }
}

/// How one launch covers its arrays. It follows from the layout alone, and so do the result's bits.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) threads_per_row: usize,
    pub(super) blocks: usize,
    /// In `f64`s. Zero if each block walks a band, which is the rows of a tile, from end to end.
    pub(super) scratch_len: usize,
}

impl Plan {
    pub(super) fn new(layout: Layout, estimator: Estimator, float_size: usize) -> Self {
        let steps_per_thread = 1 << (BYTES_PER_THREAD / (estimator.planes() * float_size)).ilog2();
        // A time-major tile is at least a warp of rows wide, so that it reads whole cache lines.
        let most_threads = if layout.is_strided() { BLOCK / WARP } else { BLOCK };
        let threads_per_row =
            layout.steps.div_ceil(steps_per_thread).min(most_threads).next_power_of_two();
        let bands = layout.rows.div_ceil(BLOCK / threads_per_row);
        let tiles = layout.steps.div_ceil(threads_per_row * steps_per_thread);
        if bands >= ENOUGH_BANDS || tiles <= SHORT_WALK {
            return Self { threads_per_row, blocks: bands, scratch_len: 0 };
        }
        let scans = if estimator == Estimator::SumGrad { 2 } else { 1 };
        // Two words for each entry and for the counter of blocks, and one to align them.
        let scratch_len = tiles.saturating_mul(2 * scans * layout.rows).saturating_add(3);
        Self { threads_per_row, blocks: bands.saturating_mul(tiles), scratch_len }
    }
}

impl Layout {
    /// How many `f64`s of [scratch memory](super::Stream::use_scratch) are enough for any operation
    /// on this layout. It is zero unless the rows are few and long.
    pub fn scratch_len(self) -> usize {
        let kernels = Estimator::ALL.into_iter().flat_map(|estimator| {
            [size_of::<f32>(), size_of::<f64>()].map(|size| Plan::new(self, estimator, size))
        });
        kernels.map(|plan| plan.scratch_len).fold(0, usize::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_rollout_of_few_environments_is_split_in_time() {
        let plan = Plan::new(Layout::time_major(2048, 64), Estimator::Gae, 4);
        assert_eq!((plan.threads_per_row, plan.blocks), (8, 64));
    }

    #[test]
    fn many_rows_or_short_ones_need_no_scratch() {
        assert_eq!(Layout::time_major(1024, 65_536).scratch_len(), 0);
        assert_eq!(Layout::time_contiguous(8, 1000).scratch_len(), 0);
    }
}
