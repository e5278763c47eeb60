//! Pages of 64 slots: whose rows they are, and where those are stored.

use super::lane::LaneId;
use crate::id::{Location, PAGE_ROWS, Slot};
use crate::mem::{Frozen, Table, prefetch};

#[derive(Default)]
pub(super) struct Pages {
    all: Vec<Page>,
    /// The last of these is used next.
    unused: Table<u32>,
    /// For each page, its lane's next one. That is how a checkpoint holds the lanes' lists of pages.
    next: Table<u32>,
}

#[derive(Default)]
struct Page {
    lane: LaneId,
    /// The lane's row that is in its first slot, a multiple of 64.
    first_row: u64,
    /// What the lane's `steps_added` was when it got that row.
    steps_added_before: u64,
    /// Where the row in the first slot is. The others follow it in the same chunk, unless they are listed.
    first_location: Location,
    listed_locations: Option<Box<[Location; PAGE_ROWS as usize]>>,
}

impl Page {
    #[inline(always)]
    fn unlisted_location(&self, place: u32) -> Location {
        Location { row: self.first_location.row.wrapping_add(place), ..self.first_location }
    }

    #[cold]
    fn list_locations(&mut self) -> &mut [Location; PAGE_ROWS as usize] {
        let locations = std::array::from_fn(|place| self.unlisted_location(place as u32));
        self.listed_locations.insert(Box::new(locations))
    }
}

impl Pages {
    /// Pages that have no rows yet.
    pub(super) fn restore(next: Table<u32>, unused: Table<u32>) -> Self {
        Self { all: std::iter::repeat_with(Page::default).take(next.len()).collect(), unused, next }
    }

    /// Only the `pages`, which are numbered anew in that order. Each is linked to the one after it.
    pub(super) fn renumber(&mut self, pages: &[u32]) {
        self.all = pages.iter().map(|&page| std::mem::take(&mut self.all[page as usize])).collect();
        (self.unused, self.next) = (Table::default(), (1..=pages.len() as u32).collect());
    }

    /// The links, and the unused pages.
    pub(super) fn freeze(&mut self) -> [Frozen; 2] {
        [self.next.freeze(), self.unused.freeze()]
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn link(&mut self, page: u32, next: u32) {
        self.next[page as usize] = next;
    }

    pub(super) fn next(&self, page: u32) -> u32 {
        self.next[page as usize]
    }

    /// A page for the lane's rows from `first_row` on, the first of which is at `location`.
    #[cold]
    pub(super) fn allocate(
        &mut self,
        lane: LaneId,
        first_row: u64,
        steps_added_before: u64,
        location: Location,
    ) -> u32 {
        let number = self.unused.pop().unwrap_or_else(|| {
            self.all.push(Page::default());
            self.next.push(0);
            self.all.len() as u32 - 1
        });
        self.assign(number, lane, first_row, steps_added_before);
        self.all[number as usize].first_location = location;
        number
    }

    pub(super) fn assign(
        &mut self,
        number: u32,
        lane: LaneId,
        first_row: u64,
        steps_added_before: u64,
    ) {
        self.all[number as usize] = Page { lane, first_row, steps_added_before, ..Page::default() };
    }

    pub(super) fn free(&mut self, number: u32) {
        self.all[number as usize].listed_locations = None;
        self.unused.push(number);
    }

    #[inline(always)]
    pub(super) fn lane_and_row(&self, slot: Slot) -> (LaneId, u64) {
        let page = &self.all[slot.page()];
        (page.lane, page.first_row + u64::from(slot.place_in_page()))
    }

    pub(super) fn steps_added_before(&self, number: u32) -> u64 {
        self.all[number as usize].steps_added_before
    }

    #[inline(always)]
    pub(super) fn location(&self, slot: Slot) -> Location {
        let page = &self.all[slot.page()];
        match &page.listed_locations {
            Some(locations) => locations[slot.place_in_page() as usize],
            None => page.unlisted_location(slot.place_in_page()),
        }
    }

    /// The chunk of a lane's oldest row. Its locations were written long ago, so this asks for the next ones.
    #[inline(always)]
    pub(super) fn chunk_of_oldest(&self, slot: Slot) -> u32 {
        let page = &self.all[slot.page()];
        let Some(locations) = &page.listed_locations else { return page.first_location.chunk };
        let location = &locations[slot.place_in_page() as usize];
        prefetch(std::ptr::from_ref(location).wrapping_add(8));
        location.chunk
    }

    /// The locations of the page's slots from `slot` on, unless they follow each other.
    #[inline(always)]
    pub(super) fn listed_locations(&self, slot: Slot) -> Option<&[Location]> {
        Some(&self.all[slot.page()].listed_locations.as_ref()?[slot.place_in_page() as usize..])
    }

    #[inline(always)]
    pub(super) fn set_location(&mut self, slot: Slot, location: Location) {
        let (page, place) = (&mut self.all[slot.page()], slot.place_in_page());
        if let Some(locations) = &mut page.listed_locations {
            locations[place as usize] = location;
        } else if page.unlisted_location(place) != location {
            page.list_locations()[place as usize] = location;
        }
    }

    /// Sets the location of a restored page's newest row.
    pub(super) fn set_newest_location(&mut self, slot: Slot, location: Location) {
        let row = location.row.wrapping_sub(slot.place_in_page());
        self.all[slot.page()].first_location = Location { row, ..location };
    }
}
