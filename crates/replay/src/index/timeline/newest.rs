//! Adding steps at the lanes' newest ends.
//!
//! One short loop serves the lanes whose page has room and a list of locations. The others follow one by one.

use super::lane::NewestEnd;
use super::{LaneId, LaneRange, Timeline};
use crate::id::{ItemId, Location, PAGE_ROWS, Slot};
use crate::index::Places;

impl Timeline {
    /// Adds a step to each of `lanes`, and fills `slots` with theirs. Those among `starts` start an episode.
    #[inline(always)]
    pub(in crate::index) fn push_steps(
        &mut self,
        lanes: LaneRange,
        locations: &[Location],
        starts: Places,
        slots: &mut [ItemId],
    ) {
        if self.reset_rows == 1 {
            for place in starts {
                let location = locations[place];
                self.push_reset_row(
                    lanes.at(place),
                    Location { row: location.row - 1, ..location },
                );
            }
        }
        let (mut other_places, lists) = (Places::default(), self.pages.lists_mut());
        let steps = self.newest.slice_mut(lanes).iter_mut().zip(&mut *slots).zip(locations);
        for (place, ((newest, slot), &location)) in steps.enumerate() {
            let own = Slot::new(newest.page, newest.end);
            match newest.list {
                Some(list) if own.place_in_page() > 0 => {
                    lists.get_mut(list)[own.place_in_page() as usize] = location;
                    newest.end += 1;
                    *slot = own.into();
                }
                _ => other_places.insert(place),
            }
        }
        for place in other_places {
            slots[place] = self.push_any_row(lanes.at(place), locations[place]).into();
        }
        if self.reset_rows == 0 {
            starts.for_each(|place| _ = self.episode_starts.set(slots[place].into()));
        }
        self.steps += lanes.len();
    }

    #[inline(always)]
    fn push_any_row(&mut self, lane: LaneId, location: Location) -> Slot {
        if self.newest[lane].end.is_multiple_of(PAGE_ROWS) {
            self.start_page(lane, location);
        }
        let newest = &mut self.newest[lane];
        let slot = Slot::new(newest.page, newest.end);
        newest.end += 1;
        newest.list = self.pages.set_location(slot, location, 0..slot.place_in_page());
        slot
    }

    /// Gives the lane a page for its next row, which is at `location`.
    #[inline(never)]
    fn start_page(&mut self, id: LaneId, location: Location) {
        let (lane, NewestEnd { end, page: previous, .. }) = (&mut self.lanes[id], &self.newest[id]);
        let page = self.pages.allocate(id, *end, end - lane.reset_rows_added, location);
        if lane.pages.is_empty() {
            self.oldest[id].page = page;
        } else {
            self.pages.link(*previous, page);
        }
        lane.pages.push_back(page);
        self.newest[id].page = page;
    }

    #[inline(never)]
    fn push_reset_row(&mut self, lane: LaneId, location: Location) {
        let had_steps = !self.rows(lane).is_empty();
        let slot = self.push_any_row(lane, location);
        self.episode_starts.set(slot);
        self.lanes[lane].reset_rows_added += 1;
        if had_steps {
            self.lanes[lane].reset_rows_held += 1;
        } else {
            self.pass_oldest_row(lane);
        }
    }

    /// Marks the lane's newest step as the end of its episode, which no flag says.
    pub(in crate::index) fn cut_off(&mut self, lane: LaneId) {
        if let Some(newest) = self.rows(lane).next_back() {
            self.cut_offs.set(self.slot(lane, newest));
        }
    }
}
