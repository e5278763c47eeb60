//! The index as a checkpoint holds it, and back.
//!
//! Only what cannot be derived is saved. A restore takes up the timeline, and then goes through the held
//! steps in the order of their arrival. Where the items are the saved ones it counts those again, and
//! where the settings make others it makes them as adding would have.

use std::ops::Range;

use super::timeline::{PerLane, require_sound};
use super::{Index, LaneId};
use crate::config::Capacity;
use crate::error::{Error, Result};
use crate::format::{self, OrderOf};
use crate::id::Location;
use crate::mem::{Bits, words};
use crate::select::LiveItems;

impl Index {
    /// Describes itself in `saved`, and returns its large tables.
    pub(crate) fn freeze(&mut self, saved: &mut format::Metadata) -> Result<format::IndexBlobs> {
        let selector = self.items.selector().save();
        let selector = selector.map_err(|error| Error::callback("the selector", error))?;
        saved.selector = self.items.selector().name().to_owned();
        saved.order_of = self.eviction.order_of();
        (saved.items_inserted, saved.writers_made) =
            (self.items.inserted(), self.timeline.writers_made());
        (saved.online, saved.finished) = (self.online.saved(), self.episodes.saved_finished());
        saved.lanes = self.timeline.lanes().map(|lane| self.saved_lane(lane)).collect();

        let mut numbers = PerLane::default();
        (0..)
            .zip(self.timeline.lanes())
            .for_each(|(number, lane)| numbers.set(lane, LaneId::from_number(number)));
        Ok(format::IndexBlobs {
            pages: self.saved_pages(),
            order: words::encode(self.eviction.arrivals().saved(|lane| numbers[lane])),
            masses: words::encode(self.masses.iter().flat_map(|masses| masses.saved())),
            selector,
        })
    }

    fn saved_lane(&self, lane: LaneId) -> format::Lane {
        let mut saved = self.timeline.saved_lane(lane);
        saved.quota = self.eviction.quota_of(lane);
        saved.progress.windows = self.online.windows_of(lane);
        self.next_windows.save_lane(lane, &mut saved.progress);
        self.episodes.save_lane(lane, &mut saved.progress);
        saved
    }

    fn saved_pages(&self) -> Vec<u8> {
        let (live, unused) = (self.items.live(), self.timeline.unused_pages());
        let in_use = self.timeline.saved_pages().flat_map(|(number, starts, cut_offs)| {
            let page = number as usize;
            [number.into(), starts, cut_offs, self.items.anchors_in(page), live.bits().word(page)]
        });
        let counts =
            [self.timeline.page_count() - unused.len(), unused.len()].map(|count| count as u64);
        let lists = unused.iter().chain(live.occupied_pages()).map(|&page| u64::from(page));
        words::encode(counts.into_iter().chain(in_use).chain(lists))
    }

    /// Fills an empty index. Lanes are numbered as `saved` lists them.
    ///
    /// `arrivals` lists all their rows in about the order in which they were added, which has to serve
    /// where the saved order counted something else.
    pub(crate) fn restore(
        &mut self,
        saved: &format::Metadata,
        blobs: &format::IndexBlobs,
        arrivals: &[(LaneId, Range<u64>)],
    ) -> Result<()> {
        let has_saved_items = self.windowing.anchors_like(saved.windowing);
        self.restore_pages(saved, &blobs.pages, has_saved_items)?;
        if let Some(masses) = &mut self.masses {
            masses.restore(&self.timeline, saved.step_priorities, words::decode(&blobs.masses))?;
        }
        let lanes = Vec::from_iter(self.timeline.lanes().zip(&saved.lanes));
        for &(lane, saved) in &lanes {
            self.restore_lane(lane, saved, has_saved_items)?;
        }
        for (lane, rows) in arrivals {
            rows.clone().for_each(|row| self.revisit(*lane, row, has_saved_items));
        }
        for &(lane, saved) in &lanes {
            self.online.restore_lane(lane, saved.progress.windows);
        }
        let keeps_queue = has_saved_items && self.windowing.is_online();
        self.online.restore(if keeps_queue { &saved.online } else { &[] });
        self.items.restore_inserted(saved.items_inserted);
        self.episodes.restore_finished(&saved.finished);

        let order_of = self.eviction.order_of();
        if order_of == saved.order_of && (has_saved_items || order_of == OrderOf::Steps) {
            let entries = |&(lane, _): &(LaneId, _)| match order_of {
                OrderOf::Steps => self.timeline.steps_in(lane),
                OrderOf::Items => self.items.count_in(lane),
                OrderOf::Nothing => 0,
            };
            let entries = lanes.iter().map(entries).collect();
            require_sound(self.eviction.arrivals().restore(words::decode(&blobs.order), entries))?;
        }
        let step_priorities = self.masses.as_ref().map(|masses| masses.options().saved());
        let selector = self.items.selector();
        if has_saved_items
            && selector.name() == saved.selector
            && step_priorities == saved.step_priorities
        {
            selector
                .load(&blobs.selector)
                .map_err(|error| Error::callback("the selector", error))?;
        }
        Ok(())
    }

    fn restore_pages(
        &mut self,
        saved: &format::Metadata,
        blob: &[u8],
        has_saved_items: bool,
    ) -> Result<()> {
        let words = Vec::from_iter(words::decode(blob));
        let split = || {
            let (&[in_use, unused], rest) = words.split_first_chunk()?;
            let (in_use, rest) =
                rest.split_at_checked(usize::try_from(in_use).ok()?.checked_mul(5)?)?;
            Some((in_use.as_chunks::<5>().0, rest.split_at_checked(unused.try_into().ok()?)?))
        };
        let (in_use, (unused, occupied)) =
            split().ok_or_else(|| Error::damaged("the replay's pages are cut short"))?;
        let number = |&word: &u64| u32::try_from(word).unwrap_or(u32::MAX);
        let pages = Vec::from_iter(in_use.iter().map(|page| (number(&page[0]), page[1], page[2])));
        self.timeline.restore(saved, &pages, unused.iter().map(number).collect())?;
        if has_saved_items {
            let (mut live, mut consumed) = (Bits::default(), Bits::default());
            for &[page, _, _, anchors, live_anchors] in in_use {
                require_sound(live_anchors & !anchors == 0)?;
                live.set_word(page as usize, live_anchors);
                consumed.set_word(page as usize, anchors & !live_anchors);
            }
            let live = LiveItems::restore(live, occupied.iter().map(number).collect());
            require_sound(live.is_some())?;
            self.items.restore(live.unwrap_or_default(), consumed);
        }
        Ok(())
    }

    fn restore_lane(
        &mut self,
        lane: LaneId,
        saved: &format::Lane,
        has_saved_items: bool,
    ) -> Result<()> {
        self.episodes.restore_lane(lane, &saved.progress);
        self.next_windows.open_lane(lane);
        self.items.open_lane(lane);
        self.online.open_lane(lane);
        // A quota's open lane is its newest, and so comes last.
        self.eviction.open_lane(lane, Some(saved.quota));
        if !saved.open {
            self.eviction.close_lane(lane);
        }
        let (timeline, anchors) = (&self.timeline, |page| self.items.anchors_in(page));
        require_sound(timeline.marks_only_steps(lane, anchors))?;
        let newest = timeline.find_last(lane, timeline.rows(lane), anchors);
        require_sound(
            !has_saved_items
                || self.next_windows.restore_lane(timeline, lane, &saved.progress, newest),
        )
    }

    /// Counts a restored step, and with it its saved item or the new ones that it completes.
    fn revisit(&mut self, lane: LaneId, row: u64, has_saved_items: bool) {
        let Some(slot) = self.timeline.slot_of_step(lane, row) else { return };
        self.eviction.add_step(lane);
        if has_saved_items {
            if self.items.anchors_in(slot.page()) & slot.bit() != 0 {
                self.items.count_restored(lane, slot, self.priority_from_steps(lane, row));
                self.eviction.add_item(lane);
            }
            return;
        }
        if let Some(anchor) = self.next_windows.count_step(&self.timeline, lane, row) {
            self.insert_item(lane, anchor, None);
        }
        let goes_on = row + 1 == self.timeline.rows(lane).end && self.episodes.is_in_episode(lane);
        let ends_episode = self.timeline.steps_from(lane, row, 2) == 1 && !goes_on;
        if let Some(anchor) = ends_episode.then(|| self.next_windows.end_episode(lane)).flatten() {
            self.insert_item(lane, anchor, None);
        }
    }

    /// Says where a held row of a restored lane is. A lane's rows come in order.
    pub(crate) fn restore_location(&mut self, lane: LaneId, row: u64, location: Location) {
        self.timeline.restore_location(lane, row, location);
    }

    /// Applies the capacity, which may be a new one, to what was restored.
    pub(crate) fn fit_capacity(&mut self) {
        let lanes = Vec::from_iter(self.timeline.lanes());
        lanes.iter().for_each(|&lane| self.enforce_capacity(lane));
        if matches!(self.eviction.capacity(), Capacity::Items(_)) {
            // Only closed lanes, so that a resumed one is exactly as it was saved.
            for lane in lanes {
                if !self.timeline.is_open(lane) {
                    self.drop_unneeded_steps(lane);
                }
            }
        }
    }

    /// The lane that a restore gives to the saved one at `place`.
    pub(crate) fn restored_lane(place: usize) -> LaneId {
        LaneId::from_number(place as u32)
    }
}
