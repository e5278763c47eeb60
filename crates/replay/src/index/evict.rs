//! Letting go of steps and items. A lane only ever loses its oldest.
//!
//! 1. While the capacity is exceeded, `Eviction` names a lane whose oldest step or oldest item has to go.
//! 2. A step takes the item that it anchors with it.
//! 3. An item takes with it the steps that no other item of its lane, present or future, can read.
//!
//! Take windows of 2 from one writer, and the steps a, b and c, which make the items ab and bc. Under
//! `Capacity::Steps(3)`, adding d evicts the step a, and so the item ab. Under `Capacity::Items(2)` it
//! evicts the item ab, and so the step a; with a frame stack of 2, a would stay, since bc reads it.

use super::eviction::Victim;
use super::{Index, LaneId, LaneRange};
use crate::id::Slot;

impl Index {
    /// Evicts until the capacity holds again, after `lanes` have grown.
    #[inline(always)]
    pub(super) fn enforce_capacity(&mut self, lanes: LaneRange) {
        for lane in lanes.iter().take(if self.eviction.has_quotas() { lanes.len() } else { 1 }) {
            while let Some(victim) = self.victim(lane) {
                self.evict(victim);
                if let Some(abandoned) = self.eviction.oldest_if_abandoned() {
                    self.drop_oldest_step(abandoned);
                }
            }
        }
    }

    #[inline(always)]
    fn victim(&self, lane: LaneId) -> Option<Victim> {
        self.eviction.victim(
            lane,
            self.timeline.len(),
            self.items.len(),
            self.items.consumed_count(),
        )
    }

    pub(crate) fn is_over_capacity(&self) -> bool {
        self.timeline.lanes().any(|lane| self.victim(lane).is_some())
    }

    /// Evicts the oldest step. False if there is none.
    pub(crate) fn evict_oldest_step(&mut self) -> bool {
        self.eviction.oldest_step().map(|lane| self.drop_oldest_step(lane)).is_some()
    }

    #[inline(always)]
    fn evict(&mut self, victim: Victim) {
        match victim {
            Victim::OldestStepsOf(lanes) => match lanes.len().min(self.most_steps_at_once()) {
                1 => self.drop_oldest_step(lanes.first()),
                count => self.drop_several_steps(lanes.part(0..count)),
            },
            Victim::OldestItemOf(lane) => self.drop_oldest_item(lane),
        }
    }

    /// Evicts every step, in the order of the writers: the order in which pages are freed decides later
    /// draws, and a restore numbers the lanes anew.
    pub(crate) fn clear(&mut self) {
        for lane in Vec::from_iter(self.timeline.lanes()) {
            (0..self.timeline.steps_in(lane)).for_each(|_| self.drop_oldest_step(lane));
        }
        self.online.restore([]);
        self.items.selector().reset();
    }

    #[inline(never)]
    fn drop_oldest_item(&mut self, lane: LaneId) {
        let anchor = self.items.oldest_anchor(&self.timeline, lane).expect("the lane has an item");
        self.drop_item_at(lane, self.timeline.slot(lane, anchor));
        self.drop_unneeded_steps(lane);
    }

    fn drop_item_at(&mut self, lane: LaneId, anchor: Slot) {
        self.items.remove(&mut [anchor.into()]);
        self.eviction.remove_item(lane);
    }

    #[inline(never)]
    fn drop_oldest_step(&mut self, lane: LaneId) {
        self.drop_oldest_steps(LaneRange::one(lane));
    }

    #[inline(never)]
    fn drop_several_steps(&mut self, lanes: LaneRange) {
        self.drop_oldest_steps(lanes);
    }

    /// There is more than one lane only under a capacity in steps, and where each step is an item.
    #[inline(always)]
    fn drop_oldest_steps(&mut self, lanes: LaneRange) {
        let slots = &mut self.slots[..lanes.len()];
        self.next_windows.before_evicting(&self.timeline, lanes.first());
        self.eviction.remove_steps(lanes);
        self.timeline.pop_steps(lanes, slots, |forgotten| self.eviction.forget_lane(forgotten));
        if self.items.remove(slots) > 0 {
            self.eviction.remove_item(lanes.first());
        }
    }

    /// Where items decide what is held, drops the lane's steps that come before all that they can read.
    #[inline(always)]
    pub(super) fn drop_unneeded_steps(&mut self, lane: LaneId) {
        if let Some(rows_before_anchor) = self.eviction.rows_needed_before_anchor() {
            self.drop_steps_before_items(lane, rows_before_anchor);
        }
    }

    fn drop_steps_before_items(&mut self, lane: LaneId, rows_before_anchor: u64) {
        let oldest_live = loop {
            let anchor = self.items.oldest_anchor(&self.timeline, lane);
            match anchor.map(|row| self.timeline.slot(lane, row)) {
                Some(consumed) if !self.items.is_live(consumed) => {
                    self.drop_item_at(lane, consumed)
                }
                _ => break anchor,
            }
        };
        let end = self.timeline.rows(lane).end;
        let upcoming = self.next_windows.anchor(lane).unwrap_or(end);
        let oldest_anchor = oldest_live.or(self.timeline.is_open(lane).then_some(upcoming));
        let first_needed = oldest_anchor.map_or(end, |row| row.saturating_sub(rows_before_anchor));
        while self.timeline.steps_in(lane) > 0 && self.timeline.rows(lane).start < first_needed {
            self.drop_oldest_step(lane);
        }
    }

    #[cold]
    pub(super) fn forget_lane_if_empty(&mut self, lane: LaneId) {
        if self.timeline.forget_lane_if_empty(lane) {
            self.eviction.forget_lane(lane);
        }
    }
}
