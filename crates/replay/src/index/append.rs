//! New steps, and the items and episodes that they complete.

use super::{Index, LaneId};
use crate::id::Location;

/// What the index needs to know of a step.
#[derive(Clone, Copy)]
pub(crate) struct NewStep {
    pub lane: LaneId,
    pub location: Location,
    pub starts_episode: bool,
    pub ends_episode: bool,
    pub reward: f64,
    pub priority: Option<f64>,
}

impl Index {
    /// Records a lane's next step, and evicts what no longer fits.
    #[inline(always)]
    pub(crate) fn append(&mut self, step: NewStep) {
        let NewStep { lane, priority, .. } = step;
        if step.starts_episode {
            self.cut_off_episode(lane);
        }
        let (row, slot) = self.timeline.push_step(lane, step.location, step.starts_episode);
        if let Some(masses) = &mut self.masses {
            masses.set_priority(&self.timeline, slot, priority);
        }
        self.eviction.add_step(lane);
        self.episodes.count_step(lane, step.reward);
        if let Some(anchor) = self.next_windows.count_step(&self.timeline, lane, row) {
            self.insert_item(lane, anchor, priority);
        }
        if step.ends_episode {
            self.end_episode(lane, priority);
        }
        self.enforce_capacity(lane);
    }

    /// Ends the lane's episode, if it is in one, although no flag said so.
    #[inline(never)]
    pub(crate) fn cut_off_episode(&mut self, lane: LaneId) {
        if self.episodes.is_in_episode(lane) {
            self.timeline.cut_off(lane);
            self.end_episode(lane, None);
            self.enforce_capacity(lane);
        }
    }

    #[inline(never)]
    fn end_episode(&mut self, lane: LaneId, priority: Option<f64>) {
        if let Some(anchor) = self.next_windows.end_episode(lane) {
            self.insert_item(lane, anchor, priority);
        }
        self.episodes.finish(lane, self.timeline.writer_of(lane));
        self.drop_unneeded_steps(lane);
    }

    /// Makes an item, with the `priority` that its writer gave unless its steps decide that.
    #[inline(always)]
    pub(super) fn insert_item(&mut self, lane: LaneId, anchor: u64, priority: Option<f64>) {
        let priority = self.priority_from_steps(lane, anchor).or(priority);
        self.items.insert(lane, self.timeline.slot(lane, anchor), priority);
        self.eviction.add_item(lane);
        if self.windowing.is_online() {
            self.online.offer(&self.timeline, &self.items, lane, anchor);
        }
    }

    #[inline(always)]
    pub(super) fn priority_from_steps(&self, lane: LaneId, anchor: u64) -> Option<f64> {
        self.masses.as_ref().map(|masses| masses.item_priority(&self.timeline, lane, anchor))
    }
}
