//! The shape of a call's arrays.

/// The shape of every array in a call: dense, with a row for each sequence in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) rows: usize,
    pub(super) steps: usize,
    pub(super) time_major: bool,
}

impl Layout {
    /// `[rows, steps]`
    pub fn time_contiguous(rows: usize, steps: usize) -> Self {
        Self { rows, steps, time_major: false }
    }

    /// `[steps, rows]`
    pub fn time_major(steps: usize, rows: usize) -> Self {
        Self { rows, steps, time_major: true }
    }

    /// Saturating gives a length that no array has.
    pub(super) fn len(self) -> usize {
        self.rows.saturating_mul(self.steps)
    }

    /// Whether a row's steps lie apart in memory. Those of a single row never do.
    pub(super) fn is_strided(self) -> bool {
        self.time_major && self.rows > 1
    }
}
