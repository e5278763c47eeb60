//! The set of items that can be sampled, and uniform draws from it.

use stepwell_streams::Rng;

use crate::id::{ItemId, PAGE_ROWS, Slot};
use crate::mem::{Bits, Frozen, Table};

/// One bit for each slot, and a list of the pages in which any is set.
#[derive(Default)]
pub(crate) struct LiveItems {
    bits: Bits,
    len: usize,
    occupied_pages: Table<u32>,
    /// For each occupied page, its place in `occupied_pages`.
    places: Vec<u32>,
}

impl LiveItems {
    /// `None` unless `occupied_pages` lists exactly the pages that have a bit set. Draws depend on its order.
    pub(crate) fn restore(bits: Bits, occupied_pages: Vec<u32>) -> Option<Self> {
        let mut sorted = occupied_pages.clone();
        sorted.sort_unstable();
        let occupied = (0..).zip(bits.words()).filter(|(_, word)| *word != 0);
        if !occupied.map(|(page, _)| page).eq(sorted) {
            return None;
        }
        let mut places = vec![0; bits.words().len()];
        (0..).zip(&occupied_pages).for_each(|(place, &page)| places[page as usize] = place);
        let len = bits.words().map(|word| word.count_ones() as usize).sum();
        Some(Self { bits, len, occupied_pages: occupied_pages.into_iter().collect(), places })
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn bits(&self) -> &Bits {
        &self.bits
    }

    /// The bits, and the list of occupied pages.
    pub(crate) fn freeze(&mut self) -> [Frozen; 2] {
        [self.bits.freeze(), self.occupied_pages.freeze()]
    }

    /// The items of `pages` alone, which are numbered anew in that order.
    pub(crate) fn of_pages(&self, pages: &[u32]) -> Self {
        let bits = self.bits.of_pages(pages);
        let occupied = (0..).zip(bits.words()).filter(|(_, word)| *word != 0);
        let occupied = occupied.map(|(page, _)| page).collect();
        Self::restore(bits, occupied).expect("those are the occupied pages")
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, items: &[ItemId]) {
        self.len += items.len();
        for &item in items {
            if self.bits.set(item.into()) == 0 {
                self.list(Slot::from(item).page());
            }
        }
    }

    /// Removes those of `items` that are there, moves them to the front, and returns their count.
    #[inline(always)]
    pub(crate) fn remove(&mut self, items: &mut [ItemId]) -> usize {
        let mut absent = 0;
        for place in 0..items.len() {
            let anchor = Slot::from(items[place]);
            let page_before = self.bits.clear(anchor);
            if page_before == anchor.bit() {
                self.unlist(anchor.page());
            }
            if page_before & anchor.bit() == 0 {
                absent += 1;
            } else if absent > 0 {
                items.swap(place - absent, place);
            }
        }
        self.len -= items.len() - absent;
        items.len() - absent
    }

    #[cold]
    fn list(&mut self, page: usize) {
        self.places.resize(self.places.len().max(page + 1), 0);
        self.places[page] = self.occupied_pages.len() as u32;
        self.occupied_pages.push(page as u32);
    }

    #[cold]
    fn unlist(&mut self, page: usize) {
        let place = self.places[page];
        if let Some(last) = self.occupied_pages.pop().filter(|&last| last as usize != page) {
            self.occupied_pages[place as usize] = last;
            self.places[last as usize] = place;
        }
    }

    /// Fills `chosen` with uniformly random items, by trying random slots of the index's `pages`.
    ///
    /// Each try hits with the share of live slots in the pages drawn from: nearly 1 for transitions and
    /// plain windows, and never under 1/72. All tries of a round are drawn before any is looked up, so
    /// that their cache misses overlap.
    pub(super) fn draw_uniformly(&self, pages: usize, rng: &mut Rng, mut chosen: &mut [ItemId]) {
        // Where nearly all pages are occupied, a few more misses cost less than going through the list.
        let uses_list = self.occupied_pages.len() < pages - pages / 9;
        let slots = if uses_list { self.occupied_pages.len() } else { pages } as u64 * PAGE_ROWS;
        while !chosen.is_empty() {
            fill_below(rng, slots, chosen);
            if uses_list {
                for item in &mut *chosen {
                    let page = self.occupied_pages[Slot::from(*item).page()];
                    *item = Slot::new(page, item.index() as u64).into();
                }
            }
            let mut hits = 0;
            for at in 0..chosen.len() {
                chosen[hits] = chosen[at];
                hits += usize::from(self.bits.get(chosen[at].into()));
            }
            chosen = &mut chosen[hits..];
        }
    }
}

/// Fills `slots` with uniform numbers below `bound`, two from one draw where they are small.
#[inline(always)]
fn fill_below(rng: &mut Rng, bound: u64, slots: &mut [ItemId]) {
    let mut rest = slots;
    if let (Ok(small), 2..) = (u32::try_from(bound), rest.len()) {
        // Lemire's method: a product whose low half is under the threshold would be biased.
        let threshold = small.wrapping_neg() % small;
        while let [first, second, ..] = rest {
            let bits = rng.u64();
            let products = [(bits >> 32) * bound, (bits & u64::from(u32::MAX)) * bound];
            if products.iter().all(|&product| product as u32 >= threshold) {
                [*first, *second] =
                    products.map(|product| ItemId::from_index((product >> 32) as usize));
                rest = &mut rest[2..];
            }
        }
    }
    rest.fill_with(|| ItemId::from_index(rng.below(bound) as usize));
}
