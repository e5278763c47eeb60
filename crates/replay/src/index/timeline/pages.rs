//! Pages of 64 slots: whose rows they are, and where those are stored.

use std::ops::Range;

use super::lane_ids::LaneId;
use crate::error::Result;
use crate::id::{Location, PAGE_ROWS, Slot};
use crate::mem::{self, Arena, Frozen, Handle, SlabSizes, Table, prefetch, prefetch_start};

#[derive(Default)]
pub(super) struct Pages {
    all: Vec<Page>,
    /// For each page, its lane's steps before it. Only differences within a lane mean anything.
    steps_added_before: Vec<u64>,
    /// The last of these is used next.
    unused: Table<u32>,
    /// For each page, its lane's next one. That is how a checkpoint holds the lanes' lists of pages.
    next: Table<u32>,
    /// The locations of the rows of pages that are scattered, as they are where environments share chunks.
    lists: Arena<[Location; PAGE_ROWS as usize]>,
}

/// What a sample reads of a page, in half a cache line.
#[derive(Default)]
#[repr(align(32))]
struct Page {
    lane: LaneId,
    /// The lane's page before this one, while that is held.
    previous: u32,
    /// The lane's row that is in its first slot, a multiple of 64.
    first_row: u64,
    /// Where the row in the first slot is. The others follow it in the same chunk, unless they are listed.
    first_location: Location,
    list: Option<Handle>,
}

impl Pages {
    pub(super) fn new(slab_sizes: SlabSizes) -> Self {
        Self { lists: Arena::new(slab_sizes), ..Self::default() }
    }

    /// Takes up saved pages, which have no rows yet.
    pub(super) fn restore(&mut self, next: Table<u32>, unused: Table<u32>) {
        self.all.resize_with(next.len(), Page::default);
        self.steps_added_before.resize(next.len(), 0);
        (self.next, self.unused) = (next, unused);
    }

    /// Only the `pages`, which are numbered anew in that order. Each is linked to the one after it.
    pub(super) fn renumber(&mut self, pages: &[u32]) {
        self.all = pages.iter().map(|&page| std::mem::take(&mut self.all[page as usize])).collect();
        self.steps_added_before = pages.iter().map(|&page| self.steps_added_before(page)).collect();
        (self.unused, self.next) = (Table::default(), (1..=pages.len() as u32).collect());
        self.lists.retain(self.all.iter_mut().filter_map(|page| page.list.as_mut()));
        self.all.iter_mut().skip(1).zip(0..).for_each(|(page, before)| page.previous = before);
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
        self.all[next as usize].previous = page;
    }

    /// The last slot of the lane's page before that of `slot`.
    #[inline(always)]
    pub(super) fn last_slot_before(&self, slot: Slot) -> Slot {
        Slot::new(self.all[slot.page()].previous, PAGE_ROWS - 1)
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
            self.steps_added_before.push(0);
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
        self.all[number as usize] = Page { lane, first_row, ..Page::default() };
        self.steps_added_before[number as usize] = steps_added_before;
    }

    pub(super) fn free(&mut self, number: u32) {
        self.all[number as usize].list.take().inspect(|&list| self.lists.remove(list));
        self.unused.push(number);
    }

    #[inline(always)]
    pub(super) fn lane_and_row(&self, slot: Slot) -> (LaneId, u64) {
        let page = &self.all[slot.page()];
        (page.lane, page.first_row + u64::from(slot.place_in_page()))
    }

    pub(super) fn steps_added_before(&self, number: u32) -> u64 {
        self.steps_added_before[number as usize]
    }

    #[inline(always)]
    pub(super) fn location(&self, slot: Slot) -> Location {
        let page = &self.all[slot.page()];
        match page.list {
            Some(list) => self.lists.get(list)[slot.place_in_page() as usize],
            None => page.first_location.after(slot.place_in_page()),
        }
    }

    /// Appends what `convert` makes of the location of each of `slots`.
    ///
    /// Lists are seldom in the cache. So it first finds all the entries, and then reads them in a loop so short that
    /// its misses overlap.
    #[inline(always)]
    pub(super) fn push_locations<T>(
        &self,
        out: &mut Vec<T>,
        slots: impl ExactSizeIterator<Item = Slot>,
        convert: impl Fn(Location) -> T,
    ) -> Result<()> {
        if !self.are_mostly_listed() {
            return mem::extend(out, slots.map(|slot| convert(self.location(slot))));
        }
        let entries = mem::collect(slots.map(|slot| match self.listed_locations(slot) {
            Some(locations) => {
                prefetch(locations.as_ptr());
                (&locations[0], 0)
            }
            None => (&self.all[slot.page()].first_location, slot.place_in_page()),
        }))?;
        mem::extend(
            out,
            entries.iter().map(|&(entry, rows_later)| convert(entry.after(rows_later))),
        )
    }

    pub(super) fn are_mostly_listed(&self) -> bool {
        self.lists.len() > self.all.len() / 2
    }

    /// Asks for what [`Self::location`] reads.
    #[inline(always)]
    pub(super) fn prefetch_location(&self, slot: Slot) {
        self.listed_locations(slot).inspect(|locations| prefetch(locations.as_ptr()));
    }

    /// Asks for what [`Self::rows_in_one_chunk`] reads.
    #[inline(always)]
    pub(super) fn prefetch_locations_from(&self, slot: Slot) {
        prefetch_start(bytemuck::cast_slice(self.listed_locations(slot).unwrap_or_default()));
    }

    /// The chunk of the row at `slot`, and how many of the page's `most` rows from there on are in it.
    #[inline(always)]
    pub(super) fn rows_in_one_chunk(&self, slot: Slot, most: u64) -> (u32, u64) {
        let chunk = self.location(slot).chunk;
        let is_in_chunk = |location: &Location| location.chunk == chunk;
        match self.listed_locations(slot).map(|locations| &locations[..most as usize]) {
            Some(locations) if !locations.last().is_none_or(is_in_chunk) => {
                (chunk, locations.partition_point(is_in_chunk) as u64)
            }
            _ => (chunk, most),
        }
    }

    /// The locations of the page's slots from `slot` on, unless they follow each other.
    #[inline(always)]
    pub(super) fn listed_locations(&self, slot: Slot) -> Option<&[Location]> {
        Some(&self.lists.get(self.all[slot.page()].list?)[slot.place_in_page() as usize..])
    }

    /// Sets a location, where the page's slots at `known` places have theirs already. Returns the page's list, if
    /// it has one now: later locations may go straight into that.
    #[inline(always)]
    pub(super) fn set_location(
        &mut self,
        slot: Slot,
        location: Location,
        known: Range<u32>,
    ) -> Option<Handle> {
        let page = &self.all[slot.page()];
        if page.list.is_none() && page.first_location.after(slot.place_in_page()) == location {
            return None;
        }
        let list = page.list.unwrap_or_else(|| self.list_locations(slot.page(), known));
        self.lists.get_mut(list)[slot.place_in_page() as usize] = location;
        Some(list)
    }

    #[inline(always)]
    pub(super) fn lists_mut(&mut self) -> &mut Arena<[Location; PAGE_ROWS as usize]> {
        &mut self.lists
    }

    #[cold]
    fn list_locations(&mut self, number: usize, places: Range<u32>) -> Handle {
        let (page, list) = (&mut self.all[number], self.lists.add());
        let locations = self.lists.get_mut(list);
        places.for_each(|place| locations[place as usize] = page.first_location.after(place));
        *page.list.insert(list)
    }

    /// Sets the location of a restored page's newest row.
    pub(super) fn set_newest_location(&mut self, slot: Slot, location: Location) {
        let row = location.row.wrapping_sub(slot.place_in_page());
        self.all[slot.page()].first_location = Location { row, ..location };
    }
}
