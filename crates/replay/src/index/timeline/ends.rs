//! Adding steps at the lanes' newest ends, and dropping them at their oldest.

use super::pages::Pages;
use super::{Lane, LaneId, Timeline};
use crate::id::{ItemId, Location, PAGE_ROWS, Slot};
use crate::index::Places;

impl Timeline {
    /// Adds a step to each of `lanes`, and fills `slots` with theirs. Those among `starts` start an episode.
    #[inline(always)]
    pub(in crate::index) fn push_steps(
        &mut self,
        lanes: &[LaneId],
        locations: &[Location],
        starts: Places,
        slots: &mut [ItemId],
    ) {
        if self.reset_rows == 1 {
            for place in starts {
                let location = locations[place];
                self.push_reset_row(lanes[place], Location { row: location.row - 1, ..location });
            }
        }
        for ((&id, slot), &location) in lanes.iter().zip(&mut *slots).zip(locations) {
            let lane = &mut self.lanes[id];
            *slot = push_row(&mut self.pages, id, lane, location).into();
            lane.steps += 1;
            lane.steps_added += 1;
        }
        if self.reset_rows == 0 {
            starts.for_each(|place| _ = self.episode_starts.set(slots[place].into()));
        }
        self.steps += lanes.len();
    }

    #[inline(never)]
    fn push_reset_row(&mut self, id: LaneId, location: Location) {
        let lane = &mut self.lanes[id];
        self.episode_starts.set(push_row(&mut self.pages, id, lane, location));
        if lane.steps == 0 {
            lane.oldest_step = lane.end;
            self.release_rows_before(id, self.lanes[id].end - 1);
        }
    }

    /// Marks the lane's newest step as the end of its episode, which no flag says.
    pub(in crate::index) fn cut_off(&mut self, lane: LaneId) {
        if self.lanes[lane].steps > 0 {
            self.cut_offs.set(self.lanes[lane].newest_slot());
        }
    }

    /// Drops the oldest step of the lane at each place, and fills `slots`, which are at most 128, with theirs. Calls
    /// `forgotten` with each closed lane that this has emptied.
    ///
    /// The plain steps go first, in a short loop. Meanwhile the processor fetches what the others need.
    #[inline(always)]
    pub(in crate::index) fn pop_steps(
        &mut self,
        lane_at: impl Fn(usize) -> LaneId,
        slots: &mut [ItemId],
        mut forgotten: impl FnMut(LaneId),
    ) {
        self.steps -= slots.len();
        let (mut released, mut other_places) = ((0, 0), Places::default());
        for (place, slot) in slots.iter_mut().enumerate() {
            let lane = &mut self.lanes[lane_at(place)];
            if lane.plain_steps == 0 {
                self.pages.prefetch_locations_from(lane.oldest_slot());
                other_places.insert(place);
                continue;
            }
            *slot = Slot::new(lane.oldest_page, lane.oldest_step).into();
            lane.plain_steps -= 1;
            lane.steps -= 1;
            lane.oldest_step += 1;
            lane.oldest_row += 1;
            if lane.oldest_chunk != released.0 {
                let earlier = std::mem::replace(&mut released, (lane.oldest_chunk, 0));
                self.release(earlier);
            }
            released.1 += 1;
        }
        self.release(released);
        for place in other_places {
            slots[place] = self.pop_any_step(lane_at(place), &mut forgotten).into();
        }
    }

    /// Drops the lane's oldest step, and returns its slot.
    #[inline(never)]
    fn pop_any_step(&mut self, id: LaneId, forgotten: &mut dyn FnMut(LaneId)) -> Slot {
        self.lanes[id].steps -= 1;
        self.lanes[id].plain_steps = 0;
        let Lane { oldest_step: row, steps, .. } = self.lanes[id];
        let (slot, next) =
            (self.slot(id, row), if steps > 0 { self.next_step(id, row) } else { row + 1 });
        self.lanes[id].oldest_step = next;
        self.release_rows_before(id, next - self.reset_rows);
        if steps > 0 {
            self.count_plain_steps(id);
        } else if self.forget_lane_if_empty(id) {
            forgotten(id);
        }
        slot
    }

    /// Looks ahead from the oldest step of a lane that has one, so that most evictions read only the lane.
    fn count_plain_steps(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        let oldest = lane.oldest_slot();
        let next_place = oldest.place_in_page() + self.reset_rows as u32 + 1;
        let reset_rows = self.episode_starts.word(oldest.page()) * self.reset_rows;
        let steps_after = reset_rows.unbounded_shr(next_place).trailing_zeros();
        let in_page = steps_after.min((PAGE_ROWS as u32).saturating_sub(next_place));
        let most = u64::from(in_page).min(lane.end - 1 - lane.oldest_step) as u32;
        (lane.oldest_chunk, lane.plain_steps) = self.pages.rows_in_one_chunk(oldest, most);
    }

    #[inline(always)]
    fn release(&mut self, (chunk, rows): (u32, usize)) {
        match self.released_rows.last_mut() {
            Some((last, count)) if *last == chunk => *count += rows,
            _ if rows > 0 => self.released_rows.push((chunk, rows)),
            _ => {}
        }
    }

    /// Tells the store that the lane's rows before `end` are not needed, and frees their pages.
    #[inline(always)]
    pub(super) fn release_rows_before(&mut self, id: LaneId, end: u64) {
        while self.lanes[id].oldest_row < end {
            self.release((self.pages.location(self.lanes[id].oldest_slot()).chunk, 1));
            let lane = &mut self.lanes[id];
            lane.oldest_row += 1;
            if lane.oldest_row.is_multiple_of(PAGE_ROWS) {
                let page = lane.pop_page().expect("a held row has a page");
                self.free_page(page);
            }
        }
    }

    #[cold]
    pub(super) fn free_page(&mut self, page: u32) {
        self.episode_starts.clear_page(page as usize);
        self.cut_offs.clear_page(page as usize);
        self.pages.free(page);
    }

    #[inline(always)]
    pub(in crate::index) fn take_released_rows(&mut self, mut release: impl FnMut(u32, usize)) {
        while let Some((chunk, count)) = self.released_rows.pop() {
            release(chunk, count);
        }
    }
}

#[inline(always)]
fn push_row(pages: &mut Pages, id: LaneId, lane: &mut Lane, location: Location) -> Slot {
    let row = lane.end;
    lane.end += 1;
    if row.is_multiple_of(PAGE_ROWS) {
        start_page(pages, id, lane, location);
    }
    let slot = Slot::new(lane.newest_page, row);
    match lane.newest_list {
        Some(list) => pages.set_listed(list, slot, location),
        None => lane.newest_list = pages.set_location(slot, location, 0..slot.place_in_page()),
    }
    slot
}

/// Gives the lane a page for its newest row, which is at `location`.
#[cold]
fn start_page(pages: &mut Pages, id: LaneId, lane: &mut Lane, location: Location) {
    let page = pages.allocate(id, lane.end - 1, lane.steps_added, location);
    if let Some(&previous) = lane.pages.back() {
        pages.link(previous, page);
    }
    lane.push_page(page);
}
