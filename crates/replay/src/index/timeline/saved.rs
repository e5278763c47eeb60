//! The timeline as a checkpoint holds it, and back. Only what cannot be derived is saved.

use std::ops::Range;

use super::{LaneId, LaneRange, Timeline};
use crate::error::{Error, Result};
use crate::format::{self, TableName, Tables};
use crate::id::{Location, PAGE_ROWS, Slot};
use crate::mem::{Bits, Frozen, Table};

/// Fails unless what a checkpoint says of the index `holds`.
pub(in crate::index) fn require_sound(holds: bool) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::damaged("the replay's index does not agree with itself"))
    }
}

impl Timeline {
    /// Every lane id, with what the timeline knows of it.
    pub(in crate::index) fn saved_lanes(&self) -> impl Iterator<Item = (LaneId, format::Lane)> {
        self.lane_ids.all().iter().map(|id| {
            let (is_open, writer) = (self.is_open(id), self.writer_of(id));
            let Range { start: head, end } = self.rows(id);
            let first_page = self.oldest[id].page.into();
            let mut saved =
                format::Lane { writer, head, end, first_page, ..format::Lane::default() };
            saved.set(format::Lane::IN_USE, is_open || head < end);
            saved.set(format::Lane::OPEN, is_open);
            (id, saved)
        })
    }

    pub(in crate::index) fn freeze(&mut self) -> [(TableName, Frozen); 4] {
        let [next_pages, unused_pages] = self.pages.freeze();
        [
            (TableName::NextPages, next_pages),
            (TableName::UnusedPages, unused_pages),
            (TableName::EpisodeStarts, self.episode_starts.freeze()),
            (TableName::CutOffs, self.cut_offs.freeze()),
        ]
    }

    /// Fills an empty timeline. Returns each lane's id, its number in the checkpoint, and its record.
    pub(in crate::index) fn restore(
        &mut self,
        writers_made: u64,
        tables: &Tables,
    ) -> Result<Vec<(LaneId, usize, format::Lane)>> {
        self.writers_made = writers_made;
        self.episode_starts = tables.records(TableName::EpisodeStarts).collect();
        self.cut_offs = tables.records(TableName::CutOffs).collect();
        let unused = Table::from_iter(tables.records(TableName::UnusedPages));
        let next = Table::from_iter(tables.records(TableName::NextPages));

        // Each page is to be met once: in one lane, or among the unused ones.
        let mut is_met = vec![false; next.len()];
        let mut meet = |page: u32| {
            require_sound(
                is_met.get_mut(page as usize).is_some_and(|met| !std::mem::replace(met, true)),
            )
        };
        unused.iter().try_for_each(&mut meet)?;
        self.pages.restore(next, unused);
        let mut lanes = Vec::new();
        for (number, record) in tables.lanes() {
            lanes.push((self.restore_lane(&record, &mut meet)?, number, record));
        }
        require_sound(is_met.into_iter().all(|is_met| is_met))?;
        require_sound(
            self.marks_only_rows(&self.episode_starts) && self.marks_only_rows(&self.cut_offs),
        )?;

        for &(id, _, format::Lane { head, end, .. }) in &lanes {
            require_sound(self.reset_rows == 0 || self.has_a_step_after_each_reset_row(id))?;
            let steps: usize = self.step_ranges(id, head, end - head).map(Range::count).sum();
            self.lanes[id].reset_rows_held = end - head - steps as u64;
            self.steps += steps;
        }
        Ok(lanes)
    }

    fn restore_lane(
        &mut self,
        saved: &format::Lane,
        mut meet_page: impl FnMut(u32) -> Result<()>,
    ) -> Result<LaneId> {
        let format::Lane { writer, head, end, first_page, .. } = *saved;
        let id = self.lane_ids.take(1).first();
        self.insert_lane(id, writer, saved.has(format::Lane::OPEN), head..end);
        let (lane, mut page) = (&mut self.lanes[id], u32::try_from(first_page).unwrap_or(u32::MAX));
        for first_row in (lane.pages_freed * PAGE_ROWS..end).step_by(PAGE_ROWS as usize) {
            meet_page(page)?;
            self.pages.assign(page, id, first_row, first_row - lane.reset_rows_added);
            let episodes = self.episode_starts.word(page as usize).count_ones();
            lane.reset_rows_added += self.reset_rows * u64::from(episodes);
            lane.pages.back().inspect(|&&previous| self.pages.link(previous, page));
            lane.pages.push_back(page);
            self.newest[id].page = page;
            page = self.pages.next(page);
        }
        self.oldest[id].page = first_page as u32;
        Ok(id)
    }

    fn has_a_step_after_each_reset_row(&self, lane: LaneId) -> bool {
        let (rows, is_step) = (self.rows(lane), |row| self.slot_of_step(lane, row).is_some());
        let mut episodes = self.step_ranges(lane, rows.start, rows.end);
        rows.is_empty() || (is_step(rows.end - 1) && episodes.all(|steps| is_step(steps.start)))
    }

    /// Whether every one of `bits` is that of a row that a lane has or has had.
    fn marks_only_rows(&self, bits: &Bits) -> bool {
        self.marks_only(bits, |lane| 0..self.newest[lane].end)
    }

    /// Whether every one of `bits` is that of a held step.
    pub(in crate::index) fn marks_only_steps(&self, bits: &Bits) -> bool {
        let marks_reset_row =
            |(page, word)| word & (self.reset_rows * self.episode_starts.word(page)) != 0;
        self.marks_only(bits, |lane| self.rows(lane))
            && !bits.words().enumerate().any(marks_reset_row)
    }

    fn marks_only(&self, bits: &Bits, rows_of: impl Fn(LaneId) -> Range<u64>) -> bool {
        let marked_in_lane = |lane| {
            let rows = rows_of(lane);
            let marked_in_page = |&page: &u32| {
                let first_row = self.lane_and_row(Slot::new(page, 0)).1;
                let from = |row: u64| {
                    u64::MAX.unbounded_shl(row.saturating_sub(first_row).min(PAGE_ROWS) as u32)
                };
                u64::from(
                    (bits.word(page as usize) & from(rows.start) & !from(rows.end)).count_ones(),
                )
            };
            self.lanes[lane].pages.iter().map(marked_in_page).sum::<u64>()
        };
        let marked: u64 = bits.words().map(|word| u64::from(word.count_ones())).sum();
        self.lanes().map(marked_in_lane).sum::<u64>() == marked
    }

    /// How many bits are set in `word(page)` over the lane's pages.
    pub(in crate::index) fn count_marked(
        &self,
        lane: LaneId,
        word: impl Fn(usize) -> u64,
    ) -> usize {
        self.lanes[lane].pages.iter().map(|&page| word(page as usize).count_ones() as usize).sum()
    }

    /// The restored lanes of `count` writers from `first` on, if all are open.
    pub(crate) fn open_lanes_of(&self, first: u64, count: usize) -> Option<LaneRange> {
        let is_open = |writer| self.lane_of(writer).is_some_and(|lane| self.is_open(lane));
        // A restore gives out ids in the order of the writers.
        let lanes = LaneRange::new(self.lane_of(first)?, count);
        (first..).take(count).all(is_open).then_some(lanes)
    }

    /// Says where a held row of a restored lane is. A lane's rows come newest first.
    pub(in crate::index) fn restore_location(
        &mut self,
        lane: LaneId,
        row: u64,
        location: Location,
    ) {
        let slot = self.slot(lane, row);
        if (row + 1).is_multiple_of(PAGE_ROWS) || row + 1 == self.newest[lane].end {
            self.pages.set_newest_location(slot, location);
        }
        self.pages.set_location(slot, location, slot.place_in_page()..PAGE_ROWS as u32);
    }

    /// Numbers the pages that are in use from 0, lane by lane, and returns their former numbers in that order.
    pub(in crate::index) fn renumber_pages(&mut self) -> Vec<u32> {
        let mut pages = Vec::new();
        for &id in self.lane_of_writer.values() {
            for page in &mut self.lanes[id].pages {
                pages.push(std::mem::replace(page, pages.len() as u32));
                self.newest[id].page = *page;
            }
            self.newest[id].list = None;
            self.oldest[id].page = self.lanes[id].pages.front().copied().unwrap_or_default();
        }
        self.pages.renumber(&pages);
        self.episode_starts = self.episode_starts.of_pages(&pages);
        self.cut_offs = self.cut_offs.of_pages(&pages);
        pages
    }
}
