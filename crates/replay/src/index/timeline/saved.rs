//! The timeline as a checkpoint holds it, and back. Only what cannot be derived is saved.

use std::ops::Range;

use super::pages::Pages;
use super::{Lane, LaneId, Timeline};
use crate::error::{Error, Result};
use crate::format;
use crate::id::{Location, PAGE_ROWS};

/// Fails unless what a checkpoint says of the index `holds`.
pub(in crate::index) fn require_sound(holds: bool) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::damaged("the replay's index does not agree with itself"))
    }
}

/// A page in use, with its words of episode starts and of cut-offs.
pub(in crate::index) type SavedPage = (u32, u64, u64);

impl Timeline {
    pub(in crate::index) fn saved_lane(&self, lane: LaneId) -> format::Lane {
        let Lane { writer, is_open, oldest_step, end, .. } = self.lanes[lane];
        format::Lane { writer, open: is_open, head: oldest_step, end, ..format::Lane::default() }
    }

    /// The pages in use, lane by lane.
    pub(in crate::index) fn saved_pages(&self) -> impl Iterator<Item = SavedPage> {
        self.lanes().flat_map(|lane| &self.lanes[lane].pages).map(|&page| {
            (page, self.episode_starts.word(page as usize), self.cut_offs.word(page as usize))
        })
    }

    pub(in crate::index) fn unused_pages(&self) -> &[u32] {
        self.pages.unused()
    }

    /// Fills an empty timeline. Its lanes are numbered as `saved` lists them.
    pub(in crate::index) fn restore(
        &mut self,
        saved: &format::Metadata,
        pages: &[SavedPage],
        unused_pages: Vec<u32>,
    ) -> Result<()> {
        let mut numbers =
            Vec::from_iter(pages.iter().map(|page| page.0).chain(unused_pages.clone()));
        numbers.sort_unstable();
        require_sound(numbers.iter().copied().eq(0..numbers.len() as u32))?;
        self.pages = Pages::restore(numbers.len(), unused_pages);
        self.writers_made = saved.writers_made;

        let mut pages = pages.iter();
        for &format::Lane { writer, open, head, end, .. } in &saved.lanes {
            let oldest_row = head.saturating_sub(self.reset_rows);
            let lane = Lane {
                writer,
                is_open: open,
                oldest_row,
                oldest_step: head,
                end,
                ..Lane::default()
            };
            let id = self.insert_lane(lane);
            for first_row in (oldest_row / PAGE_ROWS * PAGE_ROWS..end).step_by(PAGE_ROWS as usize) {
                let page = pages.next().ok_or_else(|| Error::damaged("a page is missing"))?;
                self.restore_page(id, first_row, *page)?;
            }
            require_sound(self.reset_rows == 0 || self.has_a_step_after_each_reset_row(id))?;
            let steps = self.step_ranges(id, head, end - head).map(|steps| steps.count()).sum();
            self.lanes[id].steps = steps;
            self.steps += steps;
        }
        require_sound(pages.next().is_none())
    }

    fn restore_page(&mut self, id: LaneId, first_row: u64, page: SavedPage) -> Result<()> {
        let ((number, starts, cut_offs), lane) = (page, &mut self.lanes[id]);
        let rows = (lane.end - first_row).min(PAGE_ROWS);
        require_sound((starts | cut_offs).unbounded_shr(rows as u32) == 0)?;
        self.pages.assign(number, id, first_row, lane.steps_added);
        self.episode_starts.set_word(number as usize, starts);
        self.cut_offs.set_word(number as usize, cut_offs);
        lane.steps_added += rows - self.reset_rows * u64::from(starts.count_ones());
        lane.push_page(number);
        Ok(())
    }

    fn has_a_step_after_each_reset_row(&self, lane: LaneId) -> bool {
        let (rows, is_step) = (self.rows(lane), |row| self.slot_of_step(lane, row).is_some());
        let mut episodes = self.step_ranges(lane, rows.start, rows.end);
        rows.is_empty() || (is_step(rows.end - 1) && episodes.all(|steps| is_step(steps.start)))
    }

    /// Whether every bit of `word(page)` is that of a held step, for each of the lane's pages.
    pub(in crate::index) fn marks_only_steps(
        &self,
        lane: LaneId,
        word: impl Fn(usize) -> u64,
    ) -> bool {
        let Lane { oldest_row, oldest_step, end, .. } = self.lanes[lane];
        let reset_rows = |page| word(page) & (self.reset_rows * self.episode_starts.word(page));
        self.find_first(lane, oldest_row / PAGE_ROWS * PAGE_ROWS..oldest_step, &word).is_none()
            && self.find_first(lane, end..end.next_multiple_of(PAGE_ROWS), &word).is_none()
            && self.find_first(lane, oldest_step..end, reset_rows).is_none()
    }

    /// Those of `rows` that the lane holds.
    pub(crate) fn held_among(&self, lane: LaneId, rows: Range<u64>) -> Range<u64> {
        rows.start.max(self.lanes[lane].oldest_row).min(rows.end)..rows.end
    }

    /// Says where a held row of a restored lane is. A lane's rows come in order.
    pub(in crate::index) fn restore_location(
        &mut self,
        lane: LaneId,
        row: u64,
        location: Location,
    ) {
        let slot = self.slot(lane, row);
        if slot.place_in_page() == 0 || row == self.lanes[lane].oldest_row {
            self.pages.set_first_location(slot, location);
        }
        self.pages.set_location(slot, location);
    }
}
