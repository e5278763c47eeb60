//! Dropping steps at the lanes' oldest ends.
//!
//! Most steps are [plain](OldestEnd::plain_end), and one short loop drops those of many lanes. The others follow one
//! by one: at the end of a page, a chunk or an episode. Each of those looks ahead for the lane's next plain steps.

use super::lane::OldestEnd;
use super::{LaneId, LaneRange, Timeline};
use crate::id::{ItemId, PAGE_ROWS, Slot};
use crate::index::Places;

impl Timeline {
    /// Drops the oldest step of each of `lanes`, and fills `slots` with theirs. Calls `forgotten` with each closed
    /// lane that this has emptied.
    #[inline(always)]
    pub(in crate::index) fn pop_steps(
        &mut self,
        lanes: LaneRange,
        slots: &mut [ItemId],
        mut forgotten: impl FnMut(LaneId),
    ) {
        self.steps -= lanes.len();
        let ends = self.oldest.slice_mut(lanes);
        let (mut released, mut other_places) = ((ends[0].chunk, 0), Places::default());
        for (place, (oldest, slot)) in ends.iter_mut().zip(&mut *slots).enumerate() {
            if oldest.step >= oldest.plain_end {
                other_places.insert(place);
                // All lanes leave a shared chunk at once, and then read where the next one ends.
                if oldest.step >= oldest.chunk_end && !oldest.chunk_end.is_multiple_of(PAGE_ROWS) {
                    self.pages.prefetch_locations_from(Slot::new(oldest.page, oldest.chunk_end));
                }
                continue;
            }
            *slot = Slot::new(oldest.page, oldest.step).into();
            oldest.step += 1;
            if oldest.chunk != released.0 {
                self.released_rows.add(std::mem::replace(&mut released, (oldest.chunk, 0)));
            }
            released.1 += 1;
        }
        self.released_rows.add(released);
        for place in other_places {
            slots[place] = self.pop_any_step(lanes.at(place), &mut forgotten).into();
        }
    }

    /// Drops the lane's oldest step, and returns its slot.
    #[inline(never)]
    fn pop_any_step(&mut self, lane: LaneId, forgotten: &mut dyn FnMut(LaneId)) -> Slot {
        let slot = self.slot_near_oldest(lane, self.oldest[lane].step);
        self.pass_oldest_row(lane);
        let next = self.oldest[lane].step;
        if next == self.newest[lane].end {
            if self.forget_lane_if_empty(lane) {
                forgotten(lane);
            }
            return slot;
        }
        let next_slot = self.slot_near_oldest(lane, next);
        if next_slot.place_in_page() == 0 {
            // Its chunks are looked up when the page before it is freed.
            self.pages.prefetch_locations_from(next_slot);
        }
        if self.is_reset_row(next_slot) {
            self.pass_oldest_row(lane);
            self.lanes[lane].reset_rows_held -= 1;
        }
        self.find_plain_steps(lane);
        slot
    }

    /// As [`Self::slot`], with no look at the lane's list of pages if `row` is in the oldest.
    #[inline(always)]
    fn slot_near_oldest(&self, lane: LaneId, row: u64) -> Slot {
        if row / PAGE_ROWS == self.held_rows(lane).start / PAGE_ROWS {
            Slot::new(self.oldest[lane].page, row)
        } else {
            self.slot(lane, row)
        }
    }

    /// Moves the lane's oldest step on by one row, and lets go of the row that this leaves unneeded.
    #[inline(always)]
    pub(super) fn pass_oldest_row(&mut self, lane: LaneId) {
        if let Some(row) = self.oldest[lane].step.checked_sub(self.reset_rows) {
            self.release_row(lane, row);
        }
        self.oldest[lane].step += 1;
    }

    /// Tells the store that the lane's oldest `row` is not needed, and frees its page if that has no other.
    #[inline(always)]
    pub(super) fn release_row(&mut self, lane: LaneId, row: u64) {
        self.find_chunk(lane, row);
        self.released_rows.add((self.oldest[lane].chunk, 1));
        if (row + 1).is_multiple_of(PAGE_ROWS) {
            self.free_oldest_page(lane);
        }
    }

    /// Sees to it that the lane's oldest `row` is before its `chunk_end`.
    #[inline(always)]
    fn find_chunk(&mut self, lane: LaneId, row: u64) {
        let oldest = &mut self.oldest[lane];
        if row >= oldest.chunk_end {
            let in_page = (PAGE_ROWS - row % PAGE_ROWS).min(self.newest[lane].end - row);
            let (chunk, rows) = self.pages.rows_in_one_chunk(Slot::new(oldest.page, row), in_page);
            (oldest.chunk, oldest.chunk_end) = (chunk, row + rows);
        }
    }

    /// Looks ahead from the oldest step of a lane that has one.
    #[inline(always)]
    fn find_plain_steps(&mut self, lane: LaneId) {
        let (rows, reset_rows) = (self.held_rows(lane), self.reset_rows);
        self.find_chunk(lane, rows.start);
        let OldestEnd { step, page, chunk_end, .. } = self.oldest[lane];
        let page_start = rows.start / PAGE_ROWS * PAGE_ROWS;
        let resets_after = (self.episode_starts.word(page as usize) * reset_rows)
            .unbounded_shr((step + 1 - page_start) as u32);
        let last_of_episode = step + u64::from(resets_after.trailing_zeros());
        let last_in_page = (page_start + PAGE_ROWS).min(rows.end) - 1;
        self.oldest[lane].plain_end = last_of_episode.min(last_in_page).min(chunk_end + reset_rows);
    }

    /// Frees the lane's oldest page, if it has any.
    #[inline(never)]
    pub(super) fn free_oldest_page(&mut self, lane: LaneId) {
        let Some(page) = self.lanes[lane].pop_page() else { return };
        self.oldest[lane].page = self.lanes[lane].pages.front().copied().unwrap_or_default();
        self.episode_starts.clear_page(page as usize);
        self.cut_offs.clear_page(page as usize);
        self.pages.free(page);
    }

    #[inline(always)]
    pub(in crate::index) fn take_released_rows(&mut self, mut release: impl FnMut(u32, usize)) {
        while let Some((chunk, count)) = self.released_rows.0.pop() {
            release(chunk, count);
        }
    }
}

/// Chunks, each with how many of its rows are no longer needed.
#[derive(Default)]
pub(super) struct ReleasedRows(Vec<(u32, usize)>);

impl ReleasedRows {
    #[inline(always)]
    fn add(&mut self, (chunk, rows): (u32, usize)) {
        match self.0.last_mut() {
            Some((last, count)) if *last == chunk => *count += rows,
            _ if rows > 0 => self.0.push((chunk, rows)),
            _ => {}
        }
    }
}
