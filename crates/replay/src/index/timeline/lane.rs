//! One writer's rows, and tables that have a value for each lane.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use crate::id::{PAGE_ROWS, Slot};
use crate::mem::{Handle, prefetch};

/// Names a lane while it is open or has steps. After that, a new lane may get the id.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(u32);

impl LaneId {
    #[inline(always)]
    pub(in crate::index) fn from_number(number: u32) -> Self {
        Self(number)
    }

    #[inline(always)]
    pub(in crate::index) fn number(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Default)]
pub(in crate::index) struct PerLane<T>(Vec<T>);

impl<T: Default> PerLane<T> {
    /// The first id that has no value.
    pub(super) fn next_id(&self) -> LaneId {
        LaneId(self.0.len() as u32)
    }

    pub(in crate::index) fn set(&mut self, lane: LaneId, value: T) {
        *self.get_or_default(lane) = value;
    }

    pub(in crate::index) fn get_or_default(&mut self, lane: LaneId) -> &mut T {
        self.0.resize_with(self.0.len().max(lane.0 as usize + 1), T::default);
        &mut self[lane]
    }
}

impl<T> Index<LaneId> for PerLane<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, lane: LaneId) -> &T {
        &self.0[lane.0 as usize]
    }
}

impl<T> IndexMut<LaneId> for PerLane<T> {
    #[inline(always)]
    fn index_mut(&mut self, lane: LaneId) -> &mut T {
        &mut self.0[lane.0 as usize]
    }
}

/// Rows are numbered from 0 for as long as the lane lives, and the held ones are consecutive.
#[derive(Default)]
pub(super) struct Lane {
    /// The oldest held row. Where observations are shared, that is the one before `oldest_step`.
    pub(super) oldest_row: u64,
    /// The row of the oldest held step, or `end` if there is none.
    pub(super) oldest_step: u64,
    pub(super) end: u64,
    pub(super) steps: usize,
    /// Counts up with each step. Only its differences mean anything.
    pub(super) steps_added: u64,
    /// The writer's number, which is never used again.
    pub(super) writer: u64,
    pub(super) is_open: bool,
    /// Copies of the first and the last of `pages`, which adding and evicting need.
    pub(super) oldest_page: u32,
    pub(super) newest_page: u32,
    /// The newest page's list of locations, once an add has seen that it has one.
    pub(super) newest_list: Option<Handle>,
    /// So many of the oldest steps each take just the oldest row with them, which is in `oldest_chunk`, and
    /// leave a step in the same page. It may be an underestimate.
    pub(super) plain_steps: u32,
    pub(super) oldest_chunk: u32,
    /// The pages from the one that holds `oldest_row` on.
    pub(super) pages: VecDeque<u32>,
}

impl Lane {
    /// The place among `pages` of the one that holds `row`.
    #[inline(always)]
    fn place_of_page_with(&self, row: u64) -> usize {
        (row / PAGE_ROWS - self.oldest_row / PAGE_ROWS) as usize
    }

    #[inline(always)]
    pub(super) fn slot(&self, row: u64) -> Slot {
        let page = match self.place_of_page_with(row) {
            0 => self.oldest_page,
            place if place + 1 == self.pages.len() => self.newest_page,
            place => self.pages[place],
        };
        Slot::new(page, row)
    }

    /// Asks for what [`Self::slot`] reads for `row` and its neighbours.
    #[inline(always)]
    pub(super) fn prefetch_slot(&self, row: u64) {
        self.pages.get(self.place_of_page_with(row)).inspect(|&page| prefetch(page));
    }

    #[inline(always)]
    pub(super) fn oldest_slot(&self) -> Slot {
        Slot::new(self.oldest_page, self.oldest_row)
    }

    #[inline(always)]
    pub(super) fn newest_slot(&self) -> Slot {
        Slot::new(self.newest_page, self.end - 1)
    }

    pub(super) fn push_page(&mut self, page: u32) {
        self.pages.push_back(page);
        (self.oldest_page, self.newest_page) = (self.pages[0], page);
        self.newest_list = None;
    }

    pub(super) fn pop_page(&mut self) -> Option<u32> {
        self.oldest_page = self.pages.get(1).copied().unwrap_or_default();
        self.pages.pop_front()
    }
}
