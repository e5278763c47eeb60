//! What the timeline keeps for one lane.
//!
//! Rows are numbered from 0 for as long as the lane lives, and the held ones are consecutive. An ordinary step
//! changes only a [`NewestEnd`] when it comes, and an [`OldestEnd`] when it goes. Each of those has a table of its
//! own, so that a vector step goes through few cache lines.

use std::collections::VecDeque;

use crate::id::{PAGE_ROWS, Slot};
use crate::mem::{Handle, prefetch};

#[derive(Default)]
pub(super) struct NewestEnd {
    /// The row after the newest.
    pub(super) end: u64,
    pub(super) page: u32,
    /// That page's list of locations, once an add has seen that it has one.
    pub(super) list: Option<Handle>,
}

#[derive(Default)]
pub(super) struct OldestEnd {
    /// The row of the oldest held step, or the lane's end if there is none. Where observations are shared, the row
    /// before it is held too.
    pub(super) step: u64,
    /// The page of the oldest row, if there is one.
    pub(super) page: u32,
    /// The held rows before `chunk_end` are in that page, and in `chunk`. There may be more of those.
    pub(super) chunk: u32,
    pub(super) chunk_end: u64,
    /// The held steps before this row are *plain*: each is in `page`, takes just the oldest row with it, which is in
    /// `chunk`, and leaves a step in the next row. There may be more of those too.
    pub(super) plain_end: u64,
}

#[derive(Default)]
pub(super) struct Lane {
    pub(super) is_open: bool,
    /// Counts up with each reset row. Only its differences mean anything.
    pub(super) reset_rows_added: u64,
    /// The reset rows after the oldest step.
    pub(super) reset_rows_held: u64,
    /// The pages of the held rows.
    pub(super) pages: VecDeque<u32>,
    /// How many it has had before those.
    pub(super) pages_freed: u64,
}

impl Lane {
    /// The place among `pages` of the one that holds `row`.
    #[inline(always)]
    fn place_of_page_with(&self, row: u64) -> usize {
        (row / PAGE_ROWS - self.pages_freed) as usize
    }

    #[inline(always)]
    pub(super) fn slot(&self, row: u64) -> Slot {
        Slot::new(self.pages[self.place_of_page_with(row)], row)
    }

    /// Asks for what [`Self::slot`] reads for `row` and its neighbours.
    #[inline(always)]
    pub(super) fn prefetch_slot(&self, row: u64) {
        self.pages.get(self.place_of_page_with(row)).inspect(|&page| prefetch(page));
    }

    pub(super) fn pop_page(&mut self) -> Option<u32> {
        self.pages.pop_front().inspect(|_| self.pages_freed += 1)
    }
}
