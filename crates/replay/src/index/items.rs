//! The items that are held, and the selector that chooses among them.
//!
//! An item is a bit at its anchor's slot, and not an entry in a ring. Eviction by steps, by writer and on
//! sampling all remove items out of order, which would leave a ring full of holes; and a bit keeps a
//! transition's overhead near one byte.

use stepwell_streams::Rng;

use super::timeline::{LaneId, PerLane, Timeline};
use crate::error::{Error, Result};
use crate::id::{ItemId, Slot};
use crate::mem::Bits;
use crate::select::{Items, LiveItems, Selector};

/// An item is *live* while it can be sampled. One that is removed on sampling is *consumed*, and stays
/// held until the older items of its lane are gone, since a lane only ever loses its oldest steps.
pub(super) struct HeldItems {
    live: LiveItems,
    consumed: Bits,
    consumed_count: usize,
    /// Live and consumed ones.
    count_in_lane: PerLane<usize>,
    inserted: u64,
    selector: Box<dyn Selector>,
}

impl HeldItems {
    pub(super) fn new(selector: Box<dyn Selector>) -> Self {
        let (live, consumed, count_in_lane) = Default::default();
        Self { live, consumed, consumed_count: 0, count_in_lane, inserted: 0, selector }
    }

    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.count_in_lane.set(lane, 0);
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

    pub(super) fn count_in(&self, lane: LaneId) -> usize {
        self.count_in_lane[lane]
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
        let rows = (self.count_in_lane[lane] > 0).then(|| timeline.rows(lane))?;
        timeline.find_first(lane, rows, |page| self.anchors_in(page))
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, lane: LaneId, anchor: Slot, priority: Option<f64>) {
        self.live.insert(anchor);
        self.count_in_lane[lane] += 1;
        self.inserted += 1;
        self.selector.insert(anchor.into(), priority);
    }

    /// Removes the item that `anchor` anchors, and returns whether there was one.
    #[inline(always)]
    pub(super) fn remove(&mut self, lane: LaneId, anchor: Slot) -> bool {
        if self.live.remove(anchor) {
            self.selector.remove(anchor.into());
        } else if self.consumed.clear(anchor) & anchor.bit() != 0 {
            self.consumed_count -= 1;
        } else {
            return false;
        }
        self.count_in_lane[lane] -= 1;
        true
    }

    pub(super) fn consume(&mut self, anchor: Slot) {
        self.live.remove(anchor);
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
        self.selector.select_many(Items::new(&self.live, pages), rng, chosen);
        let Some(gone) = chosen.iter().find(|&&item| !self.is_live(item.into())) else {
            return Ok(());
        };
        Err(Error::callback("the selector", format!("it chose {gone:?}, which is not held")))
    }

    /// Takes up saved items, each of which is then to be given to [`Self::count_restored`].
    pub(super) fn restore(&mut self, live: LiveItems, consumed: Bits) {
        self.consumed_count = consumed.words().map(|word| word.count_ones() as usize).sum();
        (self.live, self.consumed) = (live, consumed);
    }

    pub(super) fn count_restored(&mut self, lane: LaneId, anchor: Slot, priority: Option<f64>) {
        self.count_in_lane[lane] += 1;
        if self.is_live(anchor) {
            self.selector.insert(anchor.into(), priority);
        }
    }

    pub(super) fn restore_inserted(&mut self, inserted: u64) {
        self.inserted = inserted;
    }
}
