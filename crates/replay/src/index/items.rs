//! The items that are held, and the selector that chooses among them.
//!
//! An item is a bit at its anchor's slot, and not an entry in a ring. Eviction by steps, by writer and on
//! sampling all remove items out of order, which would leave a ring full of holes; and a bit keeps a
//! transition's overhead near one byte.

use stepwell_streams::Rng;

use super::timeline::{LaneId, Timeline};
use crate::error::Result;
use crate::id::{ItemId, Slot};
use crate::mem::{Bits, Frozen};
use crate::select::{Items, LiveItems, Selector};

/// An item is *live* while it can be sampled. One that is removed on sampling is *consumed*, and stays
/// held until the older items of its lane are gone, since a lane only ever loses its oldest steps.
pub(super) struct HeldItems {
    live: LiveItems,
    consumed: Bits,
    consumed_count: usize,
    inserted: u64,
    selector: Box<dyn Selector>,
    /// Whether it is the user's own, and so may choose an item that is not held.
    is_selector_custom: bool,
    /// While a restore keeps the selector waiting, the items so far, oldest first.
    unreported: Option<Vec<ItemId>>,
}

impl HeldItems {
    pub(super) fn new(selector: Box<dyn Selector>) -> Self {
        let (live, consumed) = Default::default();
        let is_selector_custom = selector.built_in_settings().is_none();
        Self {
            live,
            consumed,
            consumed_count: 0,
            inserted: 0,
            selector,
            is_selector_custom,
            unreported: None,
        }
    }

    /// The live items.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.live.len()
    }

    #[inline(always)]
    pub(super) fn consumed_count(&self) -> usize {
        self.consumed_count
    }

    pub(super) fn inserted(&self) -> u64 {
        self.inserted
    }

    pub(super) fn selector(&mut self) -> &mut dyn Selector {
        &mut *self.selector
    }

    pub(super) fn selector_bytes_per_slot(&self) -> usize {
        self.selector.bytes_per_item()
    }

    pub(super) fn live(&self) -> &LiveItems {
        &self.live
    }

    #[inline(always)]
    pub(super) fn is_live(&self, anchor: Slot) -> bool {
        self.live.bits().get(anchor)
    }

    /// The slots of a page that anchor a held item.
    #[inline(always)]
    pub(super) fn anchors_in(&self, page: usize) -> u64 {
        self.live.bits().word(page) | self.consumed.word(page)
    }

    pub(super) fn oldest_anchor(&self, timeline: &Timeline, lane: LaneId) -> Option<u64> {
        timeline.find_first(lane, timeline.rows(lane), |page| self.anchors_in(page))
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        self.live.insert(items);
        self.inserted += items.len() as u64;
        match &mut self.unreported {
            None => self.selector.insert_many(items, priorities),
            Some(unreported) => unreported.extend(items),
        }
    }

    /// Removes the items that any of `slots` anchor, which it scrambles, and returns how many there were.
    #[inline(always)]
    pub(super) fn remove(&mut self, slots: &mut [ItemId]) -> usize {
        let live = self.live.remove(slots);
        let others = slots[live..]
            .iter()
            .take_while(|_| self.consumed_count > 0)
            .map(|&slot| Slot::from(slot));
        let consumed =
            others.filter(|&anchor| self.consumed.clear(anchor) & anchor.bit() != 0).count();
        self.consumed_count -= consumed;
        if live > 0 && self.unreported.is_none() {
            self.selector.remove_many(&slots[..live]);
        }
        live + consumed
    }

    pub(super) fn consume(&mut self, anchor: Slot) {
        self.live.remove(&mut [anchor.into()]);
        self.consumed.set(anchor);
        self.consumed_count += 1;
        self.selector.remove(anchor.into());
    }

    /// Has the selector fill `chosen`.
    pub(super) fn select(
        &mut self,
        pages: usize,
        rng: &mut Rng,
        chosen: &mut [ItemId],
    ) -> Result<()> {
        let items = Items::new(&self.live, pages);
        self.selector.select_many(items, rng, chosen);
        if self.is_selector_custom || cfg!(debug_assertions) {
            items.require_held(chosen)
        } else {
            Ok(())
        }
    }

    /// The bits of the live items, the pages that have any, and the bits of the consumed ones.
    pub(super) fn freeze(&mut self) -> [Frozen; 3] {
        let [live, occupied_pages] = self.live.freeze();
        [live, occupied_pages, self.consumed.freeze()]
    }

    /// Takes up saved items, each of which is then to be given to [`Self::count_restored`]. The selector hears
    /// of nothing from now until [`Self::take_unreported`].
    pub(super) fn restore(&mut self, live: LiveItems, consumed: Bits) {
        self.consumed_count = consumed.words().map(|word| word.count_ones() as usize).sum();
        (self.live, self.consumed, self.unreported) = (live, consumed, Some(Vec::new()));
    }

    pub(super) fn count_restored(&mut self, anchor: Slot) {
        self.unreported.get_or_insert_default().push(anchor.into());
    }

    pub(super) fn is_selector_waiting(&self) -> bool {
        self.unreported.is_some()
    }

    /// The live items that the selector has not heard of, oldest first.
    pub(super) fn take_unreported(&mut self) -> Vec<ItemId> {
        let mut items = self.unreported.take().unwrap_or_default();
        items.retain(|&item| self.is_live(item.into()));
        items
    }

    /// Numbers the `pages` anew, in that order. No other has an item, and the selector is waiting.
    pub(super) fn renumber(&mut self, pages: &[u32]) {
        let mut new_numbers = vec![0; pages.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(pages).for_each(|(new, &old)| new_numbers[old as usize] = new);
        let renumbered =
            |slot: Slot| Slot::new(new_numbers[slot.page()], slot.place_in_page().into());
        let unreported = self.take_unreported().into_iter();
        self.unreported = Some(unreported.map(|item| renumbered(item.into()).into()).collect());
        (self.live, self.consumed) = (self.live.of_pages(pages), self.consumed.of_pages(pages));
    }

    pub(super) fn restore_inserted(&mut self, inserted: u64) {
        self.inserted = inserted;
    }
}
