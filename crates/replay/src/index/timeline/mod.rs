//! Each writer's steps in order, the episodes among them, and where their rows are stored.
//!
//! A writer's steps are a *lane* of numbered rows, which grows at its end and only ever loses its oldest.
//! A step's row is the [index](crate::StepId::index) in its id.
//!
//! Where observations are shared, a row holds `next/obs`, and `obs` is read from the row before. So each
//! episode starts with a *reset row*, which holds its first observation and is no step:
//!
//! ```text
//! row        0      1      2      3      4      5
//! is         reset  step   step   reset  step   step
//! next/obs   a0     a1     a2     b0     b1     b2
//! ```
//!
//! The rest of the index does not know of those rows. It asks this module about steps.

mod lane;
mod lane_ids;
mod newest;
mod oldest;
mod pages;
mod positions;
mod saved;
mod span;
mod views;

use std::collections::BTreeMap;
use std::ops::Range;

use lane::{Lane, NewestEnd, OldestEnd};
use lane_ids::LaneIds;
pub(super) use lane_ids::PerLane;
pub(crate) use lane_ids::{LaneId, LaneRange};
use oldest::ReleasedRows;
use pages::Pages;
pub(super) use saved::require_sound;
pub(crate) use span::Span;

use crate::id::{Location, PAGE_ROWS, Slot};
use crate::mem::{Bits, SlabSizes};

#[derive(Default)]
pub(crate) struct Timeline {
    /// How many reset rows an episode has: 1 if observations are shared, and otherwise 0.
    reset_rows: u64,
    lane_ids: LaneIds,
    lanes: PerLane<Lane>,
    /// Each lane's writer, whose number is never used again.
    writers: PerLane<u64>,
    newest: PerLane<NewestEnd>,
    oldest: PerLane<OldestEnd>,
    /// The lane of each writer that is open or has steps.
    lane_of_writer: BTreeMap<u64, LaneId>,
    writers_made: u64,
    open_lane_count: usize,
    steps: usize,
    pages: Pages,
    /// The first row of each episode.
    episode_starts: Bits,
    /// The steps after which an episode ended although their flags do not say so.
    cut_offs: Bits,
    released_rows: ReleasedRows,
}

impl Timeline {
    pub(super) fn new(slab_sizes: SlabSizes) -> Self {
        Self { pages: Pages::new(slab_sizes), ..Self::default() }
    }

    pub(super) fn share_observations(&mut self) {
        self.reset_rows = 1;
    }

    /// The steps held.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.steps
    }

    pub(crate) fn open_lane_count(&self) -> usize {
        self.open_lane_count
    }

    pub(super) fn writers_made(&self) -> u64 {
        self.writers_made
    }

    /// The pages, in use or not. Every slot is in one of them.
    #[inline(always)]
    pub(super) fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// The lanes that are open or have steps, in the order of their writers.
    pub(crate) fn lanes(&self) -> impl ExactSizeIterator<Item = LaneId> {
        self.lane_of_writer.values().copied()
    }

    #[inline]
    pub(crate) fn lane_of(&self, writer: u64) -> Option<LaneId> {
        self.lane_of_writer.get(&writer).copied()
    }

    #[inline(always)]
    pub(crate) fn writer_of(&self, lane: LaneId) -> u64 {
        self.writers[lane]
    }

    #[inline(always)]
    pub(crate) fn is_open(&self, lane: LaneId) -> bool {
        self.lanes[lane].is_open
    }

    #[inline(always)]
    pub(crate) fn steps_in(&self, lane: LaneId) -> usize {
        let rows = self.rows(lane);
        (rows.end - rows.start - self.lanes[lane].reset_rows_held) as usize
    }

    /// The rows from the lane's oldest step to its newest.
    #[inline(always)]
    pub(crate) fn rows(&self, lane: LaneId) -> Range<u64> {
        self.oldest[lane].step..self.newest[lane].end
    }

    /// The rows that the lane needs the store to keep.
    #[inline(always)]
    pub(crate) fn held_rows(&self, lane: LaneId) -> Range<u64> {
        self.oldest[lane].step.saturating_sub(self.reset_rows)..self.newest[lane].end
    }

    #[inline(always)]
    pub(crate) fn slot(&self, lane: LaneId, row: u64) -> Slot {
        self.lanes[lane].slot(row)
    }

    /// The lane and the row of a slot that is in use.
    #[inline(always)]
    pub(crate) fn lane_and_row(&self, slot: Slot) -> (LaneId, u64) {
        self.pages.lane_and_row(slot)
    }

    #[inline(always)]
    pub(crate) fn location(&self, slot: Slot) -> Location {
        self.pages.location(slot)
    }

    /// The slot of the lane's `row`, if that is a step and is held.
    #[inline(always)]
    pub(crate) fn slot_of_step(&self, lane: LaneId, row: u64) -> Option<Slot> {
        let slot = self.rows(lane).contains(&row).then(|| self.slot(lane, row))?;
        (!self.is_reset_row(slot)).then_some(slot)
    }

    #[inline(always)]
    fn is_reset_row(&self, slot: Slot) -> bool {
        self.reset_rows == 1 && self.episode_starts.get(slot)
    }

    /// The row of the step after the one at `row`, which is not the lane's newest.
    #[inline(always)]
    pub(super) fn next_step(&self, lane: LaneId, row: u64) -> u64 {
        row + 1 + u64::from(self.is_reset_row(self.slot(lane, row + 1)))
    }

    /// The row of the lane's step after its `visited` one, or at first of its oldest. That is then the visited one.
    #[inline]
    pub(super) fn visit_next_step(&self, lane: LaneId, visited: &mut PerLane<Option<u64>>) -> u64 {
        let visited = visited.get_or_default(lane);
        *visited.insert(visited.map_or(self.oldest[lane].step, |row| self.next_step(lane, row)))
    }

    /// How many held steps of its episode come before the one at `row`, up to `most`.
    #[inline]
    pub(crate) fn steps_before(&self, lane: LaneId, row: u64, most: u64) -> u64 {
        let bound = row.saturating_sub(most).max(self.oldest[lane].step);
        let start = self.find_last(lane, bound..row + 1, |page| self.episode_starts.word(page));
        row - start.map_or(bound, |start| start + self.reset_rows)
    }

    /// How many steps there are from the one at `row` to the end of its episode so far, up to `most`.
    #[inline]
    pub(crate) fn steps_from(&self, lane: LaneId, row: u64, most: u64) -> u64 {
        let bound = (row + most).min(self.newest[lane].end);
        let next_start =
            self.find_first(lane, row + 1..bound, |page| self.episode_starts.word(page));
        next_start.unwrap_or(bound) - row
    }

    /// The rows of up to `count` steps from the one at `row` on, in as few ranges as there can be.
    #[inline]
    pub(crate) fn step_ranges(
        &self,
        lane: LaneId,
        mut row: u64,
        mut count: u64,
    ) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let rest = self.newest[lane].end.saturating_sub(row).min(count);
            let len = if self.reset_rows == 0 || rest == 0 {
                rest
            } else {
                self.steps_from(lane, row, rest)
            };
            let steps = row..row + len;
            (row, count) = (steps.end + self.reset_rows, count - len);
            (len > 0).then_some(steps)
        })
    }

    /// The first of the lane's `rows` whose bit is set in `word(page)`.
    #[inline]
    pub(super) fn find_first(
        &self,
        lane: LaneId,
        rows: Range<u64>,
        word: impl Fn(usize) -> u64,
    ) -> Option<u64> {
        let mut row = rows.start;
        while row < rows.end {
            let bits = word(self.slot(lane, row).page()) >> (row % PAGE_ROWS);
            if bits != 0 {
                return Some(row + u64::from(bits.trailing_zeros())).filter(|&row| row < rows.end);
            }
            row = (row / PAGE_ROWS + 1) * PAGE_ROWS;
        }
        None
    }

    /// The last of the lane's `rows` whose bit is set in `word(page)`.
    #[inline]
    pub(super) fn find_last(
        &self,
        lane: LaneId,
        rows: Range<u64>,
        word: impl Fn(usize) -> u64,
    ) -> Option<u64> {
        let mut end = rows.end;
        while end > rows.start {
            let row = end - 1;
            let bits = word(self.slot(lane, row).page()) << (PAGE_ROWS - 1 - row % PAGE_ROWS);
            if bits != 0 {
                return Some(row - u64::from(bits.leading_zeros()))
                    .filter(|&row| row >= rows.start);
            }
            end = row / PAGE_ROWS * PAGE_ROWS;
        }
        None
    }

    /// Opens a lane for each of `count` new writers.
    pub(super) fn open_lanes(&mut self, count: usize) -> LaneRange {
        let lanes = self.lane_ids.take(count);
        for lane in lanes.iter() {
            self.insert_lane(lane, self.writers_made, true, 0..0);
            self.writers_made += 1;
        }
        lanes
    }

    fn insert_lane(&mut self, lane: LaneId, writer: u64, is_open: bool, rows: Range<u64>) {
        self.lane_of_writer.insert(writer, lane);
        self.open_lane_count += usize::from(is_open);
        self.oldest.set(lane, OldestEnd { step: rows.start, ..OldestEnd::default() });
        self.newest.set(lane, NewestEnd { end: rows.end, ..NewestEnd::default() });
        let pages_freed = self.held_rows(lane).start / PAGE_ROWS;
        self.lanes.set(lane, Lane { is_open, pages_freed, ..Lane::default() });
        self.writers.set(lane, writer);
    }

    pub(super) fn close_lane(&mut self, lane: LaneId) {
        self.lanes[lane].is_open = false;
        self.open_lane_count -= 1;
    }

    /// Frees all that is left of a lane, if it is closed and has no steps. Returns whether it did.
    pub(super) fn forget_lane_if_empty(&mut self, lane: LaneId) -> bool {
        let (is_open, writer) = (self.is_open(lane), self.writer_of(lane));
        if is_open || !self.rows(lane).is_empty() || self.lane_of_writer.remove(&writer).is_none() {
            return false;
        }
        self.held_rows(lane).for_each(|row| self.release_row(lane, row));
        self.free_oldest_page(lane);
        (self.lanes[lane], self.oldest[lane], self.newest[lane]) = Default::default();
        self.lane_ids.give_back(lane);
        true
    }
}
